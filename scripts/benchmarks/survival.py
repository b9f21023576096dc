"""The default layer beside an ordinary Cox model, on four public cohorts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fedelm_sites
from fedelm.events import ignore
from fedelm.model.network import Model

SITES = {"lung": "inst", "brca": "region", "rotterdam": None, "flchain": None}
"""A cohort without a column for the site is dealt to four at random."""
SPLITS, TESTED = 3, 0.25
ORDINARY: dict[str, Any] = {"layer": "linear", "fill_gaps": True, "missing_flags": False}


def cohorts(data: Path, scratch: Path) -> Iterator[str]:
    """Harrell's C on the pooled test rows."""
    for name, column in SITES.items():
        frame = pd.read_parquet(data / "survival" / f"{name}.parquet")
        published = frame.pop("part") == "test" if "part" in frame else None
        sites = (
            frame.pop(column) if column else pd.Series(np.random.default_rng(0).integers(4, size=len(frame)))
        )
        scores = []
        for seed in range(1, SPLITS + 1):
            test = np.random.default_rng([seed, 1]).random(len(frame)) < TESTED
            scores.append([_c_index(model, frame[test]) for model in _both(frame[~test], sites[~test])])
        ordinary, default = np.mean(scores, axis=0)
        yield f"{name}: Cox {ordinary:.3f}, default {default:.3f}, least lead {np.diff(scores).min():+.4f}"
        if published is not None:
            for label, model in zip(
                ("Cox", "default"), _both(frame[~published], sites[~published]), strict=True
            ):
                each = [_c_index(model, rows) for _, rows in frame[published].groupby(sites[published])]
                pooled = _c_index(model, frame[published])
                yield f"{name}, as in FLamby, {label}: pooled {pooled:.3f}, by region {np.mean(each):.3f}"


def _both(frame: pd.DataFrame, sites: pd.Series) -> list[Model]:
    tables = [rows for _, rows in frame.groupby(sites)]
    return [
        fedelm_sites.train(tables, target="event", duration="duration", observer=ignore, **options)
        for options in (ORDINARY, {})
    ]


def _c_index(model: Model, rows: pd.DataFrame) -> float:
    return fedelm_sites.evaluate(model, [rows], observer=ignore).c_index or np.nan
