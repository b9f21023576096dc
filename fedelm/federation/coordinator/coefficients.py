"""What a study reports of a linear model: each column's coefficient, in its own units, with its interval."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, cast

import numpy as np
import scipy.special

from fedelm.arrays import Array, Indices, ratio
from fedelm.features.encoding import Encoding, label_of, possible_inputs, reference_levels
from fedelm.federation.coordinator.plan import Plan
from fedelm.federation.coordinator.problems import Problem, Run
from fedelm.federation.coordinator.statistics import PooledStatistics
from fedelm.federation.coordinator.uncertainty import bounded, uncertainty, unlike_rows
from fedelm.federation.protocol.rounds import SumInfluences
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.intervals import mean_square
from fedelm.model.network import Model
from fedelm.model.summary import INTERCEPT, Coefficient, Errors
from fedelm.optim.consensus import Solution
from fedelm.optim.folds import Folds
from fedelm.optim.linear import Preconditioner, unpacked
from fedelm.optim.newton import Newton
from fedelm.optim.rounds import Linearise
from fedelm.tables.names import LISTED, listing

ALIASED = 1e-9
"""An input is implied by those before it if they leave less than this share of its variance."""
DRIFTING = 0.05
"""At an optimum a further Newton step moves no score. Under separation it moves some by about 1, for ever."""
FEWEST_STEPS = 10
"""Without separation, Newton's steps have died down by then."""
SETTLED = 1e-3
"""Under separation, the most that a term with an interval still moves."""
OVERDISPERSED = 1.2
"""Beyond this ratio of the counts' variance to their mean, intervals are over a tenth too narrow."""
NO_EFFECT = (
    "The model is no better than a constant: chance alone could give all its coefficients "
    "(Wald test, p > 0.05). Check --target, or add rows or columns."
)
NO_SANDWICH = (
    "the coefficients' intervals take the rows for independent, and a weight for a count of like rows. "
    "They may be too narrow."
)
TOO_MANY = (
    "With so many classes and inputs, the coefficients have no intervals, and nothing shows that an "
    "unpenalised fit has converged. Use fewer, or add a penalty with --lambda2 1."
)


def implied(run: Run, layer: HiddenLayer) -> dict[int, list[int]]:
    """Each neuron that the intercept and those before it imply, with the neurons that it follows from."""
    request = run.preparation(layer, Folds.NONE)
    if run.loss.stratified:
        run.federation.total(request)
        at_zero = Linearise(run.constant(layer, Folds.NONE), None, False, cast(Any, request.reveal))
        G = unpacked(run.federation.total(at_zero).grams[0])
    else:
        G = unpacked(run.federation.total(replace(request, loss="squared")).grams[0])
        G = G[: 1 + layer.neurons, : 1 + layer.neurons]
    # Of an input that marks a site, only rounding is left within sites. Its variance was about 1 a row.
    sizes, left = np.maximum(G.diagonal(), G[0, 0] * (run.within_sites or run.loss.stratified)), G.copy()
    kept: list[int] = []
    found = {}
    for place in range(len(G)):
        if left[place, place] > ALIASED * sizes[place] or not place:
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
    inputs = inputs_of(layer)
    constant = "the site" if run.loss.stratified else "the intercept"
    groups = [
        f"{named(encoding, inputs[[neuron]])} follows from {named(encoding, inputs[others]) or constant}"
        for neuron, others in aliased.items()
    ]
    warning = (
        f"Some columns are collinear, so each of these was left out: {'; '.join(groups[:LISTED])}"
        f"{'; and more' * (len(groups) > LISTED)}. The others' coefficients include their effects. "
        "Choose which to keep with --ignore."
    )
    return replace(run, aliased=tuple(aliased)), (warning,) * bool(aliased)


@dataclass(frozen=True)
class Inference:
    Z: Array
    """The weights to predict with. They are the solution's, unless the rows are separated."""
    coefficients: tuple[Coefficient, ...]
    errors: Errors | None
    problems: tuple[str, ...]
    """What is wrong with the fit."""
    doubts: tuple[str, ...]
    """What is wrong with the intervals."""


def inference(plan: Plan, problem: Problem, solution: Solution) -> Inference:
    run, Z = plan.run, solution.weights[:, 0]
    encoding, schema, inputs = run.statistics.encoding, run.statistics.encoding.schema, inputs_of(plan.layer)
    several = run.loss.link == "logit" and schema.outputs > len(schema.targets)
    # The classes of a softmax are compared with the first.
    contrasts = (
        np.eye(schema.outputs)[1:] - np.eye(schema.outputs)[0]
        if several
        else np.diag(encoding.target_spreads)
    )
    outputs = (schema.classes if schema.outputs > len(schema.targets) else schema.targets)[-len(contrasts) :]
    plain = not (plan.lambda1 or run.options.lambda2 or run.statistics.class_weights)
    plain &= not (plan.update and plan.update.options.forget < 1)
    step = _next_step(problem, Z) if plain else np.zeros_like(Z)
    moves = np.abs(step @ contrasts.T)[1:].max(axis=1)
    drifting = moves > max(DRIFTING, 0.2 * moves.max(initial=0))
    separated = bool(drifting.any()) and not solution.converged
    terms, M = _terms(run.statistics, inputs)
    spread, problems, doubts = None, tuple[str, ...](), tuple[str, ...]()
    if plain and not (separated and solution.iterations < FEWEST_STEPS):  # That was only stopped early.
        obstacle = "A stream keeps no rows" if plan.update else run.federation.refusal(SumInfluences)
        sandwich = run.options.sandwich and not obstacle
        spread = uncertainty(run, problem, Z, contrasts, M, separated=separated, sandwich=sandwich)
        problems = (TOO_MANY,) * (spread is None)
        doubts = (f"{obstacle}, so {NO_SANDWICH}",) * bool(
            run.options.sandwich and obstacle and unlike_rows(run)
        )
    if spread and separated:
        Z, problems = bounded(run, problem, Z, spread.flat), (_separation(encoding, inputs[drifting]),)

    spreads = np.array([1.0, *(encoding.inputs[place].spread for place in inputs)])
    coefficients = []
    for at, (output, contrast) in enumerate(zip(outputs, contrasts, strict=True)):
        estimates = M @ Z @ contrast
        estimates[0] += encoding.target_centres[at]
        found = [
            replace(term, output=output if schema.outputs > 1 else None, estimate=estimate)
            for term, estimate in zip(terms, estimates.tolist(), strict=True)
        ]
        if spread and spread.freedom >= 1:
            errors = spread.errors[at]
            if separated:  # The other terms have settled where the rows that are not separated put them.
                loose = np.hypot(M @ step @ contrast, spread.reaches[at]) * spreads > SETTLED
                errors = np.where(loose, np.nan, errors)
            elif len(contrasts) == 1 and _could_be_chance(
                estimates[1:], errors[1:], spread.correlations[1:, 1:]
            ):
                problems += (NO_EFFECT,)
            found = _with_intervals(found, errors, spread.freedom)
        coefficients += found[run.loss.stratified :]
    return Inference(Z, tuple(coefficients), spread.kind if spread else None, problems, doubts)


def inputs_of(layer: HiddenLayer) -> Indices:
    """The input behind each neuron of a linear layer."""
    return layer.weights.argmax(axis=0) if layer.neurons else np.zeros(0, np.intp)


def overdispersion(model: Model) -> Iterator[str]:
    """A warning, where counts have had to do without a sandwich."""
    # A count's errors are Pearson's residuals.
    dispersion = max(map(mean_square, model.errors)) if model.link == "log" and model.errors else 0
    summary = model.summary
    if (
        summary.standard_errors == "model"
        and dispersion > OVERDISPERSED + 4 * (2 / summary.rows.training) ** 0.5
    ):
        yield (
            f"The counts vary about {dispersion:.1f} times as much as Poisson's law allows, so the "
            f"coefficients' intervals are too narrow. Multiply the standard errors by {dispersion**0.5:.1f}."
        )


def _next_step(problem: Problem, Z: Array) -> Array:
    """Newton's. Squared loss has none left to take."""
    if not isinstance(problem.solver, Newton):
        return np.zeros_like(Z)
    expansion = problem.solver.expansion.problems[0]
    return expansion.gram.solver(1.0, Preconditioner(None, 0.0, 0.0))(expansion.loss(Z)[1])


def _with_intervals(terms: list[Coefficient], errors: Array, freedom: float) -> list[Coefficient]:
    critical = float(scipy.special.stdtrit(freedom, 0.975))

    def completed(term: Coefficient, se: float) -> Coefficient:
        p = 2 * float(scipy.special.stdtr(freedom, -abs(term.estimate) / se)) if se else None
        return replace(
            term, se=se, low=term.estimate - critical * se, high=term.estimate + critical * se, p=p
        )

    return [
        completed(term, se) if np.isfinite(se) else term
        for term, se in zip(terms, errors.tolist(), strict=True)
    ]


def _could_be_chance(b: Array, errors: Array, correlations: Array) -> bool:
    """Wald's test that all of b is zero."""
    z = ratio(b, errors)
    return bool(errors.any() and scipy.special.chdtrc(len(z), z @ np.linalg.lstsq(correlations, z)[0]) > 0.05)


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
    return (
        f"There is separation: {named(encoding, inputs)} can predict some rows perfectly, so the terms "
        "without an interval have no bound. A weak prior keeps their estimates, and those rows' predictions, "
        "finite. The other terms are as they would be without those rows."
    )


def named(encoding: Encoding, inputs: Indices) -> str:
    labels = (label_of(encoding.schema, encoding.inputs[place]) for place in inputs)
    return listing([name if level is None else f"{name} = {level}" for name, level in labels])
