"""Fitting one model, on pooled rows or across sites, and recording how it did."""

import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

import fedelm_sites
from benchmarks.common import dealt
from experiments.journal import Record
from experiments.sets import Split
from fedelm import Model
from fedelm.arrays import Array


def arrmse(T: Array, predictions: Array) -> float:
    """The mean over the targets of the root mean squared error, relative to that of the target's mean."""
    errors = np.mean((predictions.reshape(T.shape) - T) ** 2, axis=0)
    return float(np.mean(np.sqrt(errors / T.var(axis=0))))


def pooled(estimator: Any, split: Split) -> Record:
    """Fit a scikit-learn estimator, which may be one of fedelm's."""
    return _measured(lambda: estimator.fit(split.X, split.y), split)


def across_sites(split: Split, sites: int | Sequence[int], *, by_class: bool, **options: Any) -> Record:
    """Train a classifier on runs of the rows: so many equal ones, or runs of the given lengths."""
    table = pa.Table.from_pandas(split.X, preserve_index=False).append_column("label", [split.y])
    order = np.argsort(split.y, kind="stable") if by_class else np.arange(len(table))
    with tempfile.TemporaryDirectory() as folder:
        paths = dealt(table.take(order), sites, Path(folder))
        options |= {"target": "label", "task": "classification", "engine": "inline", "calibrate": False}
        return _measured(lambda: fedelm_sites.train(paths, **options), split)


def _measured(fit: Callable[[], Any], split: Split) -> Record:
    start = time.process_time()
    fitted = fit()
    trained = time.process_time()
    predictions = fitted.predict(split.X_test)
    record: Record = {"train_seconds": trained - start, "test_seconds": time.process_time() - trained}
    for part, y, found in ("train", split.y, fitted.predict(split.X)), ("test", split.y_test, predictions):
        if y.ndim == 1:
            record[f"{part}_accuracy"] = 100 * float(np.mean(found == y))
        else:
            record[f"{part}_arrmse"] = arrmse(y, found)
    model = getattr(fitted, "model_", fitted)
    if isinstance(model, Model):
        summary = model.summary
        record |= {name: getattr(summary, name) for name in ("scale", "C", "lambda1", "gap", "converged")}
        record |= {"neurons": model.neurons_kept, "rounds": len(summary.gaps)}
    return record
