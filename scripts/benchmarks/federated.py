"""Rounds, tuning and robustness on real data whose sites differ."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import fedelm_sites
from benchmarks.common import FIXED, dealt, timed, training_rows
from fedelm import Model

HOSPITALS = {"target": "num", "positive": [1, 2, 3, 4]}
POLLUTANTS = ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3"]
SORTED_BY_CLASS = (("satimage", 4, 1.0), ("usps", 10, 1.0), ("mushroom", 4, 500.0), ("magic", 16, 50.0))
OUTLIER_SHARE = 0.2
SPLITS = 3


def rounds(data: Path, scratch: Path) -> Iterator[str]:
    def line(name: str, paths: list[Path], **options: Any) -> str:
        summary = _train(paths, **FIXED | options).summary
        return (
            f"{name}, {len(paths)} sites, {summary.rows.training:,} rows, C = {summary.C:g}: gap {summary.gap:.1e} "
            f"after {len(summary.gaps)} rounds, {summary.rounds} exchanges in all, {summary.seconds:.0f} s"
        )

    yield line("heart-disease", sorted(data.glob("heart-disease/*.csv")), **HOSPITALS)
    yield line("air-quality", sorted(data.glob("air-quality/*.parquet")), target=POLLUTANTS)
    for name, sites, C in SORTED_BY_CLASS:
        yield line(
            name, dealt(training_rows(data, name).sort_by("class"), sites, scratch), target="class", C=C
        )


def tuning(data: Path, scratch: Path) -> Iterator[str]:
    seconds, model = timed(partial(_train, sorted(data.glob("heart-disease/*.csv")), **HOSPITALS))
    yield f"heart-disease: {seconds:.1f} s, {model.summary.rounds} exchanges, {model.neurons} neurons kept"


def outliers(data: Path, scratch: Path) -> Iterator[str]:
    table, targets = training_rows(data, "enb"), ["Y1", "Y2"]
    for seed in range(SPLITS):
        random = np.random.default_rng(seed)
        train, test = (table.take(half) for half in np.split(random.permutation(len(table)), 2))
        (test_file,) = dealt(test, 1, scratch)
        test_file = test_file.rename(scratch / "test.parquet")
        model = _train(dealt(_contaminated(train, targets, random), 4, scratch), target=targets, loss="l21")
        yield (
            f"enb, split {seed}: test aRRMSE {fedelm_sites.evaluate(model, test_file).arrmse:.3f}, "
            f"{model.neurons} neurons, {model.summary.rounds} exchanges, {model.summary.seconds:.0f} s"
        )


def _contaminated(table: pa.Table, targets: list[str], random: np.random.Generator) -> pa.Table:
    """The thesis's chapter 5: whole rows go 1.5 to 3 interquartile ranges past a quartile, half each way."""
    T = np.column_stack(table.select(targets).columns)
    lower, upper = np.percentile(T, [25, 75], axis=0)
    low, high = np.array_split(random.permutation(len(T))[: round(OUTLIER_SHARE * len(T))], 2)
    distances = random.uniform(1.5, 3, T.shape) * (upper - lower)
    T[low], T[high] = lower - distances[low], upper + distances[high]
    return pa.table(table.drop_columns(targets).to_pydict() | dict(zip(targets, T.T, strict=True)))


def _train(paths: list[Path], **options: Any) -> Model:
    return fedelm_sites.train(paths, engine="inline", **options)
