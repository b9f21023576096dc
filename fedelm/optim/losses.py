"""The robust losses. Each is a sum over rows of a norm of the row's residual, times the row's weight.

Residuals are rows x problems x outputs, and weights are rows x problems x 1.
"""

from dataclasses import dataclass

from fedelm.arrays import Array
from fedelm.optim import mixed_norm


@dataclass(frozen=True)
class RobustLoss:
    r: int

    def by_row(self, E: Array) -> Array:
        return mixed_norm.row_norms(E, self.r)

    def prox(self, e: Array, thresholds: Array) -> Array:
        return mixed_norm.prox(e, thresholds, self.r, 1)


ROBUST_LOSSES = {"l21": RobustLoss(2), "l1": RobustLoss(1)}
