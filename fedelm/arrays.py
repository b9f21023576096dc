"""The array types that the library passes around, and two helpers."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Indices: TypeAlias = np.ndarray[Any, np.dtype[np.intp]]
Mask: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
Whole: TypeAlias = np.ndarray[Any, np.dtype[Any]]
"""Whole numbers, in whichever width they need."""


def zeros(*shapes: int | tuple[int, ...]) -> list[Array]:
    return [np.zeros(shape) for shape in shapes]


def ratio(numerator: Array, denominator: Array) -> Array:
    """Zero where the denominator is."""
    quotient: Array = np.divide(
        numerator, denominator, out=np.zeros(np.shape(numerator)), where=denominator != 0
    )
    return quotient
