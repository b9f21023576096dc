"""`fedelm.solve`: the convex problem on the caller's own features."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.losses import LOSSES
from fedelm.optim.batches import Batch, Batches
from fedelm.optim.consensus import OnRound, Solution
from fedelm.optim.folds import SLICES, Folds
from fedelm.optim.linear import gram_of
from fedelm.optim.penalty import Penalty
from fedelm.optim.terms import Moments, RobustTerm, SquaredTerm
from fedelm.options import LossName, SolverOptions, TrainingOptions
from fedelm.options.reading import from_keywords, given
from fedelm.threads import single_threaded_blas


@dataclass(frozen=True)
class _Arrays:
    """The `Design` of rows that are all in memory."""

    H: Array
    T: Array

    def moments(self) -> SquaredTerm:
        return SquaredTerm([Moments.of_rows(self.H, self.T)])

    def rows(self, r: int) -> RobustTerm:
        return RobustTerm(r, self.batches(), gram_of(self.H))

    def batches(self) -> Batches:
        rows = len(self.T)
        batch = Batch(self.H, self.T, np.ones(rows), np.full(rows, SLICES), *np.zeros((2, rows)))
        return Batches(lambda: [batch], Folds.NONE)


def solve(
    H: ArrayLike,
    T: ArrayLike,
    *,
    loss: LossName = "squared",
    C: float = 1.0,
    lambda1: float = 0.1,
    lambda2: float = 0.1,
    norm: tuple[int, int] = (2, 1),
    tol: float = 1e-6,
    on_round: OnRound | None = None,
    multilabel: bool = False,
    **solver: Any,
) -> Solution:
    """Minimise C loss(H B, T) + lambda1 ||B||_{r,p} + (lambda2 / 2) ||B||_F^2 over B, with no intercept.

    H is N x L, and T is N x m or a vector. The result's `weights` are L x m. Further keywords are the
    fields of `SolverOptions`. `on_round` is called with each iteration's number, gap and weights.

    For logistic loss T holds -1 and +1, or 0 and 1. Three or more columns with a single 1 in every row are
    the classes of a softmax, unless `multilabel`; any others are separate labels.

    >>> H = np.array([[1.0, 0.0], [0.0, 1.0]])
    >>> solve(H, [3.0, 0.5], lambda1=1.0, lambda2=0.0).weights.round(2).tolist()
    [[2.0], [0.0]]
    """
    require(loss in LOSSES, f"--loss must be one of {', '.join(LOSSES)}.")
    given({"C": C, "lambda1": lambda1, "lambda2": lambda2, "norm": norm}, TrainingOptions)  # It checks them.
    LOSSES[loss].check_penalty(lambda1, lambda2)
    options = from_keywords(SolverOptions, {"tol": tol, **solver})
    features, targets = np.asarray(H, dtype=float), np.asarray(T, dtype=float)
    targets = targets[:, None] if targets.ndim == 1 else targets
    matched = features.ndim == targets.ndim == 2 and len(features) == len(targets)
    require(
        matched and features.size and targets.size, "H must be N x L and T must be N x m, none of them 0."
    )
    require(np.isfinite(features).all() and np.isfinite(targets).all(), "H and T must be finite.")

    chosen = LOSSES[loss]
    if chosen.link == "logit":
        require(np.isin(targets, (-1, 0, 1)).all(), f"For the {loss} loss T must hold -1 and +1, or 0 and 1.")
        targets = np.where(targets > 0, 1.0, -1.0)
        if targets.shape[1] > 2 and not multilabel and all((targets > 0).sum(axis=1) == 1):
            chosen = chosen.over_classes()
    chosen.check_targets(targets)
    if not lambda1 and not lambda2 and not chosen.expanded:
        # From H itself: the Gram matrix would lose the small singular values.
        B = np.linalg.lstsq(features, targets)[0]
        return Solution(
            weights=B,
            objective=C / 2 * float(np.sum((features @ B - targets) ** 2)),
            gap=None,
            converged=True,
        )
    term = chosen.prepare(_Arrays(features, targets))
    with single_threaded_blas():
        solution = chosen.central(term, np.zeros((features.shape[1], 1, targets.shape[1]))).solve(
            C,
            Penalty(lambda1, lambda2, norm),
            options,
            on_round and (lambda number, gap, Z: on_round(number, gap, Z[:, 0])),
        )
    return replace(solution, weights=solution.weights[:, 0])
