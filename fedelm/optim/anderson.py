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

    @property
    def slot(self) -> int:
        """A free slot or, when all are taken, the oldest."""
        free = set(range(MEMORY)).difference(self._accepted)
        return min(free) if free else self._accepted[0]

    def clear(self) -> None:
        """Forget the past, because F has changed."""
        self._accepted = []

    def advance(self, overlaps: Array) -> Array:
        """Take the overlaps of the residual just stored in `slot`, and return the next mix."""
        slot, past = self.slot, self._accepted
        if len(past) > 1 and overlaps[slot] > self._overlaps[past[-1], past[-1]]:
            # The accelerated point was worse: take the plain step from the last accepted one.
            self._accepted = past[-1:]
        else:
            self._overlaps[slot, :] = self._overlaps[:, slot] = overlaps
            self._accepted = [old for old in past if old != slot and self._enabled] + [slot]
        mix = np.zeros(MEMORY)
        mix[self._accepted] = _least_combination(self._overlaps[np.ix_(self._accepted, self._accepted)])
        return mix


def _least_combination(overlaps: Array) -> Array:
    """Minimise a' overlaps a, subject to sum(a) = 1."""
    lengths = np.sqrt(np.maximum(overlaps.diagonal(), np.finfo(float).tiny))
    cosines = overlaps / lengths / lengths[:, None]
    np.fill_diagonal(cosines, 1 + DAMPING)
    inverse_lengths = lengths.min() / lengths
    weights: Array = np.linalg.solve(cosines, inverse_lengths) * inverse_lengths
    return weights / float(weights.sum())
