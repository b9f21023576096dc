"""A correction D to scores that are already there, pulled towards zero as far as cross-validation advises:

    D = argmin  loss(S + F D) + sum_i mu_i ||D_i||^2 / 2

The features F enter in blocks, the plainest first. Each block's mu falls while the folds' loss does.
The folds and the fit to all rows are solved together, as the problems of D's second axis.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.optim.folds import SLICES
from fedelm.optim.linear import Solver, factor, times

STRETCHES = SLICES**2
"""Each holds whole units. The spread of their gains gives a standard error that respects groups and time."""
PULLS = 3.0 * 0.25 ** np.arange(8)
"""The values of mu, as shares of all the rows' curvature."""
LEVEL = 0.003
"""A strong pull changes little either way, so mu falls on until the loss is this share above its least."""
INTERCEPT_PULL = 0.1
"""In rows. It only keeps the intercept of a class without rows finite."""
STEPS, HALVINGS, SETTLED = 8, 12, 1e-4


class RowLoss(Protocol):
    def value(self, S: Array, T: Array) -> Array: ...
    def residuals(self, S: Array, T: Array) -> tuple[Array, Array]: ...


@dataclass(frozen=True)
class Correction:
    D: Array
    scores: Array
    losses: Array
    """Those two are each row's, under the fold that left it out."""


def lead(gains: Array, weights: Array, stretches: Indices) -> float:
    """The rows' total gain, in standard errors."""
    totals, masses = (np.bincount(stretches, each) for each in (weights * gains, weights))
    if (count := np.count_nonzero(masses)) < 2:
        return 0.0
    scatter = np.sum((totals - masses * totals.sum() / masses.sum()) ** 2) * count / (count - 1)
    return float(totals.sum() / np.sqrt(scatter + np.finfo(float).eps))


class Pulled:
    """The weights have a mean of 1, and F's first column is the intercept's."""

    def __init__(self, loss: RowLoss, S: Array, T: Array, weights: Array, stretches: Indices) -> None:
        self._loss, self._S, self._T, self._weights = loss, S[:, None], T[:, None], weights
        self._folds = stretches // SLICES
        self._c = weights[:, None] * (self._folds[:, None] != np.arange(SLICES + 1))

    def by_block(self, F: Array, ends: Sequence[int]) -> Iterator[Correction]:
        """The best with the features up to each end. The first block is the intercept."""
        pulls = np.array([INTERCEPT_PULL])
        D, best = self._solved(F[:, :1], pulls, np.zeros((1, SLICES + 1, self._T.shape[2])))
        yield best
        curvature = self._weights @ self._loss.residuals(best.scores, self._T[:, 0])[1].mean(axis=1)
        for end in ends[1:]:
            D = np.pad(D, [(0, end - len(D)), (0, 0), (0, 0)])
            earlier = pulls = np.pad(pulls, (0, end - len(pulls)), constant_values=np.inf)
            further = D
            for pull in PULLS * curvature:
                tried = np.minimum(earlier, pull + INTERCEPT_PULL)
                further, found = self._solved(F[:, :end], tried, further)
                loss, least = self._weights @ found.losses, self._weights @ best.losses
                if loss >= (1 + LEVEL) * least:
                    break
                if loss < least:
                    D, best, pulls = further, found, tried
            yield best

    def _solved(self, F: Array, pulls: Array, D: Array) -> tuple[Array, Correction]:
        """Newton's steps, on one curvature for all outputs, each shortened until the objective falls."""

        def objectives(S: Array, D: Array) -> Array:
            losses = np.sum(self._c * self._loss.value(S, self._T), axis=0)
            return np.asarray(losses + pulls @ np.sum(D**2, axis=2) / 2)

        S, solvers = self._S + times(F, D), list[Solver]()
        now, T = objectives(S, D), np.broadcast_to(self._T, S.shape).reshape(-1, S.shape[2])
        for _ in range(STEPS):
            residuals, curvatures = self._loss.residuals(S.reshape(T.shape), T)
            if not solvers or len(D) == 1:
                solvers = self._solvers(F, pulls, curvatures.reshape(S.shape)[:, -1].mean(axis=1))
            descent = times(F.T, self._c[:, :, None] * residuals.reshape(S.shape)) - pulls[:, None, None] * D
            step = np.stack([solve(descent[:, k]) for k, solve in enumerate(solvers)], axis=1)
            if np.vdot(step, descent) <= SETTLED * now.sum():
                break
            moves, sizes = times(F, step), np.ones((SLICES + 1, 1))
            for _ in range(HALVINGS):
                then = objectives(S + sizes * moves, D + sizes * step)
                # On a quadratic, a step that is far too long gains less than this.
                if not (long := ~(now - then >= sizes[:, 0] * np.sum(step * descent, axis=(0, 2)) / 4)).any():
                    break
                sizes[long] /= 2
            S, D, now = S + sizes * moves, D + sizes * step, then
        scores = S[np.arange(len(S)), self._folds]
        return D, Correction(D[:, -1], scores, self._loss.value(scores, self._T[:, 0]))

    def _solvers(self, F: Array, pulls: Array, curvatures: Array) -> list[Solver]:
        scaled = F * np.sqrt(self._weights * curvatures)[:, None]
        grams = [(part := scaled[self._folds == fold]).T @ part for fold in range(SLICES + 1)]
        total = np.sum(grams, axis=0)
        return [factor(total - gram, pulls) for gram in grams]
