"""Hashes that place a row in a fold, or recognise it. They are the same on every platform, for ever."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Array
from fedelm.tables.cells.conversions import floats

Tokens: TypeAlias = np.ndarray[Any, np.dtype[np.uint64]]

RUN = 16
"""So many rows in the same order, half of them distinct, do not recur by chance even in a table of levels."""
ABSENT = np.uint64(0x7FF8000000000000)
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_SLAB_CELLS = 32_768
"""Cells mixed at once: few enough to stay in the processor's cache."""
_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_EMPTY = pa.array(["", "NA", "NaN", "nan"])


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
    shifts = np.arange(1, len(columns) + 1, dtype=np.uint64)[:, None] * _GOLDEN
    step = max(_SLAB_CELLS // len(total), 1)
    for start in range(0, len(columns), step):
        total += mix(np.array(columns[start : start + step]) + shifts[start : start + step]).sum(axis=0)
    return (mix(total) >> np.uint64(11)) * 2.0**-53


def checksum(draws: Array, targets: Array) -> int:
    """The sum of a 16-bit hash of each row's draw and targets. It does not depend on the rows' order."""
    return int(np.floor(2**16 * draw([number_tokens(column) for column in (draws, *targets.T)])).sum())


def row_hashes(batch: pa.RecordBatch) -> Tokens:
    """A number hashes alike as text and as a number. Zeros add nothing, as a sparse file omits them."""
    total = np.zeros(len(batch), np.uint64)
    for salt, column in zip(salts(batch.num_columns), batch.columns, strict=True):
        tokens = _cell_tokens(column)
        total += mix(tokens + salt) * (tokens != 0)
    return mix(total)


def _cell_tokens(cells: pa.Array) -> Tokens:
    if pa.types.is_float64(cells.type):
        return number_tokens(floats(cells))
    try:
        texts = pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Lists and bytes, which no model uses.
        return np.zeros(len(cells), np.uint64)
    encoded = texts.dictionary_encode()
    words = encoded.dictionary
    numbers = floats(pc.if_else(pc.match_substring_regex(words, _NUMBER), words, None))
    # A long identifier has more digits than a double keeps.
    tokens = np.where(np.abs(numbers) < 2**53, number_tokens(numbers), text_tokens(words))
    tokens[pc.is_in(words, _EMPTY).to_numpy(zero_copy_only=False)] = ABSENT
    return np.asarray(tokens[encoded.indices.to_numpy()])


def salts(count: int) -> Tokens:
    return mix(np.arange(1, count + 1, dtype=np.uint64))
