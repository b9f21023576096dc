"""Rank 0."""

import atexit
import signal
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property

import msgspec

from fedelm.errors import require
from fedelm.events import Observer
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines.mpi import job
from fedelm_sites.engines.reporter import Reporter
from fedelm_sites.engines.roster import Roster
from fedelm_sites.engines.silence import Silence, gone_silent
from fedelm_sites.hosting.config import SiteConfig


class _Lead:
    """When its process ends, so does the job."""

    def __init__(self) -> None:
        self.abort_status = 0
        """Set while the other ranks are not waiting for an order, and so cannot be told to stop."""
        atexit.register(self._stop)

    @cached_property
    def introductions(self) -> list[job.Introduction]:
        self.abort_status = 1
        parts = dict(job.receive(job.pulses, lambda _: None) for _ in range(1, job.WORLD.size))
        self.abort_status = 0
        return [msgspec.msgpack.decode(parts[rank], type=job.Introduction) for rank in sorted(parts)]

    def _stop(self) -> None:
        if self.abort_status:
            job.abort(self.abort_status)
        _ = self.introductions
        job.broadcast(None, job.pulses)
        job.until(job.WORLD.Ibarrier().Test, job.pulses)


lead = cache(_Lead)


class MpiRoster(Roster):
    def __init__(self, sites: list[str], deployment: Deployment, observer: Observer) -> None:
        super().__init__(deployment, observer)
        self.sites, self._reporter = sites, Reporter(observer)
        self._silences, self._rows_read = [Silence() for _ in sites], [0] * len(sites)

    def alive(self) -> list[str]:
        return [
            name for name, silence in zip(self.sites, self._silences, strict=True) if not silence.too_long()
        ]

    def arrivals(self, request: job.Order) -> Iterator[tuple[int, bytes]]:
        lead().abort_status = 1
        job.broadcast(request, self._listen)
        for _ in self.sites:
            rank, message = job.receive(self._listen, lambda rank: self._silences[rank - 1].end())
            answer = msgspec.msgpack.decode(message, type=job.Answer)
            for event in (*answer.notices, *answer.logged):
                self._observer(event)
            yield rank - 1, answer.reply
        lead().abort_status = 0

    def _listen(self) -> None:
        for rank, rows in job.pulses().items():
            self._rows_read[rank - 1] = rows
            self._silences[rank - 1].end()
        self._reporter.rows_read(sum(self._rows_read))
        if silent := {*self.sites} - {*self.alive()}:
            raise gone_silent(sorted(silent))


@contextmanager
def connect(configs: Sequence[SiteConfig], deployment: Deployment, observer: Observer) -> Iterator[MpiRoster]:
    ranks = lead().introductions
    for number, rank in enumerate(ranks, 1):
        require(not rank.failure, f"The site on rank {number}: {rank.failure}")
    waiting = sum(not rank.site for rank in ranks)
    require(
        configs or waiting < len(ranks),
        "Give one data file for each site, or add `: -n 1 fedelm serve-site --engine mpi DATA` for each.",
    )
    require(
        waiting == len(configs),
        f"This command needs one rank to coordinate and one for each of its files, and has {waiting + 1}: "
        f"start it with `mpirun -n {len(configs) + 1}`.",
    )
    expected = deployment.sites or len(ranks)
    require(expected == len(ranks), f"--sites is {expected}, and the job has {len(ranks)}: leave it out.")
    given, neighbours = iter(configs), Counter(rank.host for rank in ranks)
    openings = [job.Opening(neighbours[rank.host], None if rank.site else next(given)) for rank in ranks]
    names = [
        each.config.name if each.config else str(rank.site)
        for rank, each in zip(ranks, openings, strict=True)
    ]
    for name in names:
        require(names.count(name) == 1, f"Two sites are called {name}: give each serve-site its own --name.")
    roster = MpiRoster(names, deployment, observer)
    try:
        list(roster.arrivals(openings))
        yield roster
    except KeyboardInterrupt:
        if lead().abort_status:
            lead().abort_status = 128 + signal.SIGINT
        raise
