"""Timing, and the tables that the measures train on."""

import os
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy.special import expit

from fedelm.arrays import Array
from fedelm.threads import cores

R = TypeVar("R")

FIXED: dict[str, Any] = {"layer": "random", "loss": "squared", "scale": 1.0, "C": 1.0, "lambda1": 0.3}


def clock() -> float:
    """Wall-clock seconds. On one core they are CPU seconds, which leave out the host's other work."""
    if cores() > 1:
        return time.perf_counter()
    ended = os.times()
    return time.process_time() + ended.children_user + ended.children_system


def timed(work: Callable[[], R], repeats: int = 1) -> tuple[float, R]:
    """The least time, and the last result."""
    seconds = []
    for _ in range(repeats):
        start = clock()
        result = work()
        seconds.append(clock() - start)
    return min(seconds), result


def synthetic(rows: int, inputs: int, outputs: int, seed: int = 0) -> tuple[Array, Array]:
    """Gaussian inputs, and noisy targets from one smooth function whatever the seed."""
    mixing = np.random.default_rng(0).normal(size=(inputs, outputs)) / inputs**0.5
    random = np.random.default_rng([1, seed])
    X = random.normal(size=(rows, inputs))
    return X, np.sin(X @ mixing) + 0.3 * random.normal(size=(rows, outputs))


def synthetic_table(rows: int, inputs: int, outputs: int, seed: int) -> pa.Table:
    names = [*(f"x{i}" for i in range(inputs)), *(f"y{i}" for i in range(outputs))]
    return pa.table(list(np.hstack(synthetic(rows, inputs, outputs, seed)).round(5).T), names=names)


def training_rows(data: Path, name: str) -> pa.Table:
    """A public set: its official training part if it has one, and otherwise all of it."""
    table = pq.read_table(data / "benchmarks" / f"{name}.parquet")
    if "split" in table.column_names:
        return table.filter(pc.field("split") == "train").drop_columns("split")
    return table


def dealt(table: pa.Table, sites: int | Sequence[int], folder: Path) -> list[Path]:
    """Write one file for each site: so many equal runs of rows, or runs of the given lengths."""
    runs = np.array_split(np.arange(len(table)), sites if isinstance(sites, int) else np.cumsum(sites[:-1]))
    paths = [folder / f"site{number}.parquet" for number in range(len(runs))]
    for path, rows in zip(paths, runs, strict=True):
        pq.write_table(table.take(rows), path)
    return paths


def thesis_features(X: Array, neurons: int, random: np.random.Generator) -> Array:
    """H for `fedelm.solve`: sigmoids, with weights and biases uniform in [-1, 1]."""
    drawn = random.uniform(-1, 1, (X.shape[1] + 1, neurons))
    H: Array = expit(X @ drawn[1:] + drawn[0])
    return H


def contaminated(T: Array, share: float, random: np.random.Generator) -> Array:
    """The thesis's chapter 5: whole rows go 1.5 to 3 interquartile ranges past a quartile, half each way."""
    T = T.astype(float)
    lower, upper = np.percentile(T, [25, 75], axis=0)
    low, high = np.array_split(random.permutation(len(T))[: round(share * len(T))], 2)
    distances = random.uniform(1.5, 3, T.shape) * (upper - lower)
    T[low], T[high] = lower - distances[low], upper + distances[high]
    return T
