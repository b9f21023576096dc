"""How time and memory grow with the rows, and what Ray and a stream's update cost."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import fedelm_sites
from benchmarks.common import FIXED, dealt, synthetic_table, timed
from benchmarks.crowds import coordinated
from fedelm.events import Event, Round

PIECE = 100_000
ROWS = 10 * PIECE, 100 * PIECE


def many_rows(data: Path, scratch: Path) -> Iterator[str]:
    """The command with its defaults, on one CSV file."""
    path, costs = scratch / "rows.csv", []
    for rows in ROWS:
        with pyarrow.csv.CSVWriter(path, _visits(0).schema) as file:
            for seed in range(rows // PIECE):
                file.write(_visits(seed))
        costs.append(coordinated([path]))
        yield f"{rows:,} rows: {costs[-1]}"
    yield f"{ROWS[1] // ROWS[0]} times the rows: {costs[1].over(costs[0])}"


def _visits(seed: int) -> pa.Table:
    """Eight numbers, a category of 6 levels and one of 200, and two classes."""
    random = np.random.default_rng(seed)
    X, (kind, shop) = random.normal(size=(8, PIECE)).round(3), random.integers([[6], [200]], size=(2, PIECE))
    odds = np.sin(2 * X[0]) + X[1] * X[2] + np.cos(shop) / 2 + (kind == 2)
    labels = pa.array([f"n{number}" for number in range(200)])
    others = {
        "kind": labels.take(kind),
        "shop": labels.take(shop),
        "y": 1 * (odds > random.logistic(size=PIECE)),
    }
    return pa.table({f"x{number}": column for number, column in enumerate(X)} | others)


def ray_round(data: Path, scratch: Path) -> Iterator[str]:
    """The inline engine does the same arithmetic on the same cores."""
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
