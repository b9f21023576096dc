"""Prediction intervals, from the errors that a model made on unseen rows with a like prediction."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import require

ERROR_LEVELS = np.linspace(0.005, 0.995, 199)
BAND_ROWS, MOST_BANDS = 200, 10
"""With so many rows, the coverage of a 90% interval is known to two points."""
AT_BOUND = 600.0
"""A row whose target lies at an end of its natural range counts with this error, beyond all true ones."""


@dataclass(frozen=True)
class Band:
    """The rows around one prediction, on the scale of the encoded target."""

    centre: float
    quantiles: tuple[float, ...]
    """Of their errors over `error_scale`, at `ERROR_LEVELS`."""

    def __post_init__(self) -> None:
        require(len(self.quantiles) == len(ERROR_LEVELS), "The model's parts differ in shape.")

    def ends(self, level: float) -> Array:
        """Where one tail lies at a bound, as costs of zero do, all the misses go to the other."""
        middle, lowest, highest = np.interp(
            [[(1 - level) / 2, (1 + level) / 2], [0, level], [1 - level, 1]], ERROR_LEVELS, self.quantiles
        )
        floor, ceiling = middle * [-1, 1] >= AT_BOUND
        low, high = middle if floor == ceiling else lowest if floor else highest
        # Even if nearly all rows lie at a bound, the interval reaches the prediction.
        return np.array([low * (low < AT_BOUND), high * (high > -AT_BOUND)])


Errors = tuple[tuple[Band, ...], ...]
"""For each target, its bands in rising order."""


def bands_for(rows: float) -> tuple[int, Array]:
    """How many, and the levels at which to take their quantiles. Few rows widen those."""
    count = int(np.clip(rows // BAND_ROWS, 1, MOST_BANDS))
    return count, np.clip(0.5 + (ERROR_LEVELS - 0.5) * (1 + 2 * count / rows), 0, 1)


def error_ends(errors: Errors, expected: Array, level: float) -> Array:
    """The lowest and the highest error to allow for: 2 x rows x targets."""
    most = ERROR_LEVELS[-1] - ERROR_LEVELS[0]
    require(0 < level <= most, f"--interval is a share above 0 and at most {most:g}, like 0.9.")
    ends = np.empty((2, *expected.shape))
    for target, bands in enumerate(errors):
        centres, table = [band.centre for band in bands], np.array([band.ends(level) for band in bands])
        for side, own in enumerate(table.T):
            ends[side, :, target] = np.interp(expected[:, target], centres, own)
    return ends


def mean_square(bands: tuple[Band, ...]) -> float:
    return float(np.mean(np.square([band.quantiles for band in bands])))
