"""Choosing P and sigma, and adapting them as the rounds go.

    P = gain * s * sigma * shape + (ridge + margin) * I,    or gain * ridge * I without a shape
    ridge = the penalty's stiffness + EXTRA_RIDGE * lambda2
    s = SHAPE_WEIGHT * sqrt(ridge / (ridge + margin))

A stiff P makes the sites agree but slows Z down, and a soft one does the opposite. So, as in OSQP, the gain
follows the ratio of the sites' disagreement to the movement of Z. Sigma follows the same ratio for the split
of a robust loss. The constants are the middles of the ranges that did best over real data sets.
"""

import numpy as np

from fedelm.arrays import Array
from fedelm.optim.penalty import Penalty
from fedelm.optim.rounds import Marginals, Setting

SHAPE_WEIGHT = 0.4
EXTRA_RIDGE = 3.0
MARGIN, LARGEST_MARGIN = 0.4, 75.0
"""The shape misses directions that real rows have, such as those of heavy tails. So P gets a further ridge:
this share of the shape's typical curvature, but at most this multiple of the penalty's."""
TRUSTED_WEIGHT, TRUSTED_RIDGE = 0.9, 3.0
"""A grown layer's shape is close to the truth, and needs no margin. Its ridge stays near lambda2, which is
all the curvature that a neuron has along its own weight once it survives."""
THRESHOLD = 0.3
"""A robust loss's threshold C / sigma starts at this share of a typical target."""
BALANCE = np.array([0.6, 1.4])
"""The ratios of the squared lengths, for P and for sigma, at which the rounds converge fastest."""
DAMPING = 0.7
"""The ratios are noisy, so a gain moves by this power of them."""
WORTH_A_CHANGE = 4.0
"""A change costs a factorisation and the acceleration's history, so smaller factors are left alone."""
LARGEST_CHANGE = 10.0
FIRST_REVIEW = 8
PATIENCE = 1.5
"""Each change stretches the wait for the next review, so that the setting comes to rest."""
GAINS = 1e-4, 1e4
SHAPE_GAINS = 0.1, 1.0
"""A sparse Z moves little, which reads as a call for a stiffer P, and a stiff ridge as one for a softer
shape. Beyond these limits neither helps."""


class Steering:
    def __init__(
        self, marginals: Marginals, shape: Array | None, *, sites: int, robust: bool, trusted: bool
    ) -> None:
        self._sites, self._robust, self._trusted = sites, robust, trusted
        self._level = 0.0 if shape is None else _typical_eigenvalue(shape)
        logs, count = marginals.sizes
        self._sigma_per_C = 1 / (THRESHOLD * float(np.exp(logs / max(count, 1)))) if robust else 1.0
        # A lone site with squared loss has no disagreement to balance: the stiffness alone does best.
        self._adapts = np.array([robust or sites > 1, robust])
        self._gains = np.ones(2)  # Of P and of sigma.
        self._limits = np.transpose([SHAPE_GAINS if self._level else GAINS, GAINS])
        self._stiffness = 0.0
        self.curvature = 1.0
        """The mean curvature of the loss, by which the shape is scaled."""

    def begin(self, C: float, penalty: Penalty, Z: Array, rho: float | None) -> Setting:
        """The setting for a new problem. Gains carry over, but those of a robust loss would run away."""
        if self._robust:
            self._gains = np.ones(2)
        self._C, self._penalty, self._rho = C, penalty, rho
        self._wait, self._ratios = float(FIRST_REVIEW), list[Array]()
        self._follow(penalty.stiffness(Z) or penalty.lambda1 + penalty.lambda2)
        return self._setting()

    def next(self, Z: Array, disagreement: Array, movement: Array) -> Setting:
        """The setting for the next round. The two pairs of squared lengths are for P and for sigma."""
        tiny = np.finfo(float).tiny
        self._ratios.append(np.log(disagreement + tiny) - np.log(BALANCE * movement + tiny))
        if len(self._ratios) >= self._wait:
            # The first rounds after a change still show its jolt.
            change = np.median(self._ratios[2:], axis=0).clip(-np.log(LARGEST_CHANGE), np.log(LARGEST_CHANGE))
            change *= self._adapts & (np.abs(change) > np.log(WORTH_A_CHANGE))
            self._gains = (self._gains * np.exp(DAMPING * change)).clip(*self._limits)
            if self._follow(self._penalty.stiffness(Z)) or change.any():
                self._wait *= PATIENCE
            self._ratios = []
        return self._setting()

    def _follow(self, stiffness: float | None) -> bool:
        if stiffness and not stiffness / WORTH_A_CHANGE < self._stiffness < stiffness * WORTH_A_CHANGE:
            self._stiffness = stiffness
            return True
        return False

    def _setting(self) -> Setting:
        if self._rho:
            return Setting(self._C, self._rho if self._robust else self._C, 0.0, self._sites * self._rho)
        gain, sigma_gain = self._gains.tolist()
        sigma = self._C * self._sigma_per_C * sigma_gain
        ridge = self._stiffness + EXTRA_RIDGE * self._penalty.lambda2
        if self._trusted and self._sites == 1 and not self._robust:
            return Setting(self._C, sigma, 0.0, self._stiffness)
        if not self._level:
            return Setting(self._C, sigma, 0.0, gain * ridge)
        if self._trusted:
            return Setting(
                self._C,
                sigma,
                gain * TRUSTED_WEIGHT * sigma * self.curvature,
                TRUSTED_RIDGE * self._penalty.lambda2**0.75 * self._stiffness**0.25,
            )
        margin = min(MARGIN * sigma * self.curvature * self._level, LARGEST_MARGIN * self._stiffness)
        s = SHAPE_WEIGHT * (ridge / (ridge + margin)) ** 0.5
        return Setting(self._C, sigma, gain * s * sigma * self.curvature, ridge + margin)


def _typical_eigenvalue(shape: Array) -> float:
    """The geometric mean. The arithmetic one would speak of the few largest alone."""
    floor = 1e-10 * shape.diagonal().mean() + np.finfo(float).tiny
    return float(np.exp(np.linalg.slogdet(shape + floor * np.eye(len(shape))).logabsdet / len(shape)))
