"""Counting the people behind a model's scores, and joining the bins that hold only a few.

Whoever has a person's inputs can work out the score. A bin with that person alone would give the outcome.
No cell spans two predicted classes, or a column of the confusion matrix less some cells would be as thin.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.errors import InputError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.suppression import WHY, even_cuts, joined, small
from fedelm.federation.protocol.scoring import DECISION, SCORE_EDGES, CountScores, Joins, Score, ScoreCounts
from fedelm.model.findings import FEWEST

TIES = 1e-4
"""Bins are split until no more than this share of the pairs of rows lie within one. That bounds the AUC."""
REFINEMENTS, NEW_EDGES = 5, 1024
"""Rows whose scores are equal never part, so the splitting needs an end."""
FEW_SCORES = 64
MOST_CURVES = 12
"""With more outputs than this, none gets curves or a calibration line, and the bins are split only once."""


class NothingToScoreError(InputError):
    pass


@dataclass(frozen=True)
class Cells:
    request: Score
    rows: float
    below: Array
    """Outputs x edges: the rows below each. It is minus infinity within a cell, where no sum may be cut."""
    apart: bool = False
    """Whether a few people have scores or outcomes of their own. Sums over all the rows would show them."""
    moved: bool = False
    """Whether some rows count as predicted in another class than they are."""

    def cuts(self, output: int, parts: int, least: float) -> Array:
        """Edges that divide the rows evenly, into parts of at least so many."""
        assert self.request.edges is not None
        return np.asarray(self.request.edges[output, even_cuts(self.below[output], self.rows, parts, least)])


def cells_of(federation: Federation, request: CountScores, refinements: int = REFINEMENTS) -> Cells:
    """Without `refinements`, the sites have only sums in the usual bins, as of a stream's new rows."""
    model, (outputs, _) = request.model, request.bins
    request, counts = _finely(federation, request, refinements)
    assert request.edges is not None
    score = Score(model, request.holdout, request.edges, whole=True)
    (rows, people), below = counts.everyone, counts.rows.cumsum(axis=1, dtype=float)
    if not (federation.guarded and people):
        return Cells(score, rows, below[:, :-1])
    if small(people):
        raise NothingToScoreError(f"{WHY}, and there are fewer to score.")
    strays = np.sum(counts.people * small(counts.people), axis=1)
    apart = small(strays) & (np.count_nonzero(counts.people, axis=1) <= FEW_SCORES)
    # Classes can be counted in joined cells. A quantity's errors are summed as they are.
    if not counts.called.size and np.any(apart & (np.sum(counts.people >= FEWEST, axis=1) < 2)):
        raise NothingToScoreError(f"{WHY}, and the model sets so few apart from all the rest.")

    bins, classes = request.bins[1], request.classes[1]
    rare, called, right = small(counts.called), np.zeros(request.classes, np.intp), False
    if classes > 2 and rare.size:
        called[0], right = _pooled(federation, request, counts.called[0])
        sides = called[0] if refinements and outputs <= MOST_CURVES else called[0, :0]
        cells = np.tile((sides[:, None] * bins + np.arange(bins)).ravel(), (outputs, 1))
        cuts = np.tile(np.arange(bins, cells.shape[1], bins), (outputs, 1))
    else:
        # Where the prediction depends on a horizon, two runs would have cells a person apart.
        if rare.size and not model.baseline:
            called[:] = np.where(rare, counts.called.argmax(axis=1)[:, None], [0, 1])
        cells, two_sided = np.indices(request.bins)[1], np.diff(called, axis=1) if called.size else 0
        cuts = np.sum(request.edges <= DECISION, axis=1, keepdims=True) * two_sided
    into = _into(federation, request, counts, cells, called, cuts)
    below_edges = np.where(np.diff(into) != 0 if into.shape[1] == bins else False, below[:, :-1], -np.inf)
    if not rare.size:
        return Cells(score, rows, below_edges, bool(apart.any()))

    others = counts.classes.sum(axis=1) - counts.classes.max(axis=1)
    scarce = bool(apart.any() or small(others.sum()))
    # The total rank of a few people would say who they are.
    thin = small(counts.classes[0]) if classes > 2 else small(others)
    ranks = None if scarce else (below - counts.rows / 2) / below[:, -1:] * ~thin[:, None]
    score = replace(score, joins=_sent(into, called), ranks=ranks, right=right)
    return Cells(score, rows, below_edges, scarce, bool(rare.any()) and not model.baseline)


def _finely(
    federation: Federation, request: CountScores, refinements: int
) -> tuple[CountScores, ScoreCounts]:
    outputs = request.bins[0]
    edges = np.tile(SCORE_EDGES, (outputs, 1)) if request.edges is None else request.edges
    # One class among several has few of the pairs that count in its AUC.
    most = TIES * min(outputs, 10) if request.classes[1] > 2 else TIES
    for left in range(min(refinements, 1) if outputs > MOST_CURVES else refinements, -1, -1):
        counts = federation.total(request := replace(request, edges=edges))
        ties = counts.rows * (counts.rows - 1.0) / (2 * counts.everyone[0] ** 2 or 1)
        if not (left and counts.called.size and ties.sum(axis=1).max() > most):
            break
        edges = np.array(list(map(_finer, edges, ties)))
    return request, counts


def _finer(edges: Array, ties: Array) -> Array:
    """More edges, in the bins that hold most ties. Steps are even near zero, and grow far from it."""
    places = np.arcsinh(np.concatenate([[-1e18], edges, [1e18]]))
    shares = np.append(0, np.cumsum(np.sqrt(ties))) / (np.sqrt(ties).sum() or 1)
    more = np.interp((np.arange(NEW_EDGES) + 0.5) / NEW_EDGES, shares, places)
    return np.sort(np.append(edges, np.sinh(more)))


def _pooled(federation: Federation, request: CountScores, people: Array) -> tuple[Indices, bool]:
    """Rarely predicted classes count as the largest of them or, if still too few, as the commonest class.

    The right predictions, less the matrix's diagonal, cover the others. It says if those are enough.
    """
    rare, own = small(people), np.arange(len(people))
    largest = int(np.argmax(people * rare))

    def enough(chosen: Mask) -> bool:
        if people[chosen].sum() < FEWEST:
            return False
        # One person may be predicted to have several of them.
        joins = _sent(np.zeros((len(own), 0)), 1 * chosen[None])
        return bool(federation.total(replace(request, edges=None, joins=joins)).called[0, 1] >= FEWEST)

    right = enough(rare & (own != largest))
    return np.where(rare, largest if right or enough(rare) else people.argmax(), own), right


def _into(
    federation: Federation,
    request: CountScores,
    counts: ScoreCounts,
    first: Indices,
    called: Indices,
    cuts: Indices,
) -> Indices:
    """The cell that each joins, after those `first` joins. None spans one of its output's cuts."""

    def counted(into: Indices) -> Array:
        return np.asarray(federation.total(replace(request, joins=_sent(into, called))).people)

    if not first.size:
        return first
    people = counts.people if first.shape == counts.people.shape else counted(first)
    least, grouped = np.full(len(cuts), FEWEST), counts.everyone[0] != counts.everyone[1]
    while True:
        into = np.array(list(map(_joined_within, people, cuts, least)))
        into = np.take_along_axis(into, first, axis=1)
        # One person may lie in several of the joined bins.
        if not (grouped and np.any(thin := small(counted(into)).any(axis=1) & (least < people.sum(axis=1)))):
            return into
        least[thin] *= 2


def _joined_within(people: Array, cuts: Indices, least: int) -> Indices:
    parts = zip((0, *cuts), np.split(people, cuts), strict=True)
    return np.concatenate([start + joined(part, least) for start, part in parts])


def _sent(into: Array | Indices, called: Array | Indices) -> Joins:
    return Joins(into.astype(np.int32), called.astype(np.int32))
