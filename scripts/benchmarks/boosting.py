"""One method on one table: half the rows train, and the other half score it."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import log_loss, r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fedelm_sites
from benchmarks.common import dealt
from experiments.journal import Record
from fedelm.model.network import Model

SITES = 4
GRID = [{"num_leaves": leaves, "min_child_samples": rows} for leaves in (7, 31, 127) for rows in (10, 50)]


def _federated(X: pd.DataFrame, y: pd.Series, binary: bool, **options: Any) -> Model:
    table = pa.Table.from_pandas(X.assign(y=y).sort_values("y", kind="stable"), preserve_index=False)
    categories, task = list(X.select_dtypes("category")), "classification" if binary else "regression"
    with tempfile.TemporaryDirectory() as folder:
        sites = dealt(table, SITES, Path(folder))
        return fedelm_sites.train(
            sites, target="y", task=task, categorical=categories, engine="inline", **options
        )


def _linear(X: pd.DataFrame, y: pd.Series, binary: bool) -> Any:
    levels = OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    model = (
        LogisticRegressionCV(Cs=5, cv=3, scoring="neg_log_loss", max_iter=500)
        if binary
        else RidgeCV(np.logspace(-3, 5, 9))
    )
    return make_pipeline(
        make_column_transformer(levels, remainder=numbers, sparse_threshold=0.3 * binary), model
    ).fit(X, y)


def _lightgbm(X: pd.DataFrame, y: pd.Series, binary: bool, **options: Any) -> Any:
    import lightgbm

    kind = lightgbm.LGBMClassifier if binary else lightgbm.LGBMRegressor
    return kind(verbose=-1, n_jobs=1, **options).fit(X, y)


def _tuned_lightgbm(X: pd.DataFrame, y: pd.Series, binary: bool) -> Any:
    """The size of a tree and of a leaf from a grid, and the number of trees, by 3-fold cross-validation."""
    import lightgbm

    tried = []
    for setting in GRID:
        options = setting | {
            "learning_rate": 0.05,
            "colsample_bytree": 0.7,
            "subsample": 0.8,
            "subsample_freq": 1,
        }
        scores: Any = lightgbm.cv(
            options | {"objective": "binary" if binary else "regression", "verbose": -1, "n_jobs": 1},
            lightgbm.Dataset(X, y),
            num_boost_round=1500,
            nfold=3,
            stratified=binary,
            callbacks=[lightgbm.early_stopping(30, verbose=False)],
        )
        losses, _ = scores.values()
        tried.append((min(losses), options | {"n_estimators": len(losses)}))
    return _lightgbm(X, y, binary, **min(tried, key=lambda each: each[0])[1])


def _ebm(X: pd.DataFrame, y: pd.Series, binary: bool) -> Any:
    from interpret import glassbox

    kind = glassbox.ExplainableBoostingClassifier if binary else glassbox.ExplainableBoostingRegressor
    return kind(outer_bags=1, n_jobs=1).fit(X, y)


METHODS: dict[str, Callable[[pd.DataFrame, pd.Series, bool], Any]] = {
    "fedelm": _federated,
    "random": partial(_federated, loss="squared"),
    "linear": _linear,
    "LightGBM": _lightgbm,
    "tuned": _tuned_lightgbm,
    "EBM": _ebm,
}


def measure(data: Path, seed: int, method: str, table: str) -> Iterator[Record]:
    rows = pd.read_parquet(data / "tables" / f"{table}.parquet")
    binary = pd.read_csv(data / "tables" / "index.csv", index_col="name").loc[table, "task"] == "binary"
    rows = rows.iloc[np.random.default_rng(seed).permutation(len(rows))]
    y = rows.pop("y")
    y = (y == y.max()).astype(int) if binary else y
    labels = rows.select_dtypes(exclude="number")
    rows = rows.astype(dict.fromkeys(rows.select_dtypes("number"), float))
    X, half = (
        rows.assign(
            **{name: pd.Categorical(rows[name].to_numpy(object, na_value=np.nan)) for name in labels}
        ),
        len(rows) // 2,
    )
    began = time.perf_counter(), time.process_time()
    model = METHODS[method](X[:half], y[:half], binary)
    trained = time.perf_counter(), time.process_time()
    found = model.predict_proba(X[half:])[:, 1] if binary else model.predict(X[half:])
    record = {
        "seconds": trained[0] - began[0],
        "cpu": trained[1] - began[1],
        "predict_cpu": time.process_time() - trained[1],
        "score": float((roc_auc_score if binary else r2_score)(y[half:], found)),
        "log_loss": float(log_loss(y[half:], found)) if binary else None,
    }
    if isinstance(model, Model):
        record |= {"neurons": model.neurons_kept, "exchanges": model.summary.rounds, "gap": model.summary.gap}
        if not binary:
            record["coverage"] = float(y[half:].between(*model.predict_interval(X[half:], 0.9)).mean())
    yield record
