"""Inner loops, compiled by Numba. Importing it takes longer than a small fit, so only a call does."""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def worth_compiling(rows: int) -> bool:
    """NumPy takes some rows through a forest in less time than Numba takes to load, and one in less still."""
    return rows > (2 if "numba" in sys.modules else 256)


def compiled(loop: Callable[P, R]) -> Callable[P, R]:
    """The machine code is kept on disk for later processes. It runs without the GIL, and checks no index."""

    @cache
    def machine_code() -> Callable[P, R]:
        from numba import njit

        try:
            return njit(loop, cache=True, nogil=True, error_model="numpy")  # type: ignore[no-any-return]
        except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
            return njit(loop, nogil=True, error_model="numpy")  # type: ignore[no-any-return]

    @wraps(loop)
    def call(*args: P.args, **keywords: P.kwargs) -> R:
        return machine_code()(*args, **keywords)

    return call
