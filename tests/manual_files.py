"""Made-up files and variables, of the names that the manual's examples take for granted."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd

from manual import blocks

HOSPITALS = "cleveland", "hungarian", "switzerland", "va"
SITES = "north", "south", "east", "west", "lakeside", "ward", "new"
ROWS = 60

COLUMNS = {
    "approval.md": "age sex chol outcome",
    "data.md": "age zip seen region y outcome",
    "databases.md": "age sex consented outcome",
    "differential-privacy.md": "age ward ill",
    "first-study.md": "age sex weight height readmitted",
    "layers.md": "age years visits outcome",
    "streaming.md": "age y",
    "survival.md": "age years outcome",
}
"""The columns of the sites' files, for the pages that need more than `age` and `outcome`."""


def patients(seed, page):
    rows = 2000 if page == "differential-privacy.md" else ROWS  # Noise would drown fewer.
    random = np.random.default_rng(seed)
    age, years = random.integers(18, 90, rows), random.uniform(0.2, 3, rows).round(2)
    outcome = (age + random.normal(0, 20, rows) > 54).astype(int)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(random.integers(300, size=rows), "D")
    columns = {
        "age": age,
        "sex": random.choice(["F", "M"], rows),
        "chol": random.integers(150, 300, rows),
        "weight": random.integers(50, 100, rows),
        "height": random.uniform(1.5, 2, rows).round(2),
        "zip": random.choice(["01234", "56789"], rows),
        "seen": days.strftime("%d.%m.%Y"),
        "region": random.choice(["AS", "EU", "NA"], rows),
        "ward": random.choice(["east", "north", "west"], rows),
        "consented": 1,
        "years": years,
        "visits": random.poisson(years),
        "y": (age + random.normal(0, 20, rows) > 54).astype(int),
        **dict.fromkeys(["outcome", "readmitted", "ill"], outcome),
    }
    return pd.DataFrame(columns)[COLUMNS.get(page, "age outcome").split()]


def write_files(page):
    """Into the present folder."""
    for seed, site in enumerate(SITES):
        patients(seed, page).to_csv(f"{site}.csv", index=False)
    patients(len(SITES), page).to_parquet("east.parquet")
    if page in _MORE:
        _MORE[page](page)


def variables():
    random = np.random.default_rng(0)
    X = random.normal(size=(2 * ROWS, 3))
    Y = X[:, :2] + random.normal(size=(len(X), 2))
    y = (Y[:, 0] > 0).astype(int)
    frame = pd.DataFrame({"died": y, "days": random.integers(1, 1000, len(X))})
    batches = [(X[:ROWS], y[:ROWS]), (X[ROWS:], y[ROWS:])]
    return {"X": X, "y": y, "Y": Y, "w": np.ones(len(X)), "frame": frame, "batches": batches}


def _hospitals(page):
    random = np.random.default_rng(0)
    for name in HOSPITALS:
        codes = {column: random.integers(3, size=ROWS) for column in ("cp", "restecg", "slope", "thal")}
        numbers = {column: random.integers(30, 300, ROWS) for column in ("age", "chol", "ca")}
        num = random.integers(1, 5, ROWS) * (codes["cp"] + random.normal(size=ROWS) > 1)
        pd.DataFrame(codes | numbers | {"num": num}).to_csv(f"{name}.csv", index=False)
    for name in "early", "middle", "late":
        sizes, deaths = random.choice(["<=20", "20-50"], ROWS), random.integers(2, size=ROWS)
        ages, days = random.integers(30, 80, ROWS), random.integers(30, 4000, ROWS)
        table = pd.DataFrame({"age": ages, "size": sizes, "dtime": days, "death": deaths})
        table.to_csv(f"{name}.csv", index=False)


def _other_codes(page):
    west = pd.read_csv("west.csv", dtype=str, keep_default_na=False)
    west.assign(y=west.y.map({"0": "1", "1": "2"})).to_csv("west.csv", index=False)


def _dictionary(page):
    Path("columns.json").write_text(blocks("docs/differential-privacy.md", "json")[0])


def _database(page):
    with closing(sqlite3.connect("clinic.sqlite")) as database:
        patients(0, page).to_sql("visits", database, index=False)


def _folder(page):
    Path("north").mkdir()
    Path("north.csv").rename("north/1.csv")


def _policy(page):
    Path("two.toml").write_text("version = 3\nmin_sites = 2")


def _public_data(page):
    """One table, which has no linear trend."""
    for name, text in {
        "tables/index.csv": "name,task\n",
        "more-tables/index.csv": "name,task\nvee,regression\n",
        "benchmarks/index.csv": "name,task,targets,thesis_train_rows\n",
        "benchmarks/published.csv": "dataset,method,processors,outlier_fraction,metric,value\n",
    }.items():
        Path("DATA", name).parent.mkdir(parents=True, exist_ok=True)
        Path("DATA", name).write_text(text)
    x = np.random.default_rng(0).normal(size=300)
    pd.DataFrame({"x": x, "y": np.abs(x)}).to_parquet("DATA/more-tables/vee.parquet")


_MORE = {
    "benchmarks.md": _public_data,
    "data.md": _other_codes,
    "databases.md": _database,
    "deployment.md": _policy,
    "papers.md": _public_data,
    "site.md": _dictionary,
    "streaming.md": _folder,
    "tutorial.md": _hospitals,
}
