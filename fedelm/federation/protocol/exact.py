"""Fixed-point integers, so that a sum over sites is exact and does not depend on their order.

A number is a two's complement integer in base 2^32: its digits lie along the first axis, lowest first.
Addition wraps around, which is what lets a uniform mask hide a reply and then cancel.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import RunError
from fedelm.options import MAX_SITES

Digits: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]

_BITS = 32
_SHIFTS = 2.0 ** (-_BITS * np.arange(17))[:, None]
_BLOCK = 2048
"""Numbers are encoded so many at a time, which stay in the processor's cache."""


@dataclass(frozen=True, eq=False)
class FixedPoint:
    digits: int
    fraction_bits: int

    @cached_property
    def limit(self) -> float:
        """The size that a site's number must stay below, so that no total can overflow."""
        return 2.0 ** (self.digits * _BITS - self.fraction_bits - 2) / MAX_SITES

    def encode(self, values: Array, name: str) -> Digits:
        values = np.ravel(values).astype(float, copy=False)
        if not np.abs(values).max(initial=0) < self.limit:
            problem = "is too large to sum exactly" if np.isfinite(values).all() else "is NaN or infinite"
            raise RunError(f"A number in {name} {problem}: look for extreme values or weights, or lower --C.")
        digits: Digits = np.empty((self.digits, values.size), np.int64)
        for start in range(0, values.size, _BLOCK):
            part = slice(start, start + _BLOCK)
            places = np.trunc(np.rint(values[part] * 2.0**self.fraction_bits) * _SHIFTS[: self.digits + 1])
            digits[:, part] = places[:-1] - places[1:] * 2.0**_BITS
        return digits

    def decode(self, digits: Digits) -> Array:
        digits = self.carried(digits)
        sign = 1 - 2 * (digits[-1] >> (_BITS - 1))
        size = np.zeros(digits.shape[1])
        units = 2.0 ** (_BITS * np.arange(self.digits) - self.fraction_bits)
        for part in self.carried(digits * sign) * units[:, None]:
            size += part
        signed: Array = size * sign
        return signed

    def size(self, count: int) -> int:
        """The bytes that this many numbers take."""
        return count * self.digits * _BITS // 8

    @staticmethod
    def carried(digits: Digits) -> Digits:
        """The same numbers with every digit in [0, 2^32)."""
        digits = digits.astype(np.int64)
        for lower, higher in pairwise(digits):
            higher += lower >> _BITS
        digits &= 2**_BITS - 1
        return digits

    @staticmethod
    def pack(carried: Digits) -> bytes:
        return carried.astype("<u4").tobytes()

    def unpack(self, data: bytes) -> np.ndarray[Any, np.dtype[np.uint32]]:
        """A view of the bytes. Add it to `Digits`, which have room for the carries."""
        return np.frombuffer(data, dtype="<u4").reshape(self.digits, -1)


class Wrapping(FixedPoint):
    """Whole numbers of 32 bits. Whoever asks for them picks units in which their total fits."""

    limit = 2.0**31

    def encode(self, values: Array, name: str) -> Digits:
        return values.astype(np.int64)[None]

    def decode(self, digits: Digits) -> Array:
        return np.asarray(digits[0].astype(np.int32))


WHOLE = Wrapping(digits=1, fraction_bits=0)
NARROW = FixedPoint(digits=4, fraction_bits=72)
"""For large arrays on the standardised scale: steps of 2e-22, up to 1.8e13."""
WIDE = FixedPoint(digits=16, fraction_bits=256)
"""For raw column statistics and single numbers: steps of 9e-78, up to 2.8e73."""
