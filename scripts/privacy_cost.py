"""What masking costs, and how a round over Flight grows with the number of sites.

python scripts/privacy_cost.py masking FILE... --target COLUMN [--deal SITES]
python scripts/privacy_cost.py flight 5 10 25 50
"""

import argparse
import multiprocessing
import os
import socket
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

import fedelm_sites
from benchmarks.common import FIXED, dealt
from fedelm.events import Event, Round, ignore
from fedelm.federation.inline import InlineEngine
from fedelm.federation.masking import Masks
from fedelm.federation.primitive import Federation
from fedelm.federation.training import fit
from fedelm.tables.sources import open_source
from fedelm_sites.engines.flight.enrolment import Authority
from fedelm_sites.host import Post, open_site
from fedelm_sites.settings import training_settings

ROUNDS = 60
SITE_ROWS = 500


class Laps:
    """The clock, and the CPU time of this process and its sites, at each round. It needs Linux's /proc."""

    def __init__(self) -> None:
        self._clock: list[float] = []
        self._cpu: list[float] = []

    def __call__(self, event: Event) -> None:
        if isinstance(event, Round):
            self._clock.append(time.perf_counter())
            if event.number in (1, ROUNDS):
                sites = multiprocessing.active_children()
                stats = (Path(f"/proc/{site.pid}/stat").read_text().rpartition(")")[2] for site in sites)
                ticks = sum(int(count) for stat in stats for count in stat.split()[11:13])
                self._cpu.append(time.process_time() + ticks / os.sysconf("SC_CLK_TCK"))

    @property
    def milliseconds(self) -> tuple[float, float]:
        """A round's time by the clock, and its CPU time."""
        return 1000 * np.median(np.diff(self._clock)), 1000 * (self._cpu[1] - self._cpu[0]) / (ROUNDS - 1)


class TimedEngine(InlineEngine):
    """Runs the sites one after another, and keeps their CPU time in each exchange."""

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__([open_site(Post(name=path.stem, data=path), ignore) for path in paths])
        self.seconds: list[float] = []

    def exchange(self, request: bytes) -> list[bytes]:
        began = time.process_time()
        replies = [responder.respond(request) for responder in self.responders]
        self.seconds.append(time.process_time() - began)
        return replies


def masking(paths: list[Path], target: str) -> None:
    """In one process, where no start-up and no network dilutes the cost. Two runs would differ by more."""
    spent: list[float] = []

    def timed(method: Callable[..., None]) -> Callable[..., None]:
        def run(*arguments: object) -> None:
            began = time.thread_time()
            method(*arguments)
            spent.append(time.thread_time() - began)

        return run

    for name in ("__init__", "meet", "bind", "add_to"):
        setattr(Masks, name, timed(getattr(Masks, name)))
    began = time.process_time()
    model = fedelm_sites.train(paths, target=target, engine="inline", **FIXED)
    whole = time.process_time() - began
    print(
        f"{len(paths)} sites, {model.summary.rounds} exchanges: masks take {sum(spent):.2f} s "
        f"of {whole:.2f} s of CPU, or {sum(spent) / whole:.1%}"
    )


def flight(sites: int, folder: Path) -> None:
    """Each site is a process of its own, with the same number of rows however many sites there are."""
    X = np.random.default_rng(0).normal(size=(sites * SITE_ROWS, 10))
    paths = dealt(pa.table({f"x{i}": x for i, x in enumerate(X.T)} | {"y": X[:, 0] * X[:, 1]}), sites, folder)
    options = {"target": "y", "neurons": 500, "stop": "count", "max_rounds": ROUNDS, **FIXED}
    settings, engine = training_settings(options), TimedEngine(paths)
    fit(Federation(engine), settings.columns, settings.training)
    work = 1000 * statistics.median(engine.seconds[-ROUNDS:])

    with socket.create_server(("127.0.0.1", 0)) as probe:
        where = {"engine": "flight", "address": f"127.0.0.1:{probe.getsockname()[1]}"}
    authority, context = (
        Authority(folder / "authority", create=True),
        multiprocessing.get_context("forkserver"),
    )
    context.set_forkserver_preload(["fedelm_sites.serving", "fedelm_sites.engines.flight", "scipy.linalg"])
    for path in paths:
        authority.enrol(path.stem, enrolment := path.with_suffix(".enrolment"))
        own = {"enrolment": enrolment, "models": folder / "models", "once": True}
        context.Process(target=fedelm_sites.serve, args=(path,), kwargs=where | own, daemon=True).start()
    laps = Laps()
    fedelm_sites.train(sites=sites, authority=folder / "authority", observer=laps, **where, **options)
    for process in multiprocessing.active_children():
        process.join()
    clock, cpu = laps.milliseconds
    print(
        f"{sites} sites: a round takes {clock:.0f} ms, and {cpu:.0f} ms of CPU; the sites' work {work:.0f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    masked = commands.add_parser("masking")
    masked.add_argument("files", nargs="+", type=Path)
    masked.add_argument("--target", required=True)
    masked.add_argument("--deal", type=int, metavar="SITES", help="split the one file over this many sites")
    commands.add_parser("flight").add_argument("sites", nargs="+", type=int)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        if arguments.command == "flight":
            for sites in arguments.sites:
                flight(sites, Path(tempfile.mkdtemp(dir=scratch)))
            return
        paths = arguments.files
        if arguments.deal:
            paths = dealt(
                pa.Table.from_batches(open_source(paths[0]).batches()), arguments.deal, Path(scratch)
            )
        masking(paths, arguments.target)


if __name__ == "__main__":
    main()
