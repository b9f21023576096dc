"""Pooled training, beside hpelm, scikit-learn, skglm and the bare BLAS product."""

import multiprocessing
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa
from sklearn.linear_model import MultiTaskElasticNet
from sklearn.preprocessing import label_binarize, minmax_scale

import fedelm
from benchmarks.common import clock, synthetic, thesis_features, timed, training_rows
from fedelm.arrays import Array
from fedelm.optim.central import CentralSolver
from fedelm.optim.penalty import Penalty
from fedelm.optim.terms import Moments, SquaredTerm
from fedelm.options import Precision
from fedelm.threads import cores, single_threaded_blas

NEURONS = 1000
LAMBDA2 = 0.1
PEER_SECONDS = 20.0
THESIS_C = (0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)


def ridge(data: Path, scratch: Path) -> Iterator[str]:
    import hpelm

    X, T = synthetic(100_000, 32, 10)

    def peer(precision: str) -> None:
        model = hpelm.ELM(32, 10, precision=precision, norm=LAMBDA2)
        model.add_neurons(NEURONS, "sigm")
        model.train(X, T, "r")

    for precision in get_args(Precision):
        estimator = fedelm.ELMRegressor(
            layer="random", neurons=NEURONS, scale=1.0, C=1.0, lambda1=0.0, precision=precision
        )
        H = np.random.default_rng(0).random((len(X), NEURONS), dtype=precision)
        works = partial(estimator.fit, X, T), partial(peer, precision), partial(np.matmul, H.T, H)
        # They take turns, so that a busy spell of the host slows all alike.
        ours, theirs, product = np.min([[timed(work)[0] for work in works] for _ in range(4)], axis=0)
        yield (
            f"{precision}: fedelm {ours:.2f} s; hpelm {theirs:.2f} s ({theirs / ours:.2f} times as long); "
            f"bare product {product:.2f} s (fedelm takes {ours / product:.2f} times that)"
        )


def single_precision_error(data: Path, scratch: Path) -> Iterator[str]:
    """How far the true objective of a single-precision model lies above the optimum."""
    X, T = synthetic(100_000, 32, 10)
    for C in (1.0, 100.0):
        objectives = []
        for precision in get_args(Precision):
            estimator = fedelm.ELMRegressor(
                layer="random", scale=1.0, C=C, lambda1=0.3, tol=1e-8, precision=precision
            )
            model = estimator.fit(X, T).model_
            B = np.vstack([model.intercept, model.weights])[:, None]
            loss = np.sum(((estimator.predict(X) - T) / model.encoding.target_spreads) ** 2) / 2
            objectives.append(C * loss + Penalty(0.3, LAMBDA2, intercept=True).value(B)[0])
        excess = objectives[1] / objectives[0] - 1
        yield f"C = {C:g}: reports a gap of {estimator.gap_:.0e}, and is {excess:.0e} above"


def group_sparse(data: Path, scratch: Path) -> Iterator[str]:
    import skglm

    H, T = _thesis_problem(training_rows(data, "satimage"))
    C, lambda1 = 10.0, 0.163
    seconds, solution = timed(partial(fedelm.solve, H, T, C=C, lambda1=lambda1, lambda2=LAMBDA2, tol=1e-6), 3)
    yield f"fedelm {seconds:.2f} s to a certified gap of {solution.gap:.0e}"

    # Both peers divide the loss by the rows. skglm has no ridge term here, so it gets it as extra rows.
    penalties = lambda1 + LAMBDA2
    net = MultiTaskElasticNet(penalties / (C * len(H)), l1_ratio=lambda1 / penalties, max_iter=10, tol=0)
    taller = (
        np.vstack([H, (LAMBDA2 / C) ** 0.5 * np.eye(NEURONS)]),
        np.vstack([T, np.zeros((NEURONS, T.shape[1]))]),
    )
    lasso = skglm.MultiTaskLasso(lambda1 / (C * len(taller[0])), max_iter=1, max_epochs=50, tol=1e-12)
    for name, peer, (features, targets) in (("scikit-learn", net, (H, T)), ("skglm", lasso, taller)):
        spent, B = _run_for(max(PEER_SECONDS, 50 * seconds), peer, np.asfortranarray(features), targets)
        objective = C / 2 * np.sum((H @ B - T) ** 2) + Penalty(lambda1, LAMBDA2).value(B[:, None])[0]
        excess = objective / solution.objective - 1
        yield f"{name} is {excess:.1e} too high after {spent:.0f} s ({spent / seconds:.0f} times as long)"


def thesis_grid(data: Path, scratch: Path) -> Iterator[str]:
    """14 values of C, 100 of lambda1 and 5 folds, each solved to a certified gap of 1e-4 and validated."""
    table = training_rows(data, "svmguide2")
    H, T = _thesis_problem(table.take(np.random.default_rng(0).permutation(len(table))[:197]))
    with ProcessPoolExecutor(cores(), multiprocessing.get_context("spawn")) as pool:
        each = pool.map if cores() > 1 else map
        seconds, paths = timed(lambda: list(each(partial(_path, H, T), THESIS_C)))
    accuracies, certified, iterations = np.concatenate(paths).T
    yield (
        f"{seconds:.0f} s for {iterations.sum():,.0f} iterations; {certified.mean():.1%} certified; "
        f"best accuracy {accuracies.max():.3f}"
    )


def _path(H: Array, T: Array, C: float) -> list[tuple[float, bool, int]]:
    folds = np.arange(len(H)) % 5
    trains = [Moments.of_rows(H[folds != fold], T[folds != fold]) for fold in range(5)]
    solver, results = CentralSolver(SquaredTerm(trains), np.zeros((NEURONS, 5, T.shape[1]))), []
    with single_threaded_blas():
        for lambda1 in np.geomspace(100, 0.0001, 100):
            solution = solver.solve(C, Penalty(lambda1, LAMBDA2), fedelm.SolverOptions())
            scores = np.einsum("il,lim->im", H, solution.weights[:, folds])
            accuracy = float(np.mean(scores.argmax(axis=1) == T.argmax(axis=1)))
            results.append((accuracy, solution.converged, solution.iterations))
    return results


def _thesis_problem(table: pa.Table) -> tuple[Array, Array]:
    X = minmax_scale(np.column_stack(table.drop_columns("class").columns), (-1, 1))
    labels = table["class"].to_numpy()
    H = thesis_features(X, NEURONS, np.random.default_rng(0))
    return H, label_binarize(labels, classes=np.unique(labels), neg_label=-1).astype(float)


def _run_for(seconds: float, peer: Any, H: Array, T: Array) -> tuple[float, Array]:
    """Continue a peer's fit until the time is up. A first call, which may compile, is not counted."""
    peer.set_params(fit_intercept=False, warm_start=True)
    with warnings.catch_warnings(action="ignore"):
        peer.fit(H, T)
        start = clock()
        while clock() - start < seconds:
            peer.fit(H, T)
    return clock() - start, peer.coef_.T
