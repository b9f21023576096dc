"""What masking costs, and how a round over Flight grows with the number of sites."""

import multiprocessing
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import fedelm_sites
from benchmarks.common import FIXED, dealt
from benchmarks.federated import HOSPITALS
from fedelm.events import Event, Round, ignore
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.inline import InlineEngine
from fedelm.federation.protocol.masking import Masks
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.host import Host
from fedelm_sites.settings import training_settings

ROUNDS = 60
SITE_ROWS = 500


class Laps:
    """The clock, and the CPU time of this process and its sites, at each round."""

    def __init__(self) -> None:
        self._clock: list[float] = []
        self._cpu: list[float] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, Round):
            self._clock.append(time.perf_counter())
            if event.number in (1, ROUNDS):
                sites = (psutil.Process(site.pid) for site in multiprocessing.active_children())
                self._cpu.append(time.process_time() + sum(sum(site.cpu_times()[:2]) for site in sites))

    @property
    def milliseconds(self) -> tuple[float, float]:
        """A round's time by the clock, and its CPU time."""
        return 1000 * np.median(np.diff(self._clock)), 1000 * (self._cpu[1] - self._cpu[0]) / (ROUNDS - 1)


class TimedEngine(InlineEngine):
    """Runs the sites one after another, and keeps their CPU time in each exchange."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__([Host(SiteConfig(name=path.stem, data=path), ignore) for path in paths])
        self.seconds: list[float] = []

    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        began = time.process_time()
        replies = [responder.respond(request) for responder in self.responders]
        self.seconds.append(time.process_time() - began)
        return enumerate(replies)


def masking(data: Path, scratch: Path) -> Iterator[str]:
    yield _masks_share("heart-disease", sorted(data.glob("heart-disease/*.csv")), **HOSPITALS)
    satimage = pq.read_table(data / "benchmarks" / "satimage.parquet")
    for sites in 16, 50:
        yield _masks_share("satimage", dealt(satimage, sites, scratch), target="class")


def flight(data: Path, scratch: Path) -> Iterator[str]:
    for sites in 5, 25, 100:
        yield _flight_round(sites, Path(tempfile.mkdtemp(dir=scratch)))


def _masks_share(name: str, paths: list[Path], **options: Any) -> str:
    """Each site masks as a served one does, but in one process, where no network dilutes the cost."""
    spent: list[float] = []

    def timed(method: Callable[..., None]) -> Callable[..., None]:
        def run(*arguments: object) -> None:
            began = time.thread_time()
            method(*arguments)
            spent.append(time.thread_time() - began)

        return run

    methods: dict[str, Any] = {
        method: timed(getattr(Masks, method)) for method in ("__init__", "meet", "bind", "add_to")
    }
    settings, began = training_settings(FIXED | options), time.process_time()
    with patch.multiple(Masks, **methods):
        model = fit(Federation(TimedEngine(paths)), settings.columns, settings.training)
    whole = time.process_time() - began
    return (
        f"{name}, {len(paths)} sites, {model.summary.rounds} exchanges: masks take {sum(spent):.2f} s "
        f"of {whole:.2f} s of CPU, or {sum(spent) / whole:.1%}"
    )


def _flight_round(sites: int, folder: Path) -> str:
    """Each site is a process of its own, with the same number of rows however many sites there are."""
    X = np.random.default_rng(0).normal(size=(sites * SITE_ROWS, 10))
    paths = dealt(pa.table({f"x{i}": x for i, x in enumerate(X.T)} | {"y": X[:, 0] * X[:, 1]}), sites, folder)
    options: dict[str, Any] = {"target": "y", "neurons": 500, "stop": "count", "max_rounds": ROUNDS, **FIXED}
    settings, engine = training_settings(options), TimedEngine(paths)
    fit(Federation(engine), settings.columns, settings.training)
    work = 1000 * statistics.median(engine.seconds[-ROUNDS:])

    with socket.create_server(("127.0.0.1", 0)) as probe:
        where: dict[str, Any] = {"engine": "flight", "address": f"127.0.0.1:{probe.getsockname()[1]}"}
    authority = fedelm_sites.Authority(folder / "authority", create=True)
    # The sites fork from one process that has imported these, and so start at once and share that memory.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        ["fedelm_sites.hosting.serving", "fedelm_sites.engines.flight", "sklearn.linear_model"]
    )
    for path in paths:
        authority.enrol(path.stem, enrolment := path.with_suffix(".enrolment"))
        own = {"enrolment": enrolment, "models": folder / "models", "state": folder / path.stem, "once": True}
        context.Process(target=fedelm_sites.serve, args=(path,), kwargs=where | own, daemon=True).start()
    laps = Laps()
    fedelm_sites.train(sites=sites, authority=folder / "authority", observer=laps, **where, **options)
    for process in multiprocessing.active_children():
        process.join()
    clock, cpu = laps.milliseconds
    return (
        f"{sites} sites: a round takes {clock:.0f} ms, and {cpu:.0f} ms of CPU; the sites' work {work:.0f} ms"
    )
