"""Type-II Anderson acceleration of a fixed-point iteration x <- F(x).

The next point is the mix of recent F(x_i) whose residuals F(x_i) - x_i cancel best. Choosing the mix needs
only the residuals' inner products, which are sums. So the two halves are separate: each holder of a part of
x keeps a `History`, and one `Mixer` steers them all.
"""

import numpy as np

from fedelm.arrays import Array

MEMORY = 20
DAMPING = 1e-10
"""A ridge on the small system, relative to its diagonal: late residuals are nearly collinear."""
GROWTH, DECAY = 4.0, 0.8
"""A squared residual may grow by the first factor, within an allowance that shrinks by the second at every
step. Allowing no growth discards useful history, and a fixed allowance lets the iteration cycle."""
_TINY = 1e-100


class History:
    """The recent images F(x) and residuals of one part of x, each in a numbered slot."""

    def __init__(self, size: int) -> None:
        self._images = np.zeros((MEMORY, size))
        self._residuals = np.zeros((MEMORY, size))

    def mixed(self, mix: Array) -> Array:
        return mix @ self._images

    def store(self, slot: int, image: Array) -> None:
        self._images[slot] = image.ravel()

    def overlaps(self, slot: int, residual: Array, in_metric: Array) -> Array:
        """Store a residual r, and return <r_i, M r> for every slot i. `in_metric` is M r."""
        self._residuals[slot] = residual.ravel()
        return self._residuals @ in_metric.ravel()


class Mixer:
    """Chooses the slot to write next, and the mix that gives the next point."""

    def __init__(self, *, enabled: bool = True) -> None:
        self._enabled = enabled
        self._overlaps = np.zeros((MEMORY, MEMORY))
        self._accepted: list[int] = []
        self._allowed = np.inf

    @property
    def slot(self) -> int:
        """A free slot or, when all are taken, the oldest."""
        free = set(range(MEMORY)).difference(self._accepted)
        return min(free) if free else self._accepted[0]

    def advance(self, overlaps: Array) -> Array:
        """Take the overlaps of the residual just stored in `slot`, and return the next mix."""
        slot, past = self.slot, self._accepted
        last = self._overlaps[past[-1], past[-1]] if past else overlaps[slot]
        self._allowed = min(max(DECAY * self._allowed, last), GROWTH * last)
        if len(past) > 1 and overlaps[slot] > self._allowed:
            # The accelerated point was worse: take the plain step from the last accepted one.
            self._accepted = past[-1:]
        else:
            self._overlaps[slot, :] = self._overlaps[:, slot] = overlaps
            self._accepted = [old for old in past if old != slot and self._enabled] + [slot]
        # Minimise the mixed residual's length, subject to sum(mix) = 1.
        recent = self._overlaps[np.ix_(self._accepted, self._accepted)]
        weights = solve_damped(recent / max(recent.max(), _TINY), np.ones(len(recent)))
        mix = np.zeros(MEMORY)
        mix[self._accepted] = weights / weights.sum()
        return mix


def solve_damped(overlaps: Array, target: Array) -> Array:
    """Solve with a matrix of inner products, whose vectors may differ greatly in length or be zero."""
    lengths = np.sqrt(np.maximum(overlaps.diagonal(), _TINY))
    cosines = overlaps / lengths / lengths[:, None]
    np.fill_diagonal(cosines, 1 + DAMPING)
    solution: Array = np.linalg.solve(cosines, target / lengths) / lengths
    return solution
