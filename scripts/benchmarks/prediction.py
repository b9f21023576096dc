"""Predicting one record and a million rows, beside the quickest LightGBM that is as accurate."""

import itertools
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import fedelm
from benchmarks.boosting import METHODS, SAMPLING, SCORES, Sample, split
from benchmarks.common import timed
from fedelm.threads import cores

SMALL = "tables/adult", "tables/hotel", "tables/california"
RECORDS, MILLION = 500, 1_000_000
PEER_ROWS = 100_000
"""LightGBM's time is in proportion to the rows, so it is taken on this many."""


def one_record(data: Path, scratch: Path) -> Iterator[str]:
    """Each call gets a row that it has not seen. LightGBM has its default 100 trees."""
    for table in SMALL:
        training, test = split(data, table, 0)
        model, peer = METHODS["fedelm"](training), METHODS["LightGBM"](training)
        numbers = test.X.apply(lambda column: column.cat.codes if column.dtype == "category" else column)
        kind = fedelm.ELMRegressor if test.task == "regression" else fedelm.ELMClassifier
        estimator = kind().fit(numbers[RECORDS:].to_numpy(float), test.y[RECORDS:])
        arrow = pa.Table.from_pandas(test.X[:RECORDS], preserve_index=False)
        forms: dict[str, tuple[Any, Callable[[int], Any]]] = {
            "LightGBM on a frame": (peer, partial(_row, test.X)),
            "a frame": (model, partial(_row, test.X)),
            "a dict": (model, arrow.to_pylist().__getitem__),
            "an Arrow table": (model, partial(arrow.slice, length=1)),
            "an array": (estimator, partial(_row, numbers.to_numpy(float))),
        }
        for method in ["predict"] + ["predict_proba"] * (test.task == "binary"):
            ms = {
                form: _each_call(getattr(predictor, method), [*map(row, range(RECORDS))])
                for form, (predictor, row) in forms.items()
            }
            theirs = ms["LightGBM on a frame"]
            figures = (f"{form} {each:.2f} ms ({each / theirs:.2f})" for form, each in ms.items())
            yield f"{table}, {method}: {', '.join(figures)}"
    model.save(ours := scratch / "model.parquet")
    peer.booster_.save_model(peers := scratch / "model.txt")
    record = arrow.to_pylist()[0]
    first = _new_process(f"import fedelm; fedelm.load({str(ours)!r}).predict({record})")
    theirs = _new_process(
        f"import lightgbm; lightgbm.Booster(model_file={str(peers)!r}).predict([{[*record.values()]}])"
    )
    yield f"a new process's first prediction: {first:.2f} s, {first / theirs:.2f} of LightGBM's"


def _row(rows: Any, index: int) -> Any:
    return rows[index : index + 1]


def _each_call(predict: Callable[[Any], object], records: Sequence[object]) -> float:
    """The median, in milliseconds."""
    with warnings.catch_warnings(action="ignore"):
        return 1000 * float(np.median([timed(partial(predict, record))[0] for record in records]))


def _new_process(program: str) -> float:
    return timed(partial(subprocess.check_call, [sys.executable, "-c", program]), 3)[0]


def million_rows(data: Path, scratch: Path, tables: Sequence[str] = SMALL) -> Iterator[str]:
    """The test rows, drawn again and again, in one pandas frame. Both use all cores."""
    for table in tables:
        training, test = split(data, table, 0)
        model = METHODS["fedelm"](training)
        yield f"{table}: {compared(model, peers(training, test, _score(model, test)), test)}"


flights = partial(million_rows, tables=["large/flights"])
air = partial(million_rows, tables=["large/air"])


def compared(model: Any, candidates: list[Any], test: Sample) -> str:
    rows = test.X.iloc[np.random.default_rng(0).integers(len(test.X), size=MILLION)]
    seconds = [timed(partial(_predicted, each, rows[:PEER_ROWS], test), 2)[0] for each in candidates]
    peer, theirs = candidates[np.argmin(seconds)], min(seconds) * MILLION / PEER_ROWS
    ours = timed(partial(_predicted, model, rows, test), 2)[0]
    return (
        f"{ours:.1f} s, {ours / theirs:.2f} of LightGBM's {theirs:.1f} s. It has {peer.best_iteration_} "
        f"trees of {peer.num_leaves} leaves, and scores {_score(peer, test):.4f} against "
        f"{_score(model, test):.4f}"
    )


def peers(training: Sample, test: Sample, goal: float) -> list[Any]:
    """LightGBM in each size of tree, stopped once it has the goal's score on the test rows themselves.

    If no size gets there, the one that comes nearest.
    """
    import lightgbm

    binary = test.task == "binary"
    kind = lightgbm.LGBMClassifier if binary else lightgbm.LGBMRegressor

    def stop(progress: Any) -> None:
        value = (results := progress.evaluation_result_list)[0][2]
        if (value if binary else 1 - value / test.y.var(ddof=0)) >= goal:
            raise lightgbm.callback.EarlyStopException(progress.iteration, results)

    grid = [(255, 0.1)] if training.large else itertools.product((7, 31, 127), (0.05, 0.1, 0.2))
    found = [
        kind(
            num_leaves=leaves,
            learning_rate=rate,
            n_estimators=1000,
            metric="auc" if binary else "l2",
            n_jobs=cores(),
            verbose=-1,
            **SAMPLING,
        ).fit(
            training.X,
            training.y,
            eval_set=[(test.X, test.y)],
            callbacks=[stop, lightgbm.early_stopping(30, verbose=False)],
        )
        for leaves, rate in grid
    ]
    scores = [_score(peer, test) for peer in found]
    return [peer for peer, score in zip(found, scores, strict=True) if score >= min(goal, max(scores))]


def _predicted(model: Any, rows: pd.DataFrame, test: Sample) -> Any:
    return model.predict_proba(rows)[:, 1] if test.task == "binary" else model.predict(rows)


def _score(model: Any, test: Sample) -> float:
    return float(SCORES[test.task](test.y, _predicted(model, test.X, test)))
