"""The public data sets, split as the thesis and FLamby split them, and the published figures."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler

from benchmarks.common import contaminated
from fedelm.model.network import Labels


@dataclass(frozen=True)
class Split:
    """Targets are a vector of classes, or rows x targets of numbers."""

    X: pd.DataFrame
    y: Labels
    X_test: pd.DataFrame
    y_test: Labels

    def with_outliers(self, share: float, seed: int) -> Self:
        return replace(self, y=contaminated(self.y, share, np.random.default_rng(seed)))

    def in_unit_range(self) -> Self:
        """The thesis's inputs: one number for each column, in [-1, 1] on the training rows."""
        scaler = MinMaxScaler((-1, 1)).set_output(transform="pandas")
        X = scaler.fit_transform(_as_codes(self.X))
        return replace(self, X=X, X_test=scaler.transform(_as_codes(self.X_test)))


@dataclass(frozen=True)
class Data:
    """The folder that docs/papers.md describes."""

    folder: Path

    @property
    def index(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / "benchmarks" / "index.csv", index_col="name")

    @property
    def published(self) -> pd.DataFrame:
        """The thesis's figures, for the sets that have a file. "DGR-ELM 2" is that method on two sites."""
        figures = pd.read_csv(self.folder / "benchmarks" / "published.csv")
        figures["method"] += figures.pop("processors").map(" {:.0f}".format, "ignore").fillna("")
        figures["outliers"] = figures.pop("outlier_fraction")
        return figures[figures["dataset"].isin(self.index.index)]

    def names(self, *, regression: bool) -> list[str]:
        """The thesis's sets of one kind, smallest first."""
        sets = self.index.dropna(subset="thesis_train_rows").sort_values("thesis_train_rows")
        return list(sets.index[(sets["task"] == "regression") == regression])

    def parameters(self, name: str, method: str) -> dict[str, Any]:
        """The values that the thesis chose by cross-validation. Its tau is C."""
        rows = self.published.query("dataset == @name and method == @method")
        chosen = rows.set_index("metric")["value"].rename({"tau": "C"})
        # OR-ELM's published errors rise with its tau, so that weighs the penalty, unlike in Equation 2.43.
        C = float(chosen["C"]) ** (-1 if method == "OR-ELM" else 1)
        return {"C": C, "lambda1": float(chosen.get("lambda1", 0))}

    def table(self, name: str) -> tuple[pd.DataFrame, list[str]]:
        """A set's rows, and the names of its targets."""
        rows = pd.read_parquet(self.folder / "benchmarks" / f"{name}.parquet")
        return rows, self.index.loc[name, "targets"].split("|")

    def split(self, name: str, seed: int) -> Split:
        """The official split or else a stratified one of the thesis's size. Training rows are shuffled."""
        entry, (rows, targets) = self.index.loc[name], self.table(name)
        rows = rows.dropna(subset=rows.select_dtypes("number").columns)
        X, y = rows.drop(columns=[*targets, "split"], errors="ignore"), rows[targets].to_numpy()
        X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
        classes = None if entry["task"] == "regression" else np.unique(y[:, 0], return_inverse=True)[1]
        y = y.astype(float) if classes is None else classes
        if "split" in rows:
            test = (rows["split"] == "test").to_numpy()
            train = np.random.default_rng(seed).permutation(np.flatnonzero(~test))
            return Split(X.iloc[train], y[train], X[test], y[test])
        return _drawn(X, y, train_size=int(entry["thesis_train_rows"]), random_state=seed, stratify=classes)


def _drawn(X: pd.DataFrame, y: Labels, **options: Any) -> Split:
    X, X_test, y, y_test = train_test_split(X, y, **options)
    return Split(X, y, X_test, y_test)


def _as_codes(X: pd.DataFrame) -> pd.DataFrame:
    return X.assign(**{name: X[name].cat.codes for name in X.select_dtypes("category")})
