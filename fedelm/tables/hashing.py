"""The hash that places a row in the holdout or a fold. It is the same on every platform, for ever."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from fedelm.arrays import Array

Tokens: TypeAlias = np.ndarray[Any, np.dtype[np.uint64]]

ABSENT = np.uint64(0x7FF8000000000000)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SLAB_CELLS = 32_768
"""Cells mixed at once: few enough to stay in the processor's cache."""


def mix(tokens: Tokens) -> Tokens:
    """SplitMix64's finaliser, in place."""
    tokens ^= tokens >> np.uint64(30)
    tokens *= np.uint64(0xBF58476D1CE4E5B9)
    tokens ^= tokens >> np.uint64(27)
    tokens *= np.uint64(0x94D049BB133111EB)
    tokens ^= tokens >> np.uint64(31)
    return tokens


def number_tokens(numbers: Array) -> Tokens:
    """The bits of each number, with one zero and one NaN."""
    tokens = (numbers + 0.0).view(np.uint64)
    tokens[np.isnan(numbers)] = ABSENT
    return tokens


def text_tokens(texts: pa.Array) -> Tokens:
    """For each text, the sum over its UTF-8 bytes of mix(golden * (256 * position + byte + 1))."""
    _, offsets, data = texts.buffers()
    edges = np.frombuffer(offsets, np.int32)[texts.offset :][: len(texts) + 1].astype(np.int64)
    letters = np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]
    edges -= edges[0]
    positions = np.arange(len(letters)) - np.repeat(edges[:-1], np.diff(edges))
    sums = np.zeros(len(letters) + 1, np.uint64)
    np.cumsum(mix((256 * positions + letters + 1).astype(np.uint64) * _GOLDEN), out=sums[1:])
    return np.diff(sums[edges])


def draw(columns: Sequence[Tokens]) -> Array:
    """For each row, mix(sum over columns j of mix(token + golden * (j + 1))), scaled to [0, 1)."""
    total = np.zeros(len(columns[0]), np.uint64)
    salts = np.arange(1, len(columns) + 1, dtype=np.uint64)[:, None] * _GOLDEN
    step = max(_SLAB_CELLS // len(total), 1)
    for start in range(0, len(columns), step):
        total += mix(np.array(columns[start : start + step]) + salts[start : start + step]).sum(axis=0)
    return (mix(total) >> np.uint64(11)) * 2.0**-53


def checksum(draws: Array, targets: Array) -> int:
    """The sum of a 16-bit hash of each row's draw and targets. It does not depend on the rows' order."""
    return int(np.floor(2**16 * draw([number_tokens(column) for column in (draws, *targets.T)])).sum())
