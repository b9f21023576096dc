"""What it costs to explain a model of many columns."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

import fedelm_sites
from benchmarks.common import dealt, timed

ROWS, COLUMNS = 8000, 300


def wide_table(data: Path, scratch: Path) -> Iterator[str]:
    """Every column matters a little, and some bend or interact, so that the default model keeps a forest."""
    random = np.random.default_rng(0)
    X, slopes = random.normal(size=(ROWS, COLUMNS)), random.normal(size=COLUMNS)
    y = X @ (slopes / np.sqrt(np.arange(COLUMNS) + 1)) + random.normal(size=ROWS)
    y += 2 * np.sin(2 * X[:, 0]) * X[:, 1] + np.abs(X[:, 2:12]).sum(axis=1)
    table = pa.table({f"x{at}": column.round(4) for at, column in enumerate(X.T)} | {"y": y})
    paths = dealt(table, 4, scratch)
    training, model = timed(partial(fedelm_sites.train, paths, target="y", engine="inline"))
    seconds, found = timed(partial(fedelm_sites.explain, model, paths, engine="inline"), 2)
    tried = found.rows * (len(found.importance) + sum(len(each.predictions) for each in found.effects))
    plainly = timed(partial(model.predict, table), 2)[0] * tried / ROWS
    yield (
        f"{len(found.importance)} columns and {model.neurons_kept} neurons: {seconds:.1f} s. That is "
        f"{seconds / plainly:.2f} of the time to predict its {tried:,} altered rows, "
        f"and {seconds / training:.2f} of the training's."
    )
