"""Neurons that read as rules: each is a product of a few ramps, such as `age > 60 and ward = east`.

    ramp(x) = clip((x - start) / (end - start), 0, 1)

A ramp falls if its end lies below its start. A narrow one is a step, and one that spans a whole column is
that column itself, with its outliers clipped.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedelm.arrays import Array, Indices, Mask
from fedelm.errors import require

MAX_CONDITIONS = 4
NO_INPUT = -1
SHARP = 1e-7
"""The width of a ramp that stands for a tree's split."""


@dataclass(frozen=True)
class Rules:
    conditions: Array
    """Rules x `MAX_CONDITIONS` x (input, start, end). Unused places come last, and have `NO_INPUT`."""
    gains: Array
    """What each product is multiplied by. A higher gain makes a rule's weight cheaper."""

    def __post_init__(self) -> None:
        conditions = self.conditions
        sound = conditions.shape == (len(self.gains), MAX_CONDITIONS, 3) and self.gains.ndim == 1
        require(sound and np.all(conditions[:, :, 1] != conditions[:, :, 2]), "A rule is malformed.")

    @classmethod
    def of_ramps(cls, ramps: Array, gains: float | Array = 1.0) -> "Rules":
        conditions = np.tile([NO_INPUT, 0.0, 1.0], (len(ramps), MAX_CONDITIONS, 1))
        conditions[:, 0] = np.reshape(ramps, (-1, 3))
        return cls(conditions, gains * np.ones(len(ramps)))

    def __len__(self) -> int:
        return len(self.gains)

    def __getitem__(self, which: Mask | Indices) -> "Rules":
        return Rules(self.conditions[which], self.gains[which])

    def __add__(self, other: "Rules") -> "Rules":
        return Rules(np.concatenate([self.conditions, other.conditions]), np.append(self.gains, other.gains))

    @property
    def depths(self) -> Indices:
        return np.asarray(np.sum(self.conditions[:, :, 0] != NO_INPUT, axis=1))

    def fits(self, inputs: int) -> bool:
        return bool(np.isin(self.conditions[:, :, 0], np.arange(NO_INPUT, inputs)).all())

    def __call__(self, X: NDArray[np.floating[Any]]) -> Array:
        """Rows x rules, in the precision of X."""
        # One rule a row, so that each step below moves whole stretches of memory.
        products: Array = np.ones((len(self), len(X)), X.dtype)
        for rules, inputs, starts, slopes in self._ramps:
            rising = X.T[inputs]
            rising -= starts.astype(X.dtype, copy=False)
            rising *= slopes.astype(X.dtype, copy=False)
            products[rules] *= rising.clip(0, 1, out=rising)
        products *= self.gains[:, None].astype(X.dtype, copy=False)
        return products.T

    @cached_property
    def _ramps(self) -> list[tuple[Mask | slice, Indices, Array, Array]]:
        """The first conditions, then the second ones, and so on, each with the rules that have one."""
        found: list[tuple[Mask | slice, Indices, Array, Array]] = []
        for conditions in self.conditions.swapaxes(0, 1):
            if (used := conditions[:, 0] != NO_INPUT).any():
                inputs, starts, ends = conditions[used].T[:, :, None]
                rules = slice(None) if used.all() else used
                found.append((rules, inputs[:, 0].astype(np.intp), starts, 1 / (ends - starts)))
        return found
