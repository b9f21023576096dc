"""In-process federations, and tables to train them on."""

import numpy as np
import pyarrow as pa

from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.metrics import scored
from fedelm.federation.coordinator.training import fit
from fedelm.federation.inline import InlineEngine
from fedelm.federation.site.responder import Responder
from fedelm.federation.site.site import Site
from fedelm.options import SolverOptions, TrainingOptions, training_options
from fedelm.tables.options import ColumnOptions
from fedelm.tables.readers.sources import open_source

CLASSIC = {"layer": "random", "loss": "squared"}
FIXED = CLASSIC | {"neurons": 40, "scale": 1.0, "C": 1.0, "lambda1": 0.3}


def engine_of(tables, **site_options):
    return InlineEngine(
        [Responder(f"s{j}", Site(open_source(t), **site_options)) for j, t in enumerate(tables)]
    )


def settings(target="y", **keywords):
    """Column and training options from flat keywords. Without a layer, only what is None is tuned."""
    keywords = keywords if "layer" in keywords else FIXED | keywords

    def taken(kind):
        return {name: keywords.pop(name) for name in list(keywords) if name in kind.__dataclass_fields__}

    columns = ColumnOptions(
        target=(target,) if isinstance(target, str) else tuple(target), **taken(ColumnOptions)
    )
    assert keywords.keys() <= {*TrainingOptions.OPTIONS, *SolverOptions.OPTIONS}
    return columns, training_options({name: value for name, value in keywords.items() if value is not None})


def train(tables, target="y", **keywords):
    return fit(Federation(engine_of(tables)), *settings(target, **keywords))


def evaluate(federation, model):
    federation.begin()
    return scored(federation, model, holdout=None)


def table_of(X, **others):
    return pa.table({f"x{i}": column for i, column in enumerate(X.T)} | others)


def blobs(rows=300, classes=3, seed=0):
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=rows)
    centres = 1.5 * np.random.default_rng(0).normal(size=(classes, 4))
    return table_of(centres[y] + random.normal(size=(rows, 4)), y=y)


def curves(rows=300, seed=0):
    """Two regression targets, y and z, on different scales."""
    random = np.random.default_rng(seed)
    X, noise = random.normal(size=(rows, 3)), 0.1 * random.normal(size=(2, rows))
    return table_of(
        X, y=np.sin(X[:, 0]) + X[:, 1] + noise[0], z=500 + 100 * (X[:, 0] * X[:, 2] / 2 + X[:, 1] + noise[1])
    )


def dealt(table, sites, by=None):
    """Equal runs of rows, after sorting by a column if one is named."""
    table = table.sort_by(by) if by else table
    return [table.take(rows) for rows in np.array_split(np.arange(len(table)), sites)]
