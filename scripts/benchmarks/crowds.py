"""What a run costs as its sites grow from a hundred to a thousand."""

import multiprocessing
import re
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.common import FIXED, dealt, synthetic_table
from fedelm.events import ignore
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import inline
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.settings import training_settings

SITES = 100, 1000
SITE_ROWS = 30
NEURONS = 100
_SPAWN = multiprocessing.get_context("spawn")


class Beside:
    """Inline sites in a child process, so that this one's memory and time are the coordinator's alone."""

    def __init__(self, paths: list[Path]) -> None:
        self.sites = [path.stem for path in paths]
        self._pipe, theirs = _SPAWN.Pipe()
        _SPAWN.Process(target=_host, args=(paths, theirs), daemon=True).start()

    def exchange(self, request: bytes) -> list[bytes]:
        return [reply for _, reply in self.arrivals(request)]

    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        self._pipe.send_bytes(request)
        return enumerate(self._pipe.recv_bytes() for _ in self.sites)

    def finish(self) -> tuple[float, float]:
        """The sites' CPU seconds and peak megabytes."""
        self._pipe.send_bytes(b"")
        seconds, megabytes = self._pipe.recv()
        return seconds, megabytes


def many_sites(data: Path, scratch: Path) -> Iterator[str]:
    figures = []
    for sites in SITES:
        paths = dealt(synthetic_table(sites * SITE_ROWS, 10, 1, 0), sites, scratch)
        with ProcessPoolExecutor(1, _SPAWN) as fresh:
            line, seconds, megabytes = fresh.submit(_coordinate, paths, FIXED | {"neurons": NEURONS}).result()
        figures.append((seconds, megabytes))
        yield line
    (seconds, megabytes), (more_seconds, more_megabytes) = figures
    yield f"CPU time {more_seconds / seconds:.1f} times; the coordinator {more_megabytes - megabytes:+.0f} MB"


def _coordinate(paths: list[Path], options: dict[str, Any]) -> tuple[str, float, float]:
    settings, engine = training_settings({"target": "y0", **options}), Beside(paths)
    began = time.process_time()
    summary = fit(Federation(engine), settings.columns, settings.training).summary
    own, (theirs, their_peak) = time.process_time() - began, engine.finish()
    line = (
        f"{len(paths):,} {'masked' if summary.masked else 'unmasked'} sites: gap {summary.gap:.0e} after "
        f"{summary.rounds} exchanges; the coordinator {own:.1f} s of CPU and {_peak():.0f} MB; "
        f"all sites {theirs:.1f} s and {their_peak:.0f} MB"
    )
    return line, own + theirs, _peak()


def _host(paths: list[Path], pipe: "Connection[Any, Any]") -> None:
    began, configs = time.process_time(), [SiteConfig(name=path.stem, data=path) for path in paths]
    with inline.connect(configs, Deployment(engine="inline"), ignore) as engine:
        while request := pipe.recv_bytes():
            for _, reply in engine.arrivals(request):
                pipe.send_bytes(reply)
    pipe.send((time.process_time() - began, _peak()))


def _peak() -> float:
    """In megabytes. A child's ru_maxrss would start at its parent's size."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
