"""Rounds, tuning and robustness on real data whose sites differ."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import fedelm_sites
from benchmarks.common import FIXED, contaminated, dealt, timed, training_rows
from fedelm import Model

HOSPITALS: dict[str, Any] = {"target": "num", "positive": [1, 2, 3, 4]}
POLLUTANTS = ["PM2.5", "PM10", "SO2", "NO2", "CO", "O3"]
SORTED_BY_CLASS = (("satimage", 4, 1.0), ("usps", 10, 1.0), ("mushroom", 4, 500.0), ("magic", 16, 50.0))
OUTLIER_SHARE = 0.2
SPLITS = 2


def rounds(data: Path, scratch: Path) -> Iterator[str]:
    def line(name: str, paths: list[Path], **options: Any) -> str:
        summary = _train(paths, **FIXED | options).summary
        return (
            f"{name}, {len(paths)} sites, {summary.rows.training:,} rows, C = {summary.C:g}: "
            f"gap {summary.gap:.1e} after {len(summary.gaps)} rounds, "
            f"{summary.rounds} exchanges in all"
        )

    yield line("heart-disease", sorted(data.glob("heart-disease/*.csv")), **HOSPITALS)
    yield line("air-quality", sorted(data.glob("air-quality/*.parquet")), target=POLLUTANTS)
    for name, sites, C in SORTED_BY_CLASS:
        yield line(
            name, dealt(training_rows(data, name).sort_by("class"), sites, scratch), target="class", C=C
        )


def tuning(data: Path, scratch: Path) -> Iterator[str]:
    seconds, model = timed(partial(_train, sorted(data.glob("heart-disease/*.csv")), **HOSPITALS))
    yield f"heart-disease: {seconds:.1f} s, {model.summary.rounds} exchanges, {model.neurons_kept} neurons"


def outliers(data: Path, scratch: Path) -> Iterator[str]:
    table, targets = training_rows(data, "enb"), ["Y1", "Y2"]
    for seed in range(SPLITS):
        random = np.random.default_rng(seed)
        train, test = (table.take(half) for half in np.split(random.permutation(len(table)), 2))
        (test_file,) = dealt(test, 1, scratch)
        test_file = test_file.rename(scratch / "test.parquet")
        T = contaminated(np.column_stack(train.select(targets).columns), OUTLIER_SHARE, random)
        train = pa.table(train.to_pydict() | dict(zip(targets, T.T, strict=True)))
        model = _train(dealt(train, 4, scratch), target=targets, loss="l21")
        yield (
            f"enb, split {seed}: test aRRMSE {fedelm_sites.evaluate(model, test_file).arrmse:.3f}, "
            f"{model.neurons_kept} neurons, {model.summary.rounds} exchanges"
        )


def _train(paths: list[Path], **options: Any) -> Model:
    return fedelm_sites.train(paths, engine="inline", **options)
