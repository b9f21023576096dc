"""One method on one table: some rows train, and the others score it."""

import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import accuracy_score, log_loss, r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fedelm_sites
from benchmarks.common import dealt
from experiments.journal import Record
from fedelm.model.network import Model

SITES = 4
GRID = [{"num_leaves": leaves, "min_child_samples": rows} for leaves in (7, 31, 127) for rows in (10, 50)]
LARGE_GRID = [{"num_leaves": leaves} for leaves in (63, 255)]
SAMPLING = {"colsample_bytree": 0.7, "subsample": 0.8, "subsample_freq": 1}
LARGE = {"air": "regression", "flights": "binary", "forest": "multiclass", "lectures": "regression"}
CALENDARS = {"air": ["year", "month", "day", "hour"], "flights": ["month", "day"]}
"""The tables that are also scored on their latest rows, with the columns that order them."""


@dataclass(frozen=True)
class Sample:
    X: pd.DataFrame
    y: pd.Series
    task: str
    """As LightGBM names its objectives."""
    large: bool


def all_tables(data: Path) -> list[str]:
    indexes = {
        folder: pd.read_csv(data / folder / "index.csv")["name"] for folder in ("tables", "more-tables")
    }
    folders = {**indexes, "large": LARGE, "latest": CALENDARS}
    return [f"{folder}/{name}" for folder, names in folders.items() for name in names]


def split(data: Path, table: str, seed: int) -> tuple[Sample, Sample]:
    """Half the rows train, or three quarters of a large table: at random, or the earliest."""
    folder, name = table.split("/")
    large = folder in ("large", "latest")
    rows = pd.read_parquet(data / ("large" if large else folder) / f"{name}.parquet")
    task = LARGE[name] if large else pd.read_csv(data / folder / "index.csv", index_col="name")["task"][name]
    rows = rows.iloc[np.random.default_rng(seed).permutation(len(rows))]
    if folder == "latest":
        rows = rows.sort_values(CALENDARS[name], kind="stable")
    y = rows.pop("y")
    y = y if task == "regression" else pd.Series(np.unique(y, return_inverse=True)[1], y.index)
    labels = rows.select_dtypes(exclude="number")
    X = rows.astype(dict.fromkeys(rows.select_dtypes("number"), float)).assign(
        **{name: pd.Categorical(rows[name].to_numpy(object, na_value=np.nan)) for name in labels}
    )
    cut = 3 * len(X) // 4 if large else len(X) // 2
    if folder == "latest":  # No method is told of the order, so each validates on random rows.
        order = np.append(np.random.default_rng(seed).permutation(cut), np.arange(cut, len(X)))
        X, y = X.iloc[order], y.iloc[order]
    return Sample(X[:cut], y[:cut], task, large), Sample(X[cut:], y[cut:], task, large)


def _federated(sample: Sample, **options: Any) -> Model:
    rows = sample.X.assign(y=sample.y).sort_values("y", kind="stable")
    with tempfile.TemporaryDirectory() as folder:
        return fedelm_sites.train(
            dealt(pa.Table.from_pandas(rows, preserve_index=False), SITES, Path(folder)),
            target="y",
            task="regression" if sample.task == "regression" else "classification",
            categorical=list(sample.X.select_dtypes("category")),
            independent_rows=True,
            engine="inline",
            **options,
        )


def _linear(sample: Sample) -> Any:
    levels = OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    if sample.task == "regression":
        model, sparse = RidgeCV(np.logspace(-3, 5, 9)), 0.0
    else:
        model, sparse = LogisticRegressionCV(Cs=5, cv=3, scoring="neg_log_loss", max_iter=500), 0.3
    columns = make_column_transformer(levels, remainder=numbers, sparse_threshold=sparse)
    return make_pipeline(columns, model).fit(sample.X, sample.y)


def _lightgbm(sample: Sample, **options: Any) -> Any:
    import lightgbm

    kind = lightgbm.LGBMRegressor if sample.task == "regression" else lightgbm.LGBMClassifier
    return kind(verbose=-1, n_jobs=1, **options).fit(sample.X, sample.y)


def _tuned_lightgbm(sample: Sample) -> Any:
    """The size of a tree and of a leaf from a grid, and the number of trees, by 3-fold cross-validation.

    A large table tries two sizes, on a tenth of its rows.
    """
    import lightgbm

    cut, tried = 9 * len(sample.y) // 10, []
    folds = [(np.arange(cut), np.arange(cut, len(sample.y)))] if sample.large else None
    classes = {"num_class": sample.y.nunique()} if sample.task == "multiclass" else {}
    for setting in LARGE_GRID if sample.large else GRID:
        options = setting | SAMPLING | {"learning_rate": 0.1 if sample.large else 0.05}
        scores: Any = lightgbm.cv(
            options | classes | {"objective": sample.task, "verbose": -1, "n_jobs": 1},
            lightgbm.Dataset(sample.X, sample.y),
            num_boost_round=1000 if sample.large else 1500,
            folds=folds,
            nfold=3,
            stratified=sample.task != "regression",
            callbacks=[lightgbm.early_stopping(30, verbose=False)],
        )
        losses, _ = scores.values()
        tried.append((min(losses), options | {"n_estimators": len(losses)}))
    return _lightgbm(sample, **min(tried, key=lambda each: each[0])[1])


def _ebm(sample: Sample) -> Any:
    from interpret import glassbox

    numeric = sample.task == "regression"
    kind = glassbox.ExplainableBoostingRegressor if numeric else glassbox.ExplainableBoostingClassifier
    return kind(outer_bags=1, n_jobs=1).fit(sample.X, sample.y)


METHODS: dict[str, Callable[[Sample], Any]] = {
    "fedelm": _federated,
    "random": partial(_federated, layer="random", loss="squared"),
    "linear": _linear,
    "LightGBM": _lightgbm,
    "tuned": _tuned_lightgbm,
    "EBM": _ebm,
}
SCORES = {"regression": r2_score, "binary": roc_auc_score, "multiclass": accuracy_score}


def measure(data: Path, seed: int, method: str, table: str) -> Iterator[Record]:
    training, test = split(data, table, seed)
    binary = test.task == "binary"
    began = time.perf_counter(), time.process_time()
    model = METHODS[method](training)
    trained = time.perf_counter(), time.process_time()
    found = model.predict_proba(test.X)[:, 1] if binary else model.predict(test.X)
    record = {
        "seconds": trained[0] - began[0],
        "cpu": trained[1] - began[1],
        "predict_cpu": time.process_time() - trained[1],
        "score": float(SCORES[test.task](test.y, found)),
        "log_loss": float(log_loss(test.y, found)) if binary else None,
    }
    if isinstance(model, Model):
        forest, summary = model.layer.forest, model.summary
        record |= {
            "neurons": model.neurons_kept,
            "leaves": forest.leaves if forest else 0,
            "gap": summary.gap,
        }
        record |= {"exchanges": summary.rounds, "MB": sum(size for _, size in summary.bytes_by_request) / 1e6}
        if test.task == "regression":
            record["coverage"] = float(test.y.between(*model.predict_interval(test.X, 0.9)).mean())
    yield record
