"""Training alone, the shared model and a site's own, on tables that come with their own sites."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import fedelm_sites
from benchmarks.hospitals import CODES, hospital_frames
from fedelm.events import Event, Notice

SPLITS = {
    "large/air": "station",
    "large/flights": "carrier",
    "tables/hotel": "hotel",
    "tables/nass": "psu",
    "tables/rain": "Location",
    "tables/wine": "type",
    "more-tables/covertype": "wilderness",
    "more-tables/house_sales": "zipcode",
    "more-tables/shoppers": "Region",
}
SITES, ROWS, HOLDOUT = 6, 10_000, 0.3
_SCORES = re.compile(r"site's ([\d,]+) held-out.*?(log loss|RMSE) +(\S+) +(\S+) +(\S+)", re.DOTALL)


def natural_splits(data: Path, scratch: Path) -> Iterator[str]:
    """The mean log loss or squared error over all held-out rows, from what each site is told."""
    yield f"hospitals: {_losses(hospital_frames(data), scratch, target='num', categorical=CODES)}"
    for name, column in SPLITS.items():
        frame = pd.read_parquet(data / f"{name}.parquet")
        sizes = frame[column].value_counts().loc[lambda sizes: sizes >= 100]
        chosen = sizes.index[np.unique(np.linspace(0, len(sizes) - 1, SITES).astype(int))]
        frame = frame[frame[column].isin(chosen)]
        frame = frame.sample(min(len(frame), ROWS), random_state=1).sort_index()
        sites = [own.drop(columns=column) for _, own in frame.groupby(column, observed=True)]
        yield f"{name} by {column}: {_losses(sites, scratch, target='y')}"


def _losses(sites: list[pd.DataFrame], scratch: Path, target: str, **options: list[str]) -> str:
    told = []

    def hear(event: Event) -> None:
        if isinstance(event, Notice) and (found := _SCORES.search(event.text)) and found[3] != "-":
            losses = np.array(found.groups()[2:], float) ** (2 if found[2] == "RMSE" else 1)
            told.append([int(found[1].replace(",", "")), *losses])

    given = options | {"holdout": HOLDOUT, "accept": ["*"], "masking": False}
    model = fedelm_sites.train(sites, target=target, out=scratch / "model.parquet", observer=hear, **given)  # type: ignore[arg-type]
    rows, *losses = np.transpose(told)
    alone, shared, own = np.average(losses, axis=1, weights=rows)
    kept = sum(map(bool, (model.summary.own_models or {}).values()))
    return (
        f"alone {alone:.4g}, shared {shared:.4g}, own {own:.4g} ({own / min(alone, shared) - 1:+.1%}); "
        f"{kept} of {len(sites)} sites keep their own; {rows.sum():,.0f} held-out rows at {len(rows)} sites"
    )
