"""Counting the people behind a model's scores, and joining the bins that hold only a few.

Whoever has a person's inputs can work out the score. A bin with that person alone would give the outcome.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.errors import InputError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.suppression import WHY, joined, small
from fedelm.federation.protocol.scoring import DECISION, SCORE_EDGES, CountScores, Joins, Score, ScoreCounts
from fedelm.model.findings import FEWEST

TIES = 1e-4
"""Bins are split until no more than this share of the pairs of rows lie within one. That bounds the AUC."""
REFINEMENTS, NEW_EDGES = 5, 1024
"""Rows whose scores are equal never part, so the splitting needs an end."""
FEW_SCORES = 64


class NothingToScoreError(InputError):
    pass


@dataclass(frozen=True)
class Cells:
    request: Score
    edges: list[Array]
    """For each output, those that part its cells. No sum may be cut at another."""
    below: list[Array]
    """The rows below each."""
    apart: bool = False
    """Whether a few people have scores of their own, and the rest share a few. Sums would show those few."""
    moved: bool = False
    """Whether some rows count as predicted in another class than they are."""


def cells_of(federation: Federation, request: CountScores, refinements: int = REFINEMENTS) -> Cells:
    schema = request.model.schema
    request, counts = _finely(federation, request, refinements)
    assert request.edges is not None
    score = Score(request.model, request.holdout, request.edges, request.by_probability, whole=True)
    below = counts.rows.cumsum(axis=1)
    if not (federation.guarded and counts.everyone[1]):
        return Cells(score, list(request.edges), list(below[:, :-1]))
    if small(counts.everyone[1]):
        raise NothingToScoreError(f"{WHY}, and there are fewer to score.")
    strays = np.sum(counts.people * small(counts.people), axis=1)
    apart = small(strays) & (np.count_nonzero(counts.people, axis=1) <= FEW_SCORES)
    # Classes can be counted in joined cells. A quantity's errors are summed as they are.
    if not counts.called.size and np.any(apart & (np.sum(counts.people >= FEWEST, axis=1) < 2)):
        raise NothingToScoreError(f"{WHY}, and the model sets so few apart from all the rest.")

    rare = small(counts.called)
    if counts.called.shape[1] > 2:
        rare &= small(np.sum(counts.called * rare, keepdims=True))
    called = (
        np.where(rare, counts.called.argmax(axis=1)[:, None], np.arange(rare.shape[1])) if rare.size else rare
    )
    decisions = np.sum(request.edges <= DECISION, axis=1)
    two_sided = ~rare.any(axis=1) if rare.shape == (schema.outputs, 2) else False
    into = _into(federation, request, counts, decisions * two_sided)
    ranks = None if apart.any() else below - counts.rows / 2
    parts = np.diff(into) != 0
    return Cells(
        replace(score, joins=Joins(into.astype(float), called.astype(float), ranks)),
        [edges[own] for edges, own in zip(request.edges, parts, strict=True)],
        [rows[:-1][own] for rows, own in zip(below, parts, strict=True)],
        bool(apart.any()),
        bool(rare.any()),
    )


def _finely(
    federation: Federation, request: CountScores, refinements: int
) -> tuple[CountScores, ScoreCounts]:
    edges = np.tile(SCORE_EDGES, (request.model.schema.outputs, 1))
    for left in range(refinements, -1, -1):
        counts = federation.total(request := replace(request, edges=edges))
        counts.rows[:] *= counts.everyone[0] / (counts.rows[0].sum() or 1)  # Weights get a mean of 1.
        ties = counts.rows * np.maximum(counts.rows - 1, 0) / (2 * counts.everyone[0] ** 2 or 1)
        if not (left and counts.called.size and ties.sum(axis=1).max() > TIES):
            break
        edges = np.array(list(map(_finer, edges, ties)))
    return request, counts


def _finer(edges: Array, ties: Array) -> Array:
    """More edges, in the bins that hold most ties. Steps are even near zero, and grow far from it."""
    places = np.arcsinh(np.concatenate([[-1e18], edges, [1e18]]))
    shares = np.append(0, np.cumsum(np.sqrt(ties))) / (np.sqrt(ties).sum() or 1)
    more = np.interp((np.arange(NEW_EDGES) + 0.5) / NEW_EDGES, shares, places)
    return np.sort(np.append(edges, np.sinh(more)))


def _into(federation: Federation, request: CountScores, counts: ScoreCounts, cuts: Indices) -> Indices:
    """The bin that each bin joins. No cell spans its output's cut, as the confusion matrix parts there."""
    least, grouped = np.full(len(cuts), FEWEST), counts.everyone[0] != counts.everyone[1]
    while True:
        into = np.array(
            [
                np.append(joined(people[:cut], need), cut + joined(people[cut:], need))
                for people, cut, need in zip(counts.people, cuts, least, strict=True)
            ]
        )
        if not grouped:
            return into
        # One person may lie in several of the joined bins.
        thin = small(federation.total(replace(request, into=into.astype(float))).people).any(axis=1)
        if not np.any(thin & (least < counts.people.sum(axis=1))):
            return into
        least[thin] *= 2
