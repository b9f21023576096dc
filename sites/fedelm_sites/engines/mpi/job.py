"""Bytes between the ranks. Blocking MPI calls spin, so all of these poll with short sleeps."""

import atexit
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property, partial

import msgspec
import numpy as np
from mpi4py import MPI

from fedelm.events import Notice
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.site_log import Logged

WORLD = MPI.COMM_WORLD
SHORTEST_SLEEP, LONGEST_SLEEP = 50e-6, 5e-3
SLEEP_SHARE = 0.05
"""An open-ended wait sleeps for this share of its length so far, so that it ends only that much late."""
PART_BYTES = 2**20

Meanwhile = Callable[[], object]


class Order(IntEnum):
    OPEN = 0
    ASK = 1
    STOP = 2


class Tag(IntEnum):
    PULSE = 0
    PART = 1


@dataclass(frozen=True)
class Introduction:
    host: str
    site: str | None = None
    """The name of a rank that runs `serve-site`. The other ranks are given a file."""
    failure: str | None = None


@dataclass(frozen=True)
class Opening:
    """One for each rank after the first."""

    neighbours: int
    """How many sites share the rank's host."""
    config: SiteConfig | None
    """For a rank that is given its file."""


@dataclass(frozen=True)
class Answer:
    reply: bytes
    notices: list[Notice]
    logged: list[Logged]
    """Like `notices`, only from the user's own files. A served site shows both itself."""


class Lead:
    """Rank 0's state. When its process ends, so does the job."""

    def __init__(self) -> None:
        self.abort_status = 0
        """Set while the other ranks are not waiting for an order, and so cannot be told to stop."""
        atexit.register(self._stop)

    @cached_property
    def introductions(self) -> list[Introduction]:
        self.abort_status = 1
        parts = dict(receive(pulses, lambda _: None) for _ in range(1, WORLD.size))
        self.abort_status = 0
        return [msgspec.msgpack.decode(parts[rank], type=Introduction) for rank in sorted(parts)]

    def _stop(self) -> None:
        if self.abort_status:
            abort(self.abort_status)
        _ = self.introductions
        broadcast(Order.STOP, b"", pulses)
        wait(WORLD.Ibarrier(), pulses)


def abort(status: int) -> None:
    """End every rank. The launcher drops what it has not passed on, so the last message gets a second."""
    sys.stdout.flush()
    time.sleep(1)
    WORLD.Abort(status)


def wait(request: MPI.Request, meanwhile: Meanwhile, longest: float = LONGEST_SLEEP) -> None:
    until(request.Test, meanwhile, longest)


def until(done: Callable[[], bool], meanwhile: Meanwhile, longest: float = LONGEST_SLEEP) -> None:
    began = time.monotonic()
    while not done():
        meanwhile()
        time.sleep(min(max(SHORTEST_SLEEP, SLEEP_SHARE * (time.monotonic() - began)), longest))


def broadcast(order: Order, data: bytes, meanwhile: Meanwhile) -> tuple[Order, bytes]:
    """Rank 0's order and data, on every rank."""
    header = np.array([order, len(data)], np.int64)
    wait(WORLD.Ibcast(header), meanwhile)
    buffer = bytearray(int(header[1])) if WORLD.rank else bytearray(data)
    # Data moves only while it is polled.
    wait(WORLD.Ibcast([buffer, MPI.BYTE]), meanwhile, SHORTEST_SLEEP)
    return Order(header[0]), bytes(buffer)


def send(data: bytes, meanwhile: Meanwhile) -> None:
    """To rank 0, in parts of which only the last is short.

    A gather would have rank 0 hold every reply at once, and Open MPI limits its whole to 2 GiB.
    """
    view = memoryview(data)
    for start in range(0, len(data) + 1, PART_BYTES):
        wait(WORLD.Isend([view[start : start + PART_BYTES], MPI.BYTE], 0, Tag.PART), meanwhile)


def receive(meanwhile: Meanwhile, heard: Callable[[int], object]) -> tuple[int, bytearray]:
    """The first rank to `send`, and its data. Its pulses queue behind its parts, so each part is `heard`."""
    rank, data, status = MPI.ANY_SOURCE, bytearray(), MPI.Status()
    while True:
        until(partial(WORLD.Iprobe, rank, Tag.PART, status), meanwhile)
        rank, part = status.source, bytearray(status.count)
        wait(WORLD.Irecv([part, MPI.BYTE], rank, Tag.PART), meanwhile, SHORTEST_SLEEP)
        heard(rank)
        data += part
        if len(part) < PART_BYTES:
            return rank, data


def pulses() -> dict[int, int]:
    """The rows read by each rank that has sent a pulse since the last call."""
    heard, status, rows = {}, MPI.Status(), np.zeros(1, np.int64)
    while WORLD.Iprobe(tag=Tag.PULSE, status=status):
        WORLD.Recv(rows, status.source, Tag.PULSE)
        heard[status.source] = int(rows[0])
    return heard


@cache
def lead() -> Lead:
    return Lead()
