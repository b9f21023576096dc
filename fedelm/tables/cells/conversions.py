"""From Arrow arrays to NumPy's, which have no nulls."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Array, Mask


def matches(texts: pa.Array, pattern: str) -> Mask:
    return mask(pc.match_substring_regex(texts, pattern))


def mask(flags: pa.Array) -> Mask:
    return np.asarray((flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False))


def floats(values: pa.Array) -> Array:
    """As float64, with NaN for null. The result may be a read-only view."""
    if values.type == pa.string():
        values = values.cast(pa.float64())
    return np.asarray(values.to_numpy(zero_copy_only=False), dtype=np.float64)
