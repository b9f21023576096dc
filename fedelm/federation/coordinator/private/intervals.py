"""How far the noise may have moved a figure, found by adding such noise again. That costs no privacy."""

from collections.abc import Iterator

import numpy as np

from fedelm.arrays import Array
from fedelm.federation.coordinator.private.spending import Measured
from fedelm.model.pooling import NORMAL_95
from fedelm.model.private import Interval

DRAWS = 400


def redrawn(*parts: Measured) -> Iterator[Array]:
    """For each part, its values as they came and then `DRAWS` times with more noise, along a first axis."""
    random = np.random.default_rng(0)
    for part in parts:
        noise = random.normal(0, part.noise, (1 + DRAWS, *part.values.shape))
        noise[0] = 0
        yield part.values + noise


def ratio(part: Array, whole: Array) -> Array:
    """NaN where the noise has left nothing to divide by."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def estimate(draws: Array, low: float, high: float) -> tuple[float, Interval] | None:
    """A figure and its 95% interval, within the range that it can take. None if the noise drowns it."""
    if np.isnan(draws).any():
        return None
    reach = NORMAL_95 * np.sqrt(np.mean((draws[1:] - draws[0]) ** 2))
    value = float(np.clip(draws[0], low, high))
    # A value that the noise has put out of range keeps the interval's width.
    return value, (float(max(value - reach, low)), float(min(value + reach, high)))
