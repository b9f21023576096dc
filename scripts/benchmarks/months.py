"""Twelve air-quality stations as a stream, month by month. docs/streaming.md has the results."""

import gzip
import resource
import time
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import fedelm_sites
from fedelm.errors import FitWarning
from fedelm.events import ignore

TARGET = "PM2.5"
FIRST_MONTHS = 12
"""The first model sees each season once."""
FORGET = 0.8
"""A row's weight halves in about three months."""
KEPT_LOGS = 3

Month = tuple[str, pd.DataFrame]


def replay(data: Path, scratch: Path) -> Iterator[str]:
    """The RMSE on each month, of models that have seen only the months before it."""
    # Each stream has a new process, whose size is then its own.
    with ProcessPoolExecutor(3, max_tasks_per_child=1) as pool:
        streams = pool.map(partial(_streamed, data, scratch), [1.0, FORGET])
        boosted = pool.submit(_boosted, data)
        kept, forgetful = streams
    errors = pd.DataFrame(
        {
            "never updated": kept["first"],
            "stream": kept["rmse"],
            f"--forget {FORGET}": forgetful["rmse"],
            "LightGBM, refitted": boosted.result(),
        }
    )
    years = errors.groupby([f"year {2 + place // 12}" for place in range(len(errors))]).mean()
    yield from pd.concat([errors, years, errors.mean().to_frame("mean").T]).round(2).to_string().splitlines()
    for name, run in ("stream", kept), (f"--forget {FORGET}", forgetful):
        held, alerts, drifts = run[["held", "alert", "drifted"]].sum()
        yield f"{name}: {held} updates held back, {alerts} with an alert, {drifts} with a drift warning"
        yield from run.iloc[:, 5:].round(2).to_string().splitlines()


def _months(data: Path) -> list[Month]:
    rows = pd.concat(map(pd.read_parquet, sorted(data.glob("air-quality/*.parquet")))).dropna(subset=TARGET)
    rows = rows.astype({"wd": "category", "station": "category"})
    groups = rows.drop(columns=["No", "day"]).groupby(["year", "month"])
    return [(f"{year}-{month:02}", part.drop(columns="year")) for (year, month), part in groups]


def _streamed(data: Path, scratch: Path, forget: float) -> pd.DataFrame:
    """For each month: the scores on it, and then how things stand once the stream has taken it."""
    months, folder = _months(data), scratch / f"forget-{forget}"
    _write(pd.concat(rows for _, rows in months[:FIRST_MONTHS]), folder / "data", "0")
    sites, out, records = sorted((folder / "data").iterdir()), folder / "model.parquet", {}
    options: dict[str, Any] = {"target": TARGET, "engine": "inline", "forget": forget, "observer": ignore}
    with closing(fedelm_sites.follow(sites, out=out, **options)) as models:
        first = model = next(models)
        for name, rows in months[FIRST_MONTHS:]:
            scores = {"first": _rmse(first, rows), "rmse": _rmse(model, rows)}
            _write(rows, folder / "data", name)
            began, model = time.process_time(), next(models)
            entry, states = model.summary.history[-1], folder.glob("*.sites/*/stream.state")
            records[name] = scores | {
                "held": bool(entry.held_back),
                "alert": bool(entry.alert),
                "drifted": bool(entry.drifted),
                "rows": entry.rows,
                "set aside": entry.set_aside,
                "neurons": model.neurons_kept,
                "CPU s": time.process_time() - began,
                "memory MB": _resident() / 1e6,
                "site kB": max(path.stat().st_size for path in states) / 1e3,
                "coordinator kB": Path(f"{out}.stream").stat().st_size / 1e3,
            }
    return pd.DataFrame.from_dict(records, orient="index")


def _write(rows: pd.DataFrame, folder: Path, stamp: str) -> None:
    """As logrotate would: compress the last month's file, delete old ones, and begin anew."""
    for station, own in rows.groupby("station", observed=True):
        live = folder / str(station) / "live.csv"
        live.parent.mkdir(parents=True, exist_ok=True)
        if live.exists():
            live.with_name(f"live.csv-{stamp}.gz").write_bytes(gzip.compress(live.read_bytes(), 1))
        for old in sorted(live.parent.glob("*.gz"))[:-KEPT_LOGS]:
            old.unlink()
        own.to_csv(live, index=False)


def _boosted(data: Path) -> dict[str, float]:
    import lightgbm

    months, errors = _months(data), {}
    for place, (name, rows) in enumerate(months[FIRST_MONTHS:], FIRST_MONTHS):
        seen = pd.concat(earlier for _, earlier in months[:place])
        model = lightgbm.LGBMRegressor(verbose=-1, n_jobs=1).fit(seen.drop(columns=TARGET), seen[TARGET])
        errors[name] = _rmse(model, rows)
    return errors


def _rmse(model: Any, rows: pd.DataFrame) -> float:
    # A cloudburst lies far outside the usual rain, and the model says so.
    with warnings.catch_warnings(action="ignore", category=FitWarning):
        errors = np.ravel(model.predict(rows.drop(columns=TARGET))) - rows[TARGET].to_numpy()
    return float(np.sqrt(np.mean(errors**2)))


def _resident() -> int:
    """The bytes of this process: the coordinator, all the sites, and the replayed rows (Linux)."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
