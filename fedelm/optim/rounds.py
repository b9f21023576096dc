"""What the two halves of a round say to each other.

Shapes: L neurons (the intercept first, if there is one), K problems solved together, m outputs.
"""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.optim.anderson import MEMORY
from fedelm.optim.folds import SLICES
from fedelm.optim.linear import packed_size

Reveal = Literal["nothing", "inputs", "gram"]
COARSE_UNIT, COARSE_REACH = 2.0**-24, 127.0
"""A coarse move is a whole number of the first, and no longer than the second. So a total fits 32 bits."""


@dataclass(frozen=True)
class Marginals:
    Hc: Array
    Tc: Array
    """H'c (L x K) and T'c (K x m) for the row weights c, which the certificate needs when lambda2 = 0."""
    sizes: Array
    """For a robust loss's sigma: the sum of the finite log(||t_i|| / c_i), and their count."""
    levels: Array
    """For the rounding error of squared loss: ||T||^2, and the mean of G's diagonal."""
    descent: Array
    """If asked for, the loss's steepest descent at Z."""


@dataclass(frozen=True)
class Start:
    """The site sets V_j = Z, and its share w_j = equal_share + share_by_mass * (its rows' weight)."""

    Z: Array
    shape: Array | None
    """The triangle of the matrix that P is built from."""
    equal_share: float
    share_by_mass: float
    descent: bool = False

    def blank(self) -> Marginals:
        return Marginals(
            np.zeros(self.Z.shape[:2]),
            np.zeros(self.Z.shape[1:]),
            *zeros(2, 2, self.Z.shape if self.descent else 0),
        )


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
    """w_j V_j after the update, L x K x m. In a coarse round, w_j (B_j - Z) in `COARSE_UNIT`s."""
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
    descent: Array | None = None
    """In a first round, the total that `Start` gave. The site sets U_j to cancel its difference from it."""
    coarse: bool = False
    """Whether the site rounds its move, which then takes a quarter of the bytes. It certifies nothing."""

    @property
    def in_range(self) -> bool:
        setting, mixes = self.setting, self.mix is None or self.mix.shape == (MEMORY,)
        positive = min(setting.C, setting.sigma, setting.ridge) > 0 and setting.weight >= 0
        return (
            positive
            and mixes
            and (self.descent is None or self.descent.shape == self.Z.shape)
            and 0 <= self.slot < MEMORY
        )

    def blank(self) -> StepSums:
        K, W = self.Z.shape[1], np.zeros(self.Z.shape, np.int32 if self.coarse else float)
        return StepSums(W, *zeros(self.Z.shape if self.robust else 0, K, K, K, MEMORY, MEMORY, 3, 3))


LARGEST_BLOCK = 1536
"""A softmax's exact curvature is one block of L m rows. Beyond this size, each output gets its own."""
STEP_SIZES = 0.5 ** np.arange(1, 9)
"""The shares of a Newton step that its line search tries, beside the whole."""


@dataclass(frozen=True)
class Linearised:
    loss: Array
    """At Z, for each problem. It is zero for a perfect fit."""
    constant: Array
    """What the loss's usual formula adds to that."""
    shortened: Array
    """The loss of all problems together, at each of `STEP_SIZES` of the way from `origin` to Z."""
    descent: Array
    validation: Array
    """The loss on each slice of validation rows."""
    sizes: Array
    """The sum of the rows' curvatures, and ||H||^2."""
    neurons: Array
    """The totals of each neuron's output and of its square, weighted by the curvature."""
    by_intercept: Array
    """With one problem, the derivative of the gradient by the first neuron's weights: L x m x (m or 1)."""
    grams: Array
    """If they are to be revealed, the triangles of the curvature's blocks."""


@dataclass(frozen=True)
class Linearise:
    """The site passes over its rows for its loss's quadratic expansion at Z, which the next rounds solve."""

    Z: Array
    origin: Array | None
    coupled: bool
    """Whether the outputs share a softmax."""
    reveal: Reveal
    joint: bool = True
    """Whether a softmax's curvature is to be one block, if that is small enough."""
    ties: bool = True
    """Whether it asks for `by_intercept`."""

    @property
    def blocks(self) -> tuple[int, int]:
        """The number and the size of the blocks of a `BlockGram`."""
        L, K, m = self.Z.shape
        return (1, L * m) if self.coupled and self.joint and K == 1 and L * m <= LARGEST_BLOCK else (m, L)

    def blank(self) -> Linearised:
        (L, K, m), (blocks, size) = self.Z.shape, self.blocks
        by_intercept = (L if self.ties and K == 1 else 0, m, m if self.coupled else 1)
        grams = (blocks, 0 if self.reveal == "nothing" else packed_size(size))
        return Linearised(*zeros(K, 1, len(STEP_SIZES), self.Z.shape, SLICES, 2, (2, L), by_intercept, grams))


S = TypeVar("S", covariant=True)


class SumRequest(Protocol[S]):
    """It is answered by a dataclass of arrays that add up over the sites."""

    def blank(self) -> S:
        """The reply of a site without rows. It fixes the shape of every reply."""


class Total(Protocol):
    def __call__(self, request: SumRequest[S]) -> S:
        """The sum of the sites' replies."""
