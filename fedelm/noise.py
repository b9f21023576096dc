"""Noise that only the sites know, for totals that steer the search and need not be exact.

About `SEEDS` rows, chosen by their hashes, each add a draw that their hash seeds. So a total gets the same
noise however the rows are dealt, and a repeated run gets it again, which leaves nothing to average.
"""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, Whole

SEEDS = 24
MIX, HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
CELL_SUMS, LEAF_SUMS, LEVEL_SUMS, CLASS_SUMS, COVARIANCE = range(5)
"""Each kind of total begins its label with one of these."""
_FINE = 2**26


def hashed(*columns: Whole) -> Whole:
    keys = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        keys = (keys ^ (np.nan_to_num(column, nan=np.pi) + 0.0).view(np.uint64)) * MIX
        keys ^= keys >> HALF
    return keys * MIX


@dataclass(frozen=True)
class Noise:
    """What the coordinator says of it."""

    rows: int
    """The training rows of all sites."""
    salt: int
    """It changes with the rows, or the noise would cancel between two runs and leave the new ones."""

    def seeds(self, keys: Whole) -> Whole:
        """Those among the hashes of some rows."""
        return np.asarray(keys[keys / 2.0**64 * self.rows < SEEDS])


@dataclass(frozen=True)
class Blur:
    noise: Noise
    sizes: Array
    """The deviation of the noise in each entry of a total, or in each of its columns."""


@dataclass(frozen=True)
class Source:
    """One site's part of it. A `label` tells the totals of one run apart."""

    noise: Noise
    seeds: Whole

    def whole(self, label: tuple[int, ...], shape: tuple[int, ...], size: Array | float) -> Whole:
        """Whole numbers with a deviation of about `size`. No remainder of a total shows through them."""
        reach = np.asarray(size * np.sqrt(3 / np.clip(self.noise.rows, 1, SEEDS)), np.int64)
        total, count = np.zeros(shape, np.int64), int(np.prod(shape))
        for seed in self.seeds[: 4 * SEEDS].tolist():
            bits = np.random.SFC64([seed, self.noise.salt % 2**64, *label]).random_raw(count // 2 + 1)
            total += bits.view(np.int32)[:count].reshape(shape) * reach >> 31
        return total

    def add(self, label: tuple[int, ...], total: Array, sizes: Array) -> None:
        total += self.whole(label, total.shape, _FINE) / _FINE * sizes
