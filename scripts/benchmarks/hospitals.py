"""The four hospitals of the UCI Heart Disease set, beside a logistic regression on their pooled rows."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fedelm_sites

CODES = ["cp", "restecg", "slope", "thal"]
SEEDS = range(5)


def unseen(data: Path, scratch: Path) -> Iterator[str]:
    """The AUC at each hospital of a model that was trained at the other three."""
    plain = hospital_frames(data)
    mended = [frame.assign(chol=frame["chol"].where(frame["chol"] > 0)) for frame in plain]
    for variant, frames, codes in ("as they are", plain, []), ("mended", mended, CODES):
        options: dict[str, Any] = {"categorical": codes, "accept": "*", "engine": "inline"}
        found = [
            fedelm_sites.train(
                frames, target="num", leave_site_out=True, seed=seed, **options
            ).summary.findings
            for seed in SEEDS
        ]
        scores = {
            "fedelm": [each.site_validation for each in found],
            "regression": [found[0].linear_site_validation],
        }
        for name, runs in scores.items():
            by_site = zip(*((sites or {}).values() for sites in runs), strict=True)
            yield f"{variant}, {name}: {_listed([fmean(own.auc or 0 for own in site) for site in by_site])}"


def flamby(data: Path, scratch: Path) -> Iterator[str]:
    """The accuracy on each hospital's test rows, as FLamby's Fed-Heart-Disease chooses them."""
    splits = []
    for frame in hospital_frames(data):
        whole = frame.drop(columns=["slope", "ca", "thal"]).dropna()
        even = whole["num"] if whole["num"].value_counts().min() > 2 else None
        splits.append(
            train_test_split(whole, train_size=0.66, test_size=1 - 0.66, random_state=43, stratify=even)
        )
    training, tests = zip(*splits, strict=True)
    yield f"{sum(map(len, training))} rows for training, {sum(map(len, tests))} for testing"
    regression = _pooled(pd.concat(training))
    yield f"pooled logistic regression: {_listed([regression.score(test, test['num']) for test in tests])}"
    for seed in SEEDS:
        model = fedelm_sites.train(training, target="num", categorical=CODES[:2], accept="chol", seed=seed)
        sites = fedelm_sites.evaluate(model, tests, by_site=True).by_site or {}
        yield f"fedelm, seed {seed}: {_listed([own.accuracy or 0 for own in sites.values()])}"


def hospital_frames(data: Path) -> list[pd.DataFrame]:
    frames = (pd.read_csv(path, na_values="?") for path in sorted(data.glob("heart-disease/*.csv")))
    return [frame.assign(num=(frame["num"] > 0).astype(int)) for frame in frames]


def _pooled(rows: pd.DataFrame) -> Any:
    codes = [name for name in CODES if name in rows]
    numbers = [name for name in rows if name not in (*codes, "num")]
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (OneHotEncoder(handle_unknown="ignore"), codes),
    )
    return make_pipeline(columns, LogisticRegression(max_iter=1000)).fit(rows, rows["num"])


def _listed(scores: list[float]) -> str:
    return f"mean {fmean(scores):.3f} ({', '.join(f'{score:.3f}' for score in scores)})"
