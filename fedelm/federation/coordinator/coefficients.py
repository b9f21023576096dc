"""What a study reports of a linear model: each column's coefficient, in its own units, with its interval."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np
import scipy.special

from fedelm.arrays import Array, Indices, Mask
from fedelm.features.encoding import Encoding, label_of, possible_inputs, reference_levels
from fedelm.federation.coordinator.problems import Problem, Run
from fedelm.federation.coordinator.statistics import PooledStatistics
from fedelm.model.summary import Coefficient
from fedelm.optim.consensus import Solution
from fedelm.optim.folds import Folds
from fedelm.optim.linear import BlockGram, Preconditioner, unpacked
from fedelm.optim.newton import Newton
from fedelm.tables.names import LISTED, listing

if TYPE_CHECKING:
    from fedelm.federation.coordinator.planning import Plan

ALIASED = 1e-9
"""An input is implied by those before it if they leave less than this share of its variance."""
DRIFTING = 0.05
"""At an optimum a further Newton step moves no score. Under separation it moves some by about 1, for ever."""
INTERCEPT = "(intercept)"
NO_EFFECT = (
    "The model is no better than a constant: chance alone could give all its coefficients "
    "(Wald test, p > 0.05). Check --target, or add rows or columns."
)


def without_aliases(run: Run) -> tuple[Run, tuple[str, ...]]:
    """Leave out each input that those before it imply, as no unpenalised fit can tell them apart."""
    layer, encoding = run.layer(1.0), run.statistics.encoding
    request = replace(run.preparation(layer, Folds.NONE), loss="squared")
    G = unpacked(run.federation.total(request).grams[0])[: 1 + layer.neurons, : 1 + layer.neurons]
    inputs, left = np.append(-1, layer.weights.argmax(axis=0) if layer.neurons else []).astype(int), G.copy()
    kept: list[int] = []
    aliased, groups = [], []
    for place in range(len(G)):
        if left[place, place] > ALIASED * G[place, place]:
            kept.append(place)
            left -= np.outer(left[place], left[place] / left[place, place])
            continue
        shares = np.linalg.solve(G[np.ix_(kept, kept)], G[kept, place]) * np.sqrt(
            G[kept, kept] / G[place, place]
        )
        partners = [other for other, share in zip(kept, shares, strict=True) if other and abs(share) > 1e-4]
        aliased.append(int(inputs[place]))
        groups.append(
            f"{_named(encoding, inputs[[place]])} follows from {_named(encoding, inputs[partners])}"
        )
    warning = (
        f"Some columns are collinear, so each of these was left out: {'; '.join(groups[:LISTED])}"
        f"{'; and more' * (len(groups) > LISTED)}. The others' coefficients include their effects. "
        "Choose which to keep with --ignore."
    )
    return replace(run, aliased=tuple(aliased)), (warning,) * bool(aliased)


def inference(
    plan: "Plan", problem: Problem, solution: Solution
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
    covariance, freedom, warnings = None, np.inf, tuple[str, ...]()
    if plain and not (plan.update and plan.update.options.forget < 1):
        covariance, freedom, drifting = _covariance(plan, problem, Z)
        if drifting[1:].any() and not solution.converged:
            covariance, warnings = None, (_separation(encoding, inputs[drifting[1:]]),)
    terms, M = _terms(run.statistics, inputs)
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
            found = _with_intervals(found, np.sum(M @ own * M, axis=1), freedom)
            if len(contrasts) == 1 and _could_be_chance(b[1:], own[1:, 1:]):
                warnings += (NO_EFFECT,)
        coefficients += found
    return tuple(coefficients), warnings


def _with_intervals(terms: list[Coefficient], variances: Array, freedom: float) -> list[Coefficient]:
    critical = float(scipy.special.stdtrit(freedom, 0.975))
    return [
        replace(term, se=se, low=term.estimate - critical * se, high=term.estimate + critical * se)
        for term, se in zip(terms, np.sqrt(np.maximum(variances, 0)).tolist(), strict=True)
    ]


def _could_be_chance(b: Array, covariance: Array) -> bool:
    """Wald's test that all of b is zero."""
    if not covariance.any():
        return False
    return bool(scipy.special.chdtrc(len(b), b @ np.linalg.lstsq(covariance, b)[0]) > 0.05)


def _covariance(
    plan: "Plan", problem: Problem, Z: Array
) -> tuple[Callable[[Array], Array] | None, float, Mask]:
    """The covariance of any mix of Z's columns, its degrees of freedom, and the neurons that still drift."""
    L, m = Z.shape
    if not isinstance(problem.solver, Newton):
        assert problem.products is not None
        product, freedom = problem.products[0], plan.run.statistics.rows.training - L
        errors = np.vstack([-Z, np.eye(m)])
        scatter = errors.T @ product @ errors / max(freedom, 1)
        inverse = np.linalg.pinv(product[:L, :L], hermitian=True)
        return lambda mix: np.asarray(max(mix @ scatter @ mix, 0.0) * inverse), freedom, np.zeros(L, bool)
    expansion = problem.solver.expansion.problems[0]
    assert isinstance(expansion.gram, BlockGram)
    blocks = expansion.gram.blocks
    step = expansion.gram.solver(1.0, Preconditioner(None, 0.0, 0.0))(expansion.loss(Z)[1])
    moves = np.ptp(step, axis=1) if problem.solver.coupled else np.abs(step).max(axis=1)
    drifting = moves > max(DRIFTING, 0.2 * moves[1:].max(initial=0))
    if not problem.solver.coupled:
        return lambda mix: np.asarray(np.linalg.inv(blocks[np.abs(mix).argmax()]), float), np.inf, drifting
    if len(blocks) > 1:
        return None, np.inf, drifting
    # With the first class held at zero, the others' weights are their contrasts with it.
    joint = np.linalg.inv(blocks[0, L:, L:]).reshape(m - 1, L, m - 1, L)
    return lambda mix: np.asarray(joint[mix.argmax() - 1, :, mix.argmax() - 1], float), np.inf, drifting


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
        f"There is separation: {_named(encoding, inputs)} can predict some rows perfectly, so the "
        "coefficients have no finite estimate and no intervals. Leave such a column out with --ignore, "
        "or add a penalty with --lambda2 1."
    )


def _named(encoding: Encoding, inputs: Indices) -> str:
    labels = (label_of(encoding.schema, encoding.inputs[place]) for place in inputs)
    return (
        listing([name if level is None else f"{name} = {level}" for name, level in labels]) or "the intercept"
    )
