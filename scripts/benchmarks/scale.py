"""How time and memory grow with the rows, what Ray adds to a round, and what a streaming update costs."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq

import fedelm_sites
from benchmarks.common import FIXED, dealt, synthetic_table, timed
from fedelm.events import Event, Round

PIECE = 100_000

# A child's ru_maxrss starts at its parent's size, so the child reports its own high-water mark (Linux).
_TRAIN = f"""
import re, sys, fedelm_sites
fedelm_sites.train(sys.argv[1], target="y0", engine="inline", **{FIXED})
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def many_rows(data: Path, scratch: Path) -> Iterator[str]:
    """One process holds the site and the coordinator, so its memory bounds a site's."""
    schema = synthetic_table(1, 10, 1, 0).schema
    for suffix, writer in (("parquet", pq.ParquetWriter), ("csv", pyarrow.csv.CSVWriter)):
        path, figures = scratch / f"rows.{suffix}", []
        for rows in (500_000, 5_000_000):
            with writer(str(path), schema) as file:
                for piece in range(rows // PIECE):
                    file.write_table(synthetic_table(PIECE, 10, 1, piece))
            seconds, printed = timed(partial(subprocess.check_output, [sys.executable, "-c", _TRAIN, path]))
            figures.append((seconds, int(printed) * 1024 / 1e6))
            yield f"{suffix}, {rows:,} rows: {seconds:.1f} s, peak {figures[-1][1]:.0f} MB"
        yield "{}: time {:.1f} times, memory {:.2f} times".format(suffix, *np.divide(figures[1], figures[0]))


def ray_round(data: Path, scratch: Path) -> Iterator[str]:
    """The inline engine does the same arithmetic, masking included, on the same cores."""
    paths = dealt(synthetic_table(20_000, 32, 10, 0), 4, scratch)

    def median_round(engine: str) -> float:
        times = []

        def note(event: Event) -> None:
            if isinstance(event, Round):
                times.append(time.perf_counter())

        targets = [f"y{i}" for i in range(10)]
        options: dict[str, Any] = FIXED | {"lambda1": 0.0, "stop": "count", "max_rounds": 100}
        fedelm_sites.train(paths, target=targets, engine=engine, observer=note, **options)
        return 1000 * float(np.median(np.diff(times)))

    inline, ray = median_round("inline"), median_round("ray")
    yield f"a round takes {ray:.1f} ms on Ray and {inline:.1f} ms inline: {ray - inline:.1f} ms more"


def streaming_update(data: Path, scratch: Path) -> Iterator[str]:
    folders = [scratch / f"site{number}" for number in range(4)]
    for seed, folder in enumerate(folders):
        folder.mkdir()
        pq.write_table(synthetic_table(PIECE, 10, 1, seed), folder / "old.parquet")
    options: dict[str, Any] = FIXED | {"target": "y0", "engine": "inline"}
    with closing(fedelm_sites.follow(folders, out=scratch / "model.parquet", **options)) as models:
        next(models)
        for seed, folder in enumerate(folders, start=len(folders)):
            pq.write_table(synthetic_table(PIECE // 100, 10, 1, seed), folder / "new.parquet")
        update, streamed = timed(partial(next, models))
    anew, batch = timed(partial(fedelm_sites.train, folders, **options))
    rows = f"{streamed.summary.rows.training:,} and {batch.summary.rows.training:,} rows"
    yield f"an update takes {update:.2f} s and training anew {anew:.2f} s: {update / anew:.2f} of it ({rows})"
