"""Rank 0."""

import os
import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec

from fedelm.errors import require
from fedelm.events import Observer
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines.mpi import job
from fedelm_sites.engines.reporter import Reporter
from fedelm_sites.engines.silence import Silence, gone_silent
from fedelm_sites.hosting.config import SiteConfig


class MpiConnection:
    def __init__(self, sites: list[str], observer: Observer) -> None:
        self.sites, self._observer, self._reporter = sites, observer, Reporter(observer)
        self._silences = [Silence() for _ in sites]
        self._rows_read = [0] * len(sites)

    def exchange(self, request: bytes) -> list[bytes]:
        return [reply for _, reply in sorted(self.arrivals(request))]

    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        return self.order(job.Order.ASK, request)

    def rejoin(self, seconds: float) -> bool:
        """A job cannot take in a new process."""
        return False

    def order(self, order: job.Order, data: bytes) -> Iterator[tuple[int, bytes]]:
        """Each site's index and reply, as it arrives."""
        job.lead().abort_status = 1
        job.broadcast(order, data, self._listen)
        for _ in self.sites:
            rank, message = job.receive(self._listen, lambda rank: self._silences[rank - 1].end())
            answer = msgspec.msgpack.decode(message, type=job.Answer)
            for event in (*answer.notices, *answer.logged):
                self._observer(event)
            yield rank - 1, answer.reply
        job.lead().abort_status = 0

    def _listen(self) -> None:
        for rank, rows in job.pulses().items():
            self._rows_read[rank - 1] = rows
            self._silences[rank - 1].end()
        self._reporter.rows_read(sum(self._rows_read))
        if silent := [name for name, s in zip(self.sites, self._silences, strict=True) if s.too_long()]:
            raise gone_silent(silent)


@contextmanager
def connect(
    configs: Sequence[SiteConfig], deployment: Deployment, observer: Observer
) -> Iterator[MpiConnection]:
    ranks = job.lead().introductions
    _check(ranks, len(configs), deployment.sites)
    given, neighbours = iter(configs), Counter(rank.host for rank in ranks)
    openings = [job.Opening(neighbours[rank.host], None if rank.site else next(given)) for rank in ranks]
    names = [
        opening.config.name if opening.config else str(rank.site)
        for rank, opening in zip(ranks, openings, strict=True)
    ]
    for name in names:
        require(names.count(name) == 1, f"Two sites are called {name}: give each serve-site its own --name.")
    connection = MpiConnection(names, observer)
    try:
        list(connection.order(job.Order.OPEN, msgspec.msgpack.encode(openings, enc_hook=os.fsencode)))
        yield connection
    except KeyboardInterrupt:
        if job.lead().abort_status:
            job.lead().abort_status = 128 + signal.SIGINT
        raise


def _check(ranks: list[job.Introduction], files: int, expected: int | None) -> None:
    for number, rank in enumerate(ranks, 1):
        require(not rank.failure, f"The site on rank {number}: {rank.failure}")
    served = sum(bool(rank.site) for rank in ranks)
    require(
        files or served,
        "Give one data file for each site, or add `: -n 1 fedelm serve-site --engine mpi DATA` for each.",
    )
    require(
        len(ranks) - served == files,
        f"This command needs one rank to coordinate and one for each of its files, and has "
        f"{len(ranks) - served + 1}: start it with `mpirun -n {files + 1}`.",
    )
    require(
        expected in (None, len(ranks)), f"--sites is {expected}, and the job has {len(ranks)}: leave it out."
    )
