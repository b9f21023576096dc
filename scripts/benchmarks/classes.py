"""What a default run sends when the target has many classes."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.special import ndtr
from sklearn.linear_model import LogisticRegression

import fedelm_sites
from benchmarks.common import dealt
from fedelm.arrays import Array, Indices

SITES, ROWS, NEW_ROWS = 4, 8000, 5000


def traffic(data: Path, scratch: Path) -> Iterator[str]:
    tables: dict[str, Callable[[np.random.Generator, int], tuple[Array, Indices]]] = {
        "200 classes, each a cluster in 20 columns": partial(_clusters, 200, 1, 20, 1.0),
        "200 classes, each two clusters in 8 columns": partial(_clusters, 200, 2, 8, 0.7),
        "26 ordered classes": partial(_grades, 26, 8),
    }
    for name, draw in tables.items():
        X, y = draw(np.random.default_rng(0), ROWS + NEW_ROWS)
        labels = np.char.add("c", y.astype(str))
        table = pa.table({**{f"x{at}": column for at, column in enumerate(X.T)}, "y": labels})
        model = fedelm_sites.train(dealt(table[:ROWS], SITES, scratch), target="y", engine="inline")
        ours = np.mean(model.predict(table[ROWS:]) == labels[ROWS:])
        theirs = LogisticRegression(C=10, max_iter=300).fit(X[:ROWS], y[:ROWS]).score(X[ROWS:], y[ROWS:])
        largest = sorted(model.summary.bytes_by_request, key=lambda each: -each[1])[:3]
        yield (
            f"{name}: each site sends {model.summary.bytes_per_site / 1e6:.0f} MB in {model.summary.rounds} "
            f"exchanges ({', '.join(f'{request} {size / 1e6:.0f}' for request, size in largest)}); "
            f"accuracy {ours:.3f}, {ours / theirs:.2f} times a pooled logistic regression's"
        )


def _clusters(
    classes: int, each: int, columns: int, spread: float, random: np.random.Generator, rows: int
) -> tuple[Array, Indices]:
    centres, cluster = (
        random.normal(size=(classes * each, columns)),
        random.integers(classes * each, size=rows),
    )
    return centres[cluster] + spread * random.normal(size=(rows, columns)), cluster % classes


def _grades(classes: int, columns: int, random: np.random.Generator, rows: int) -> tuple[Array, Indices]:
    X = random.normal(size=(rows, columns))
    return X, (classes * ndtr(X.sum(axis=1) / columns**0.5 + 0.02 * random.normal(size=rows))).astype(np.intp)
