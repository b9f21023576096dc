"""Accuracy under differential privacy, beside diffprivlib's logistic regression on the pooled rows."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score, roc_auc_score

import fedelm_sites
from fedelm.model.network import Model

ROWS, SITES, RUNS = 10_000, 4, 5
EPSILONS = (0.25, 0.5, 4)
CURVES = ("adult", "credit", "rain", "california")
OF_THE_PAPERS = ("magic", "cod_rna", "svmguide1", "satimage", "space_ga")


def all_tables(data: Path, scratch: Path) -> Iterator[str]:
    for name in pd.read_csv(data / "tables" / "index.csv")["name"]:
        yield f"{name}, epsilon 1: {_federated(_table(data, name), epsilon=1)}"


def papers_tables(data: Path, scratch: Path) -> Iterator[str]:
    index = pd.read_csv(data / "benchmarks" / "index.csv", index_col="name")
    for name in OF_THE_PAPERS:
        table = pd.read_parquet(data / "benchmarks" / f"{name}.parquet")
        y, task = table.pop(index["targets"][name]), index["task"][name]
        labels = {"binary": 1 * (y == y.max()), "multiclass": "class " + y.astype(str)}
        table = table.drop(columns="split", errors="ignore").assign(y=labels.get(task, y))
        yield f"{name}, epsilon 1: {_federated(table, epsilon=1)}"


def epsilons(data: Path, scratch: Path) -> Iterator[str]:
    for name in CURVES:
        for epsilon in EPSILONS:
            yield f"{name}, epsilon {epsilon:g}: {_federated(_table(data, name), epsilon=epsilon)}"
        alone = _federated(_table(data, name), epsilon=1, honest_sites=1)
        yield f"{name}, epsilon 1, trusting no site: {alone}"


def pooled_peer(data: Path, scratch: Path) -> Iterator[str]:
    """It has pure epsilon, one curator, and the best of three penalties as the test rows judge them."""
    try:
        from diffprivlib.models import LogisticRegression as Private
    except ImportError:
        yield "not measured: it needs an environment with diffprivlib and scikit-learn==1.6.1"
        return

    index = pd.read_csv(data / "tables" / "index.csv")
    for name in index["name"][index["task"] == "binary"]:
        table = _table(data, name)
        numbers = table.drop(columns="y").select_dtypes("number")
        scaled = (2 * (numbers - numbers.min()) / (numbers.max() - numbers.min()) - 1).fillna(0)
        X = pd.get_dummies(table.drop(columns="y").assign(**scaled)).to_numpy(float)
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


def _federated(table: pd.DataFrame, **options: Any) -> str:
    dictionary, runs, exchanges = dictionary_of(table), [], 0
    for train, test in _splits(len(table)):
        rows = table.iloc[train].sort_values("y")
        sites = [rows.iloc[part] for part in np.array_split(np.arange(len(rows)), SITES)]
        model = fedelm_sites.train(
            sites, target="y", dictionary=dictionary, observer=lambda _: None, **options
        )
        exchanges = max(exchanges, model.summary.rounds)
        runs.append(_scores(model, table.iloc[test]))
    scores = pd.DataFrame(runs)
    figures = (f"{name} {own.mean():.3f} (SD {own.std():.3f})" for name, own in scores.items())
    return f"{', '.join(figures)}, {exchanges} exchanges"


def _scores(model: Model, rows: pd.DataFrame) -> dict[str, float]:
    """How well the model predicts, and whether it is as sure as it should be."""
    truth = rows["y"].to_numpy()
    if model.schema.task == "regression":
        low, high = model.predict_interval(rows)
        covered = (low <= truth) & (truth <= high)
        return {"R2": r2_score(truth, model.predict(rows)), "coverage of 90%": covered.mean()}
    P = model.predict_proba(rows)
    if P.shape[1] > 2:
        return {"accuracy": np.mean(model.predict(rows) == truth), "confidence": P.max(axis=1).mean()}
    line = LogisticRegression(C=np.inf).fit(logit(P[:, 1:]), truth)
    return {"AUC": roc_auc_score(truth, P[:, 1]), "calibration slope": line.coef_.item()}
