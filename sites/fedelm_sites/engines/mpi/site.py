"""The ranks that are sites."""

import signal
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI

from fedelm.errors import FedelmError, InputError
from fedelm.events import Event, Notice, Observer
from fedelm.federation.site.site import after
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import PULSE_SECONDS, sharing_host
from fedelm_sites.engines.lazy_host import LazyHost
from fedelm_sites.engines.mpi import job
from fedelm_sites.engines.mpi.coordinator import lead
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.site_log import Logged, logging_to


def divert_site_ranks() -> None:
    """Return on rank 0 only. Every other rank serves the file that it is given, and exits."""
    if not job.WORLD.rank:
        lead()
        return
    rank = _Rank()
    with logging_to(rank.keep):
        rank.run()
    raise SystemExit(0)


@contextmanager
def reporting_failure(observer: Observer) -> Iterator[None]:
    """Around `serve-site`. A site that cannot start has rank 0 say so, which ends the job."""
    if not job.WORLD.rank:
        lead()
        raise InputError(
            "Rank 0 coordinates: run `mpirun -n 1 fedelm coordinate ... : -n 1 fedelm serve-site ...`."
        )
    try:
        yield
    except FedelmError as error:
        if error.detail:
            observer(Notice(error.detail, warning=True))
        hand_over(error.message)
        raise SystemExit(2) from None
    except Exception:
        _abort()


def hand_over(failure: str) -> bool:
    if not job.WORLD.rank:
        lead()
    elif not _Rank.joined:
        _Rank().run(failure)
        return True
    return False


def serve(config: SiteConfig, deployment: Deployment, observer: Observer) -> None:
    _Rank(config, observer).run()


class _Rank:
    joined = False

    def __init__(self, served: SiteConfig | None = None, observer: Observer | None = None) -> None:
        self._served, self._observer = served, observer or self.keep
        self._host: LazyHost | None = None
        self._kept: list[Notice] = []
        self._pulse, self._pulsed = MPI.Request(), 0.0

    def keep(self, event: Event) -> None:
        """For rank 0 to show: the files that `coordinate` names are its user's own."""
        if isinstance(event, Notice):
            self._kept.append(event)

    def run(self, failure: str | None = None) -> None:
        if threading.current_thread() is threading.main_thread():
            # mpirun passes Ctrl-C to every rank, and rank 0 answers it for all.
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        _Rank.joined = True
        name = self._served.name if self._served else None
        try:
            job.send(job.encode(job.Introduction(MPI.Get_processor_name(), name, failure)), self._beat)
            self._follow_orders()
        except Exception:
            _abort()
        job.until(self._pulse.Test)
        job.until(job.WORLD.Ibarrier().Test)
        if self._host:
            self._host.close()

    def _follow_orders(self) -> None:
        with ThreadPoolExecutor(1) as worker:
            while (order := job.broadcast(None, self._beat)) is not None:
                work = worker.submit(self._obey, order)
                while not wait([work], PULSE_SECONDS / 2).done:
                    self._beat()
                kept, self._kept = self._kept, []
                notices = [event for event in kept if not isinstance(event, Logged)]
                logged = [event for event in kept if isinstance(event, Logged)]
                job.send(job.encode(job.Answer(work.result(), notices, logged)), self._beat)

    def _obey(self, order: list[job.Opening] | bytes) -> bytes:
        if isinstance(order, bytes):
            return after(self._host).respond(order)
        if self._host:
            self._host.close()
        opening = order[job.WORLD.rank - 1]
        config = sharing_host(after(self._served or opening.config), opening.neighbours)
        self._host = LazyHost(config, self._observer)
        return b""

    def _beat(self) -> None:
        """A pulse waits for the last one to be taken, so that they cannot pile up."""
        if time.monotonic() - self._pulsed >= PULSE_SECONDS and self._pulse.Test():
            rows = np.array([self._host.rows_read if self._host else 0], np.int64)
            self._pulse, self._pulsed = job.WORLD.Issend(rows, 0, job.PULSE_TAG), time.monotonic()


def _abort() -> None:
    """The other ranks would wait for this one for ever."""
    traceback.print_exc()
    job.abort(1)
