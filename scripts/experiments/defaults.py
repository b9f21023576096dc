"""fedelm with its defaults, and scikit-learn on the pooled rows, on the papers' measures."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from experiments.journal import Record
from experiments.measuring import across_sites, pooled
from experiments.sets import Data, Split
from fedelm import ELMClassifier, ELMRegressor

OUTLIERS = (0.0, 0.2, 0.4)
SORTED_SITES = 4


def classification(data: Data, dataset: str, seed: int) -> Iterator[Record]:
    # Calibration never changes which class wins.
    yield {"method": "fedelm"} | pooled(ELMClassifier(seed=seed, calibrate=False), data.split(dataset, seed))


def sorted_sites(data: Data, dataset: str, seed: int) -> Iterator[Record]:
    """The thesis's layer and loss, tuned on the pooled rows, and that setting on sites sorted by class."""
    split = data.split(dataset, seed)
    tuned = pooled(ELMClassifier(layer="random", loss="squared", seed=seed, calibrate=False), split)
    yield {"method": "fedelm"} | tuned
    setting = {name: tuned[name] for name in ("scale", "C", "lambda1")}
    yield {"method": "fedelm, sorted"} | across_sites(
        split, SORTED_SITES, by_class=True, seed=seed, **setting
    )


def regression(data: Data, dataset: str, outliers: float, seed: int) -> Iterator[Record]:
    split = data.split(dataset, seed).with_outliers(outliers, seed)
    yield {"method": "fedelm"} | pooled(ELMRegressor(loss="l21", seed=seed), split)


def classification_peers(data: Data, dataset: str, seed: int) -> Iterator[Record]:
    split = data.split(dataset, seed)
    yield {"method": "logistic"} | pooled(_standardising(LogisticRegression(max_iter=1000)), split)
    yield {"method": "boosting"} | pooled(HistGradientBoostingClassifier(**_boosting(split, seed)), split)


def regression_peers(data: Data, dataset: str, outliers: float, seed: int) -> Iterator[Record]:
    split = data.split(dataset, seed).with_outliers(outliers, seed)
    ridge = RidgeCV(np.logspace(-3, 5, 17))
    yield {"method": "ridge"} | pooled(_standardising(ridge), split)
    boosting = HistGradientBoostingRegressor(loss="absolute_error", **_boosting(split, seed))
    yield {"method": "boosting"} | pooled(MultiOutputRegressor(boosting), split)


def _boosting(split: Split, seed: int) -> dict[str, int]:
    """With the default of 20 rows in a leaf, the smallest sets could not be split at all."""
    return {"min_samples_leaf": min(20, len(split.y) // 10), "random_state": seed}


def _standardising(estimator: Any) -> Any:
    levels = OneHotEncoder(handle_unknown="ignore"), make_column_selector(dtype_include="category")
    return make_pipeline(make_column_transformer(levels, remainder=StandardScaler()), estimator)
