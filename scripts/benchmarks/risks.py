"""Whether the default's risks can be trusted: for a rare outcome, another seed, and a wild cell."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import scipy.optimize
import scipy.special
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, r2_score, roc_auc_score

import fedelm_sites
from benchmarks.common import dealt
from benchmarks.federated import HOSPITALS
from fedelm import ELMRegressor
from fedelm.arrays import Array

PREVALENCES = {0.005: 24_000, 0.02: 6_000, 0.05: 6_000, 0.3: 2_000}
"""With the training rows, which hold at least 100 events."""
INPUTS, TEST_ROWS, DRAWS = 12, 100_000, 4


def rare_outcomes(data: Path, scratch: Path) -> Iterator[str]:
    for prevalence, rows in PREVALENCES.items():
        draws = [_beside_logistic_regression(prevalence, rows, seed, scratch) for seed in range(DRAWS)]
        auc, loss, slope = np.mean(draws, axis=0)
        yield (
            f"{prevalence:.1%} of {rows:,} rows: AUC {auc:+.4f} and log loss {loss:+.2%} "
            f"beside logistic regression's, calibration slope {slope:.2f}"
        )


def _beside_logistic_regression(prevalence: float, rows: int, seed: int, scratch: Path) -> list[float]:
    random = np.random.default_rng(seed)
    X, direction = random.standard_normal((rows + TEST_ROWS, INPUTS)), random.standard_normal(INPUTS)
    signal = X @ direction / np.linalg.norm(direction)
    shift = scipy.optimize.brentq(lambda b: scipy.special.expit(signal + b).mean() - prevalence, -20, 20)
    y = (random.random(len(X)) < scipy.special.expit(signal + shift)).astype(int)
    table = pa.table([*X.T, y], names=[*(f"x{column}" for column in range(INPUTS)), "y"])
    model = fedelm_sites.train(dealt(table[:rows].sort_by("y"), 4, scratch), target="y", engine="inline")
    ours: Array = model.predict_proba(table[rows:])[:, 1]
    theirs = LogisticRegression(C=np.inf).fit(X[:rows], y[:rows]).predict_proba(X[rows:])[:, 1]
    truth = y[rows:]
    return [
        roc_auc_score(truth, ours) - roc_auc_score(truth, theirs),
        log_loss(truth, ours) / log_loss(truth, theirs) - 1,
        LogisticRegression(C=np.inf).fit(scipy.special.logit(ours)[:, None], truth).coef_.item(),
    ]


def seeds(data: Path, scratch: Path) -> Iterator[str]:
    paths = sorted(data.glob("heart-disease/*.csv"))
    models = (fedelm_sites.train(paths, engine="inline", seed=seed, **HOSPITALS) for seed in range(4))
    first, *others = (np.concatenate([model.predict_proba(path)[:, 1] for path in paths]) for model in models)
    moved = ", ".join(str(np.sum(np.abs(risks - first) > 0.1)) for risks in others)
    yield f"of {len(first)} patients, seeds 1, 2 and 3 move {moved} by over ten points from seed 0"


def wild_cell(data: Path, scratch: Path) -> Iterator[str]:
    random = np.random.default_rng(0)
    X = random.standard_normal((6_000, 5))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] / 2 + 0.1 * random.standard_normal(len(X))
    for cell in X[0, 0], 1e3, -1e9, 1e30:
        X[0, 0] = cell
        model = ELMRegressor().fit(X[:1000], y[:1000])
        yield f"one of 1,000 cells is {cell:.3g}: R2 {r2_score(y[1000:], model.predict(X[1000:])):.4f}"
