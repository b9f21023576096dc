"""Accuracy under differential privacy, beside diffprivlib's regressions on the pooled rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

import fedelm_sites
from fedelm.arrays import Array

ROWS, SITES, RUNS = 10_000, 4, 5
EPSILONS = (0.25, 0.5, 1, 2, 4)
CURVES = ("adult", "credit", "rain", "california")


def all_tables(data: Path, scratch: Path) -> Iterator[str]:
    for name in pd.read_csv(data / "tables" / "index.csv")["name"]:
        yield f"{name}, epsilon 1: {_federated(data, name, epsilon=1)}"


def epsilons(data: Path, scratch: Path) -> Iterator[str]:
    for name in CURVES:
        for epsilon in EPSILONS:
            yield f"{name}, epsilon {epsilon:g}: {_federated(data, name, epsilon=epsilon)}"
        yield f"{name}, epsilon 1, trusting no site: {_federated(data, name, epsilon=1, honest_sites=1)}"


def pooled_peer(data: Path, scratch: Path) -> Iterator[str]:
    """It has pure epsilon, one curator, and the best of three penalties as the test rows judge them."""
    from diffprivlib.models import LogisticRegression as Private

    index = pd.read_csv(data / "tables" / "index.csv")
    for name in index["name"][index["task"] == "binary"]:
        table = _table(data, name)
        numbers = table.drop(columns="y").select_dtypes("number")
        scaled = (2 * (numbers - numbers.min()) / (numbers.max() - numbers.min()) - 1).fillna(0)
        levels = table.drop(columns=["y", *numbers])
        X = np.hstack([scaled, *([pd.get_dummies(levels)] if levels.shape[1] else [])], dtype=float)
        y, scores = table["y"].to_numpy(), np.zeros((RUNS, 3))
        for run, (train, test) in enumerate(_splits(len(table))):
            for at, C in enumerate((0.001, 0.03, 1.0)):
                model = Private(epsilon=1, data_norm=(table.shape[1] - 1) ** 0.5, C=C, max_iter=300)
                scores[run, at] = roc_auc_score(
                    y[test], model.fit(X[train], y[train]).decision_function(X[test])
                )
        means = scores.mean(axis=0)
        yield f"{name}, epsilon 1: AUC {means.max():.3f} ({means[-1]:.3f} with its default penalty)"


def _table(data: Path, name: str) -> pd.DataFrame:
    return pd.read_parquet(data / "tables" / f"{name}.parquet")


def _splits(rows: int) -> Iterator[list[Any]]:
    """A table of under twice `ROWS` is halved."""
    return (
        np.split(np.random.default_rng(run).permutation(rows), [min(ROWS, rows // 2)]) for run in range(RUNS)
    )


def dictionary_of(table: pd.DataFrame) -> dict[str, Any]:
    """The whole table's ranges and levels stand for what would be publicly known."""
    fields = []
    for name, column in table.items():
        values = column.dropna()
        if pd.api.types.is_numeric_dtype(column):
            kind = "number" if (values % 1).any() else "integer"
            limits: dict[str, Any] = {"minimum": float(values.min()), "maximum": float(values.max())}
        else:
            kind, limits = "string", {"enum": sorted(set(map(str, values)))}
        fields.append({"name": name, "type": kind, "constraints": limits})
    return {"fields": fields}


def _federated(data: Path, name: str, **options: Any) -> str:
    table, figures, exchanges = _table(data, name), [], 0
    dictionary = dictionary_of(table)
    for train, test in _splits(len(table)):
        rows, truth = table.iloc[train].sort_values("y"), table["y"].to_numpy()[test]
        sites = [rows.iloc[part] for part in np.array_split(np.arange(len(rows)), SITES)]
        model = fedelm_sites.train(
            sites, target="y", dictionary=dictionary, observer=lambda _: None, **options
        )
        exchanges, unseen = max(exchanges, model.summary.rounds), table.iloc[test]
        if model.schema.task == "regression":
            low, high = model.predict_interval(unseen)
            figures.append(
                [r2_score(truth, model.predict(unseen)), np.mean((low <= truth) & (truth <= high))]
            )
        else:
            risks: Array = model.predict_proba(unseen)[:, 1]
            line = LogisticRegression(C=np.inf).fit(logit(risks)[:, None], truth)
            figures.append([roc_auc_score(truth, risks), line.coef_.item()])
    (score, check), spread = np.mean(figures, axis=0), np.std(figures, axis=0, ddof=1)[0]
    names = ("R2", "coverage of 90%") if model.schema.task == "regression" else ("AUC", "calibration slope")
    return f"{names[0]} {score:.3f} (SD {spread:.3f}), {names[1]} {check:.2f}, {exchanges} exchanges"
