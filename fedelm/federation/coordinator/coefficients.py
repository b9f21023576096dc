"""What a study reports of a linear model: each column's coefficient, in its own units, with its interval."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np
import scipy.special

from fedelm.arrays import Array, Indices
from fedelm.features.encoding import Encoding, label_of, possible_inputs, reference_levels
from fedelm.federation.coordinator.plan import Plan
from fedelm.federation.coordinator.problems import Problem, Run
from fedelm.federation.coordinator.statistics import PooledStatistics
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.intervals import mean_square
from fedelm.model.network import Model
from fedelm.model.summary import INTERCEPT, Coefficient
from fedelm.optim.consensus import Solution
from fedelm.optim.folds import Folds
from fedelm.optim.linear import BlockGram, Preconditioner, unpacked
from fedelm.optim.newton import Newton
from fedelm.tables.names import LISTED, listing

ALIASED = 1e-9
"""An input is implied by those before it if they leave less than this share of its variance."""
DRIFTING = 0.05
"""At an optimum a further Newton step moves no score. Under separation it moves some by about 1, for ever."""
FEWEST_STEPS = 10
"""Without separation, Newton's steps have died down by then."""
SETTLED, VAGUE = 1e-3, 30.0
"""Under separation, the most that a term with an interval still moves, and its largest standard error."""
OVERDISPERSED = 1.2
"""Beyond this ratio of the counts' variance to their mean, intervals are over a tenth too narrow."""
NO_EFFECT = (
    "The model is no better than a constant: chance alone could give all its coefficients "
    "(Wald test, p > 0.05). Check --target, or add rows or columns."
)
NOT_SURVEYS = "They do not hold for survey or inverse-probability weights."
TOO_MANY = (
    "With so many classes and inputs, the coefficients have no intervals, and nothing shows that an "
    "unpenalised fit has converged. Use fewer, or add a penalty with --lambda2 1."
)


def implied(run: Run, layer: HiddenLayer) -> dict[int, list[int]]:
    """Each neuron that the intercept and those before it imply, with the neurons that it follows from."""
    request = replace(run.preparation(layer, Folds.NONE), loss="squared")
    G = unpacked(run.federation.total(request).grams[0])[: 1 + layer.neurons, : 1 + layer.neurons]
    # Of an input that marks a site, only rounding is left within sites. Its variance was about 1 a row.
    sizes, left = np.maximum(G.diagonal(), G[0, 0] * run.within_sites), G.copy()
    kept: list[int] = []
    found = {}
    for place in range(len(G)):
        if left[place, place] > ALIASED * sizes[place]:
            kept.append(place)
            left -= np.outer(left[place], left[place] / left[place, place])
            continue
        shares = np.linalg.solve(G[np.ix_(kept, kept)], G[kept, place]) * np.sqrt(
            G[kept, kept] / sizes[place]
        )
        found[place - 1] = [
            at - 1 for at, share in zip(kept, shares, strict=True) if at and abs(share) > 1e-4
        ]
    return found


def unaliased(run: Run) -> tuple[Run, tuple[str, ...]]:
    """Leave out each input that those before it imply, as no unpenalised fit can tell them apart."""
    layer, encoding = run.layer(), run.statistics.encoding
    aliased = implied(run, layer)
    inputs = layer.weights.argmax(axis=0) if layer.neurons else np.zeros(0, np.intp)
    groups = [
        f"{_named(encoding, inputs[[neuron]])} follows from {_named(encoding, inputs[others])}"
        for neuron, others in aliased.items()
    ]
    warning = (
        f"Some columns are collinear, so each of these was left out: {'; '.join(groups[:LISTED])}"
        f"{'; and more' * (len(groups) > LISTED)}. The others' coefficients include their effects. "
        "Choose which to keep with --ignore."
    )
    return replace(run, aliased=tuple(aliased)), (warning,) * bool(aliased)


def inference(
    plan: Plan, problem: Problem, solution: Solution
) -> tuple[tuple[Coefficient, ...], tuple[str, ...]]:
    """The coefficients, and what is wrong with them."""
    run, Z = plan.run, solution.weights[:, 0]
    encoding, schema = run.statistics.encoding, run.statistics.encoding.schema
    inputs = plan.layer.weights.argmax(axis=0) if plan.layer.neurons else np.zeros(0, np.intp)
    several = run.loss.link == "logit" and schema.outputs > len(schema.targets)
    # The classes of a softmax are compared with the first.
    contrasts = (
        np.eye(schema.outputs)[1:] - np.eye(schema.outputs)[0]
        if several
        else np.diag(encoding.target_spreads)
    )
    outputs = (schema.classes if schema.outputs > len(schema.targets) else schema.targets)[-len(contrasts) :]
    plain = not (plan.lambda1 or run.options.lambda2 or run.statistics.class_weights)
    covariance, freedom, step, warnings = None, np.inf, np.zeros_like(Z), tuple[str, ...]()
    if plain and not (plan.update and plan.update.options.forget < 1):
        covariance, freedom, step = _covariance(plan, problem, Z)
        warnings = (TOO_MANY,) * (covariance is None)
    terms, M = _terms(run.statistics, inputs)
    spreads = np.array([1.0, *(encoding.inputs[place].spread for place in inputs)])
    moves = np.abs(step @ contrasts.T).max(axis=1)
    drifting = moves > max(DRIFTING, 0.2 * moves[1:].max(initial=0))
    unbounded = drifting[1:].any() and not solution.converged
    if unbounded and solution.iterations < FEWEST_STEPS:
        covariance = None  # It was only stopped early, which has a warning of its own.
    elif unbounded:
        warnings += (_separation(encoding, inputs[drifting[1:]]),)
    coefficients = []
    for output, contrast, centre in zip(outputs, contrasts, encoding.target_centres, strict=False):
        b = Z @ contrast
        estimates = M @ b + np.eye(len(M))[0] * centre
        found = [
            replace(term, output=output if schema.outputs > 1 else None, estimate=estimate)
            for term, estimate in zip(terms, estimates.tolist(), strict=True)
        ]
        if covariance and freedom >= 1:
            own = covariance(contrast)
            errors = np.sqrt(np.maximum(np.sum(M @ own * M, axis=1), 0))
            if unbounded:  # The other terms have settled where the rows that are not separated put them.
                errors[(np.abs(M @ step @ contrast) * spreads > SETTLED) | (errors * spreads > VAGUE)] = (
                    np.nan
                )
            elif len(contrasts) == 1 and _could_be_chance(b[1:], own[1:, 1:]):
                warnings += (NO_EFFECT,)
            found = _with_intervals(found, errors, freedom)
        coefficients += found
    return tuple(coefficients), warnings


def assumptions(model: Model) -> Iterator[str]:
    """What the coefficients' intervals take for granted, where the run gives reason to doubt it."""
    if all(term.se is None for term in model.summary.coefficients or ()):
        return
    columns = model.schema.options
    if columns.group:
        yield (
            "The coefficients' intervals treat rows as independent, so they may be too narrow where rows "
            f"share {listing(columns.group)}. For sound ones, keep one row of each group."
        )
    if columns.weight:
        meaning = "each row's precision" if model.link == "identity" else "a count of like rows"
        yield f"The coefficients' intervals take {columns.weight!r} for {meaning}. {NOT_SURVEYS}"
    # A count's errors are Pearson's residuals. Their quantiles leave out the tails, so this errs low.
    dispersion = max(map(mean_square, model.errors)) if model.link == "log" and model.errors else 0
    if dispersion > OVERDISPERSED + 4 * (2 / model.summary.rows.training) ** 0.5:
        yield (
            f"The counts vary at least {dispersion:.1f} times as much as Poisson's law allows, so the "
            f"coefficients' intervals are too narrow. Multiply the standard errors by {dispersion**0.5:.1f} "
            "or more, as a quasi-Poisson model does."
        )


def _with_intervals(terms: list[Coefficient], errors: Array, freedom: float) -> list[Coefficient]:
    critical = float(scipy.special.stdtrit(freedom, 0.975))
    return [
        replace(term, se=se, low=term.estimate - critical * se, high=term.estimate + critical * se)
        if np.isfinite(se)
        else term
        for term, se in zip(terms, errors.tolist(), strict=True)
    ]


def _could_be_chance(b: Array, covariance: Array) -> bool:
    """Wald's test that all of b is zero."""
    if not covariance.any():
        return False
    return bool(scipy.special.chdtrc(len(b), b @ np.linalg.lstsq(covariance, b)[0]) > 0.05)


def _covariance(
    plan: Plan, problem: Problem, Z: Array
) -> tuple[Callable[[Array], Array] | None, float, Array]:
    """The covariance of any mix of Z's columns, its degrees of freedom, and the next Newton step."""
    L, m = Z.shape
    if not isinstance(problem.solver, Newton):
        intercepts = len(plan.run.federation.sites) if plan.run.within_sites else 1
        product, freedom = problem.products[0], plan.run.statistics.rows.training - (L - 1) - intercepts
        errors = np.vstack([-Z, np.eye(m)])
        scatter = errors.T @ product @ errors / max(freedom, 1)
        inverse = np.linalg.pinv(product[:L, :L], hermitian=True)
        return lambda mix: np.asarray(max(mix @ scatter @ mix, 0.0) * inverse), freedom, np.zeros_like(Z)
    expansion = problem.solver.expansion.problems[0]
    assert isinstance(expansion.gram, BlockGram)
    blocks = expansion.gram.blocks
    step = expansion.gram.solver(1.0, Preconditioner(None, 0.0, 0.0))(expansion.loss(Z)[1])
    if not problem.solver.coupled:
        return lambda mix: np.linalg.pinv(blocks[np.abs(mix).argmax()], hermitian=True), np.inf, step
    if len(blocks) > 1:
        return None, np.inf, step
    # With the first class held at zero, the others' weights are their contrasts with it.
    joint = np.linalg.pinv(blocks[0, L:, L:], hermitian=True).reshape(m - 1, L, m - 1, L)
    return lambda mix: np.asarray(joint[mix.argmax() - 1, :, mix.argmax() - 1], float), np.inf, step


def _terms(statistics: PooledStatistics, inputs: Indices) -> tuple[list[Coefficient], Array]:
    """The terms, and the matrix that takes weights on the encoded inputs to their coefficients."""
    encoding, shares = statistics.encoding, statistics.columns[0]
    items, possible = [encoding.inputs[place] for place in inputs], possible_inputs(encoding.schema)
    own = {
        (item.role, item.column, item.level)
        for item in compress(encoding.inputs, ~reference_levels(encoding))
    }
    # Rare levels have no coefficient either, so the reference is the commonest of those that have none.
    levels = (possible[at] for at in np.argsort(shares[: len(possible)]) if possible[at].role == "level")
    references = {item.column: item for item in levels if (item.role, item.column, item.level) not in own}
    terms, M = [Coefficient(name=INTERCEPT, estimate=0.0)], np.eye(1 + len(items))
    for place, item in enumerate(items, 1):
        M[0, place], M[place, place] = -item.centre / item.spread, 1 / item.spread
        if item.role == "level missing":  # A missing cell has each level at its mean.
            M[place, 1:] += [
                other.mean * (other.role == "level" and other.column == item.column) for other in items
            ]
        reference = None if item.of_numbers else references.get(item.column)
        name, level = label_of(encoding.schema, item)
        terms.append(
            Coefficient(
                name=name,
                level=level,
                reference=label_of(encoding.schema, reference)[1] if reference else None,
                estimate=0.0,
            )
        )
    return terms, M


def _separation(encoding: Encoding, inputs: Indices) -> str:
    """If the reference level is at fault, all the others drift. So several levels stand for their column."""
    labels = [label_of(encoding.schema, encoding.inputs[place]) for place in inputs]
    counts = Counter(name for name, _ in labels)
    names = (name if level is None or counts[name] > 1 else f"{name} = {level}" for name, level in labels)
    flags = any(encoding.inputs[place].role.endswith("missing") for place in inputs)
    leave = "Pass --no-missing-flags, leave" if flags else "Leave"
    return (
        f"There is separation: {listing(list(dict.fromkeys(names)))} can predict some rows perfectly, so the "
        f"terms without an interval have no finite estimate. {leave} such a column out with --ignore, "
        "or add a penalty with --lambda2 1."
    )


def _named(encoding: Encoding, inputs: Indices) -> str:
    labels = (label_of(encoding.schema, encoding.inputs[place]) for place in inputs)
    return (
        listing([name if level is None else f"{name} = {level}" for name, level in labels]) or "the intercept"
    )
