"""How fedelm uses the cores.

BLAS runs on one thread, and parallel work goes to Python threads in an order that is fixed. That is faster
for the pass over the rows, and it makes results the same on any number of cores and on every engine.
"""

import ctypes
import os
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

A = TypeVar("A")
B = TypeVar("B")

_M_ARENA_MAX = -8
"""From glibc's malloc.h."""


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(work: Callable[[A], B], items: Iterable[A], threads: int) -> Iterator[B]:
    """Map on some threads, taking only as many items ahead as keeps them busy."""
    if threads == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def share_one_heap() -> None:
    """For a process that runs for months.

    glibc gives threads heaps of their own, and each heap stays as large as it has ever been. Matrices made on
    one thread after another would so raise the process's size with each update, although none is kept.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)


class _BlasLimit:
    """The limit is one for the whole process, so it is lifted only when its last user leaves."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_controller().limit(limits=1, user_api="blas"))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._limit.close()


single_threaded_blas = _BlasLimit()


@cache
def _controller() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController

    # SciPy brings a BLAS of its own, and the controller sees only those loaded.
    import_module("scipy.linalg")
    return ThreadpoolController()
