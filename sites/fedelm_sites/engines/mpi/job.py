"""Bytes between the ranks. Blocking MPI calls spin, so all of these poll with short sleeps."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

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

PULSE_TAG, PART_TAG = 0, 1

Meanwhile = Callable[[], object]


class Introduction(msgspec.Struct):
    host: str
    site: str | None
    """The name of a rank that runs `serve-site`. The other ranks are given a file."""
    failure: str | None


class Opening(msgspec.Struct):
    neighbours: int
    """How many sites share the rank's host."""
    config: SiteConfig | None
    """For a rank that is given its file."""


Order = list[Opening] | bytes | None
"""An opening for each rank after the first, a request for the sites, or None at the end."""


class Answer(msgspec.Struct):
    reply: bytes
    notices: list[Notice]
    logged: list[Logged]
    """Like `notices`, only from the user's own files. A served site shows both itself."""


encode = msgspec.msgpack.Encoder(enc_hook=os.fsencode).encode
_decode_order = msgspec.msgpack.Decoder(Order, dec_hook=lambda _, path: Path(os.fsdecode(path))).decode


def abort(status: int) -> None:
    """End every rank. The launcher drops what it has not passed on, so the last message gets a second."""
    sys.stdout.flush()
    time.sleep(1)
    WORLD.Abort(status)


def until(
    done: Callable[[], bool], meanwhile: Meanwhile = lambda: None, longest: float = LONGEST_SLEEP
) -> None:
    began = time.monotonic()
    while not done():
        meanwhile()
        time.sleep(min(max(SHORTEST_SLEEP, SLEEP_SHARE * (time.monotonic() - began)), longest))


def broadcast(order: Order, meanwhile: Meanwhile) -> Order:
    """Rank 0's order, on every rank."""
    data = encode(order)
    size = np.array([len(data)], np.int64)
    until(WORLD.Ibcast(size).Test, meanwhile)
    buffer = bytearray(int(size[0]) if WORLD.rank else data)
    # Data moves only while it is polled.
    until(WORLD.Ibcast([buffer, MPI.BYTE]).Test, meanwhile, SHORTEST_SLEEP)
    return _decode_order(buffer) if WORLD.rank else order


def send(data: bytes, meanwhile: Meanwhile) -> None:
    """To rank 0, in parts of which only the last is short.

    A gather would have rank 0 hold every reply at once, and Open MPI limits its whole to 2 GiB.
    """
    view = memoryview(data)
    for start in range(0, len(data) + 1, PART_BYTES):
        until(WORLD.Isend([view[start : start + PART_BYTES], MPI.BYTE], 0, PART_TAG).Test, meanwhile)


def receive(meanwhile: Meanwhile, heard: Callable[[int], object]) -> tuple[int, bytearray]:
    """The first rank to `send`, and its data. Its pulses queue behind its parts, so each part is `heard`."""
    rank, data, status = MPI.ANY_SOURCE, bytearray(), MPI.Status()
    while True:
        until(partial(WORLD.Iprobe, rank, PART_TAG, status), meanwhile)
        rank, part = status.source, bytearray(status.count)
        until(WORLD.Irecv([part, MPI.BYTE], rank, PART_TAG).Test, meanwhile, SHORTEST_SLEEP)
        heard(rank)
        data += part
        if len(part) < PART_BYTES:
            return rank, data


def pulses() -> dict[int, int]:
    """The rows read by each rank that has sent a pulse since the last call."""
    heard, status, rows = {}, MPI.Status(), np.zeros(1, np.int64)
    while WORLD.Iprobe(tag=PULSE_TAG, status=status):
        WORLD.Recv(rows, status.source, PULSE_TAG)
        heard[status.source] = int(rows[0])
    return heard
