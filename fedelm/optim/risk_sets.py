"""Cox's partial likelihood at one site, with Efron's treatment of ties.

A *step* is a time at which some row has its event. With r_i = w_i exp(s_i), let R be the sum of r over the
rows still followed at a step, and D that over its d events, whose weights have the mean w. Then

    loss = sum over steps, and f = 0, 1/d, ..., (d-1)/d, of  w log(R - f D)   -   sum over events of w_i s_i

Every sum over a risk set is a cumulative sum over the steps, so the rows may come in any order.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array, Indices, Mask, ratio
from fedelm.optim.backend import Block, fetch, gram, squared_norm, times
from fedelm.optim.expansion import LikelihoodTerm
from fedelm.optim.folds import SLICES, by_slice
from fedelm.optim.rounds import STEP_SIZES, Linearise, Linearised

FARTHEST = 300.0
"""From the mean score. The squares of the risks then stay within a float's range."""
STEP_CELLS = 2**22
"""A curvature needs H summed by step. Past this size it, and it alone, takes neighbouring steps for ties."""
JITTER = 1e-11
"""A curvature is a difference of two matrices. This share of the larger keeps it positive under rounding."""

Blocks = Callable[[], Iterable[tuple[slice, Block]]]
"""H, a few rows at a time, with their places."""


def steps_of(durations: Array, events: Mask, most: int | None = None) -> Indices:
    """For each row, how many steps it lives to see."""
    moments = np.unique(durations[events])
    return np.searchsorted(moments[:: 1 + len(moments) // most if most else 1], durations, "right")


class RiskSets:
    """The rows at some scores. One of weight zero takes no part."""

    def __init__(self, steps: Indices, events: Mask, weights: Array, scores: Array) -> None:
        self.steps, self.events, self.weights = steps, events & (weights > 0), weights
        self.scores = (scores - scores.sum() / max(len(scores), 1)).clip(-FARTHEST, FARTHEST)
        self.risks, self.size = weights * np.exp(self.scores), int(steps.max(initial=0)) + 1
        ties = np.bincount(steps[self.events], minlength=self.size)
        self._at = at = np.repeat(np.arange(self.size), ties)
        self._f = (np.arange(len(at)) - (np.cumsum(ties) - ties)[at]) / ties[at]
        self._mass = self._by_step(weights * self.events)
        self._w = self._mass[at] / ties[at]
        R, D = from_the_end(self._by_step(self.risks)), self._by_step(self.risks * self.events)
        self._sums = R[at] - self._f * D[at]

    def losses(self) -> Array:
        """Each event's part of the loss, less the least that it could be."""
        logs = np.bincount(self._at, self._w * np.log(self._sums / self._least), self.size).astype(float)
        return np.asarray(self.weights * self.events * (ratio(logs, self._mass)[self.steps] - self.scores))

    def constant(self) -> float:
        return float(self._w @ np.log(self._least))

    def expected(self, g: Array | float = 1.0) -> Array:
        """Each row's expected events. With `g`, those at each step count so many times."""
        so_far, spared = np.cumsum(g * self._moment(0, 1)), g * self._moment(1, 1)
        return np.asarray(self.risks * (so_far[self.steps] - self.events * spared[self.steps]))

    def descent(self, g: Array | float = 1.0) -> Array:
        return self.weights * self.events * (g * np.ones(self.size))[self.steps] - self.expected(g)

    def curvature(self, blocks: Blocks, width: int, g: Array | float = 1.0) -> Array:
        """The sum over the events of g times the covariance of H in their risk sets. g is not negative."""
        expected, total = self.expected(g).clip(0), np.zeros((width, width))
        R, D = np.zeros((2, self.size, width))
        for rows, H in blocks():
            total += gram(H, expected[rows])
            self._add(R, D, rows, H)
        # A step takes away a R R' - b (R D' + D R') + c D D', which is U U' + V V'.
        a, b, c = (g * self._moment(power, 2) for power in range(3))
        U = np.sqrt(a)[:, None] * (from_the_end(R) - ratio(b, a)[:, None] * D)
        V = (np.sqrt((c - b * ratio(b, a)).clip(0))[:, None] * D)[c > 0]
        return np.asarray((1 + JITTER) * total - U.T @ U - V.T @ V)

    def influences(self, blocks: Blocks, width: int) -> Iterator[Array]:
        """Each block's score residuals: a row's share in the descent, with its effect on the others'."""
        R, D = np.zeros((2, self.size, width))
        for rows, H in blocks():
            self._add(R, D, rows, H)
        R, descent = from_the_end(R), self.descent()

        def means(power: int, order: int) -> Array:
            return self._moment(power, order)[:, None] * R - self._moment(power + 1, order)[:, None] * D

        typical = means(0, 1) * ratio(np.ones(self.size), self._mass)[:, None]
        so_far, spared = np.cumsum(means(0, 2), axis=0), means(1, 2)
        for rows, H in blocks():
            at, events = self.steps[rows], self.events[rows, None]
            own = descent[rows, None] * fetch(H) - self.weights[rows, None] * events * typical[at]
            yield own + self.risks[rows, None] * (so_far[at] - events * spared[at])

    @property
    def _least(self) -> Array:
        return self._mass[self._at] * (1 - self._f)

    def _moment(self, power: int, order: int) -> Array:
        """For each step, the sum of w f^power / (R - f D)^order."""
        return np.bincount(self._at, self._w * self._f**power / self._sums**order, self.size).astype(float)

    def _by_step(self, values: Array) -> Array:
        return np.bincount(self.steps, values, self.size).astype(float)

    def _add(self, R: Array, D: Array, rows: slice, block: Block) -> None:
        H = fetch(block)
        steps, places = np.unique(self.steps[rows], return_inverse=True)
        for total, risks in (R, self.risks[rows]), (D, self.risks[rows] * self.events[rows]):
            total[steps] += scipy.sparse.csr_array((risks, (places, np.arange(len(H))))) @ H


def nelson_aalen(durations: Array, events: Mask, weights: Array) -> Callable[[Array], Array]:
    """From durations to the log of these rows' cumulative hazard. It is finite before any event."""
    moments, ended, followed = life_table(durations, events, weights)
    logs = np.log(np.append(0, np.cumsum(ratio(ended, followed))) + 1e-9)
    return lambda lengths: logs[np.searchsorted(moments, lengths, "right")]


def life_table(durations: Array, ends: Mask, weights: Array) -> tuple[Array, Array, Array]:
    """The distinct durations, the weight of the rows that end at each, and that of those still followed."""
    moments, places = np.unique(durations, return_inverse=True)
    ended, leaving = (
        np.bincount(places, each, len(moments)).astype(float) for each in (weights * ends, weights)
    )
    return moments, ended, from_the_end(leaving)


def from_the_end(values: Array) -> Array:
    """The sum of each entry and all after it."""
    return np.asarray(np.cumsum(values[::-1], axis=0)[::-1])


@dataclass
class CoxTerm(LikelihoodTerm):
    """It keeps a few numbers for each row, and passes over H twice: a row's gradient needs all the scores.

    The first neuron is the intercept. The loss ignores it, so a curvature of its own holds it at 0.
    """

    by_rows = False

    @cached_property
    def rows(self) -> tuple[Array, Mask, Array, Indices]:
        """Their durations, events, weights and parts."""
        whole = self.batches.whole
        return whole.durations, whole.T[:, 0] > 0, whole.weights, whole.parts

    @cached_property
    def _steps(self) -> Indices:
        return steps_of(*self.rows[:2])

    def scores(self, Z: Array) -> Array:
        """Rows x problems."""
        return self.batches.outputs(Z)[:, :, 0]

    def risk_sets(self, scores: Array, width: int) -> RiskSets:
        """Of all the rows that train, for sums of H."""
        durations, events, _, _ = self.rows
        steps = steps_of(durations, events, STEP_CELLS // width)
        return RiskSets(steps, events, self.batches.weights(self.batches.whole).max(axis=1), scores)

    def validate(self, Z: Array) -> Array:
        return self._validated(self.scores(Z))

    def _add_rows(self, request: Linearise, sums: Linearised, blocks: Array) -> None:
        origin = request.Z[:, :0] if request.origin is None else request.origin
        S, before = np.split(self.scores(np.hstack([request.Z, origin])), [request.Z.shape[1]], axis=1)
        problems = self._problems(S)
        sums.loss[:] = [each.losses().sum() for each in problems]
        sums.constant[:] = sum(each.constant() for each in problems)
        sums.validation[:] = self._validated(S)
        for at, t in enumerate(STEP_SIZES if before.size else ()):
            sums.shortened[at] = sum(
                each.losses().sum() for each in self._problems(before + t * (S - before))
            )
        descents = np.transpose([each.descent() for each in problems])

        def passing() -> Iterator[tuple[slice, Block]]:
            for rows, H in self.batches.blocks():
                sums.descent[1:, :, 0] += times(H.T, descents[rows])[1:]
                sums.sizes[1] += squared_norm(H)
                yield rows, H

        shared = self.risk_sets(S.mean(axis=1), len(request.Z))
        blocks[0, 1:, 1:] = shared.curvature(passing, len(request.Z))[1:, 1:]
        blocks[0, 0, 0] = sums.sizes[0] = shared.weights @ shared.events
        sums.by_intercept[:1] = sums.sizes[0]

    def _problems(self, S: Array) -> list[RiskSets]:
        events, trains = self.rows[1], self.batches.weights(self.batches.whole)
        return [RiskSets(self._steps, events, c, scores) for c, scores in zip(trains.T, S.T, strict=True)]

    def _validated(self, S: Array) -> Array:
        """The validation rows form their own risk sets, each scored by the fold that left it out."""
        _, events, weights, parts = self.rows
        scores = self.batches.folds.left_out(parts, S - S.sum(axis=0) / max(len(S), 1))
        return by_slice(parts, RiskSets(self._steps, events, weights * (parts < SLICES), scores).losses())
