"""What the two halves of a round say to each other.

Shapes: L neurons (the intercept first, if there is one), K problems solved together, m outputs.
"""

from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.optim.anderson import MEMORY


@dataclass(frozen=True)
class Marginals:
    Hc: Array
    Tc: Array
    """H'c (L x K) and T'c (K x m) for the row weights c, which the certificate needs when lambda2 = 0."""
    sizes: Array
    """For a robust loss's sigma: the sum of the finite log(||t_i|| / c_i), and their count."""
    levels: Array
    """For the rounding error of squared loss: ||T||^2, and the mean of G's diagonal."""


@dataclass(frozen=True)
class Start:
    """The site sets V_j = Z, and its share w_j = equal_share + share_by_mass * (its rows' weight)."""

    Z: Array
    shape: Array | None
    """The triangle of the matrix that P is built from."""
    equal_share: float
    share_by_mass: float

    def blank(self) -> Marginals:
        return Marginals(np.zeros(self.Z.shape[:2]), np.zeros(self.Z.shape[1:]), np.zeros(2), np.zeros(2))


@dataclass(frozen=True)
class Setting:
    """The numbers that a site's factor depends on. P = weight * shape + ridge * I."""

    C: float
    sigma: float
    """The penalty on a robust loss's split; C for squared loss."""
    weight: float
    ridge: float


@dataclass(frozen=True)
class StepSums:
    W: Array
    """w_j V_j after the update, L x K x m."""
    D: Array
    """H_j' Y_j, for robust losses only."""
    loss: Array
    """The loss at Z, for each problem."""
    dual_linear: Array
    dual_square: Array
    dual_overlaps: Array
    """The sums over Y_j that the `Certificate` takes."""
    overlaps: Array
    """The inner products of the newest residual with those in the acceleration's history."""
    squares: Array
    """||B_j - Z||^2, ||B_j||^2 and ||w_j P U_j||^2, for the thesis's residual test."""
    balance: Array
    """w_j ||B_j - Z||_P^2, and for robust losses ||H_j B_j - T_j - E_j||^2 and the squared change in E_j."""


@dataclass(frozen=True)
class Step:
    """One round: the site mixes its history, if asked, and updates B_j and V_j."""

    Z: Array
    mix: Array | None
    slot: int
    setting: Setting
    alpha: float
    robust: bool

    @property
    def in_range(self) -> bool:
        setting, mixes = self.setting, self.mix is None or self.mix.shape == (MEMORY,)
        positive = min(setting.C, setting.sigma, setting.ridge) > 0 and setting.weight >= 0
        return positive and mixes and 0 <= self.slot < MEMORY

    def blank(self) -> StepSums:
        K = self.Z.shape[1]
        return StepSums(
            *zeros(self.Z.shape, self.Z.shape if self.robust else 0, K, K, K, MEMORY, MEMORY, 3, 3)
        )


S = TypeVar("S", covariant=True)


class SumRequest(Protocol[S]):
    """It is answered by a dataclass of arrays that add up over the sites."""

    def blank(self) -> S:
        """The reply of a site without rows. It fixes the shape of every reply."""


class Total(Protocol):
    def __call__(self, request: SumRequest[S]) -> S:
        """The sum of the sites' replies."""
