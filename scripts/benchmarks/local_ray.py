"""The memory that Ray takes for many small local files."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, CalledProcessError

import psutil

from benchmarks.common import FIXED, dealt, synthetic_table

FILES, ROWS = 30, 200

# On a host with more cores, there are more actors.
_TRAIN = """
import sys, fedelm_cli.main, fedelm_sites.engines.ray.coordinator as ray
cores = int(sys.argv.pop(1))
ray.cores = lambda: cores
sys.exit(fedelm_cli.main.main())
"""


def many_files(data: Path, scratch: Path) -> Iterator[str]:
    """The peak over the command and all that it starts. Linux's PSS counts a shared page once."""
    paths = dealt(synthetic_table(FILES * ROWS, 10, 1, 0), FILES, scratch)
    flags = [f"--{name}={value}" for name, value in (FIXED | {"target": "y0", "neurons": 200}).items()]
    for cores in 2, 64:
        command = [sys.executable, "-c", _TRAIN, str(cores), "coordinate", *map(str, paths), *flags]
        run, peaks = psutil.Popen(command, cwd=scratch, stdout=DEVNULL, stderr=DEVNULL), [(0, 0, 0)]
        while run.poll() is None:
            with suppress(psutil.Error):
                sizes = [process.memory_full_info() for process in [run, *run.children(recursive=True)]]
                peaks.append((sum(size.pss for size in sizes), sum(size.rss for size in sizes), len(sizes)))
            time.sleep(0.5)
        if run.returncode:
            raise CalledProcessError(run.returncode, command)
        pss, rss, processes = map(max, zip(*peaks, strict=True))
        yield (
            f"{FILES} files, with the actors of {cores} cores: {pss / 1e6:.0f} MB in {processes} processes "
            f"({rss / 1e6:.0f} MB of resident sets)"
        )
