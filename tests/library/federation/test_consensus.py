"""The rounds, through real sites and messages, against CVXPY and the thesis's equations."""

import itertools

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oracle
from fedelm.features.pooled import InputStatistics
from fedelm.layers import LAYERS
from fedelm.layers.hidden import with_intercept
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from federations import blobs, curves, dealt, train


def matrices(model, table):
    """H and T of the whole problem, pruned neurons included, with the problem's settings for the oracle."""
    summary, options = model.summary, model.summary.options
    (rows,) = parse(open_source(table.combine_chunks()), model.schema)
    X, standard = model.encoding.features(rows), options.recipe == "standard"
    variances = np.average((X - np.average(X, 0, rows.weights)) ** 2, 0, rows.weights)
    inputs = InputStatistics(encoding=model.encoding, means=0 * variances, variances=variances)
    layer = LAYERS["random"].build(inputs, summary.scale, options)
    H = with_intercept(1 / (1 + np.exp(-X @ layer.weights - layer.biases)), standard)
    problem = {"loss": options.loss, "C": summary.C, "lambda1": summary.lambda1, "lambda2": options.lambda2}
    return (
        H,
        model.encoding.targets(rows),
        problem | {"norm": options.norm, "intercept": standard, "c": rows.weights},
    )


def true_objective(model, table):
    """The objective of the saved model, from its own predictions."""
    _, T, problem = matrices(model, table)
    B = np.vstack([model.intercept, model.weights])
    fitted = model.decision_function(table)
    return oracle.objective(B, np.zeros((len(T), len(B))), T - fitted, **problem | {"intercept": True})


# Under a robust loss, or with no ridge, the rounds are many. The pooled solver's tests cover every pairing.
@pytest.mark.parametrize(
    ("loss", "norm", "lambda2"),
    [
        *(("squared", norm, 0.1) for norm in itertools.product((1, 2, 3), repeat=2)),
        *((loss, (2, 1), 0.1) for loss in ("l21", "l1")),
        ("l21", (1, 3), 0.1),
        ("l1", (3, 2), 0.1),
        ("squared", (1, 2), 0.0),
        ("squared", (2, 1), 0.0),
        ("l21", (2, 1), 0.0),
    ],
)
def test_every_loss_and_penalty_matches_cvxpy_over_four_skewed_sites(loss, norm, lambda2):
    table = curves(48)
    model = train(
        dealt(table, 4, by="y"), ["y", "z"], neurons=6, loss=loss, norm=norm, lambda2=lambda2, tol=1e-5
    )
    H, T, problem = matrices(model, table)
    assert model.summary.converged
    assert true_objective(model, table) == pytest.approx(oracle.optimum(H, T, **problem), rel=1e-5)


@pytest.mark.parametrize("curvature", ["none", "moments", "gram"])
@pytest.mark.parametrize("loss", ["squared", "l21"])
def test_every_curvature_reaches_the_weighted_optimum(curvature, loss):
    table = blobs(120).append_column("w", pa.array(np.random.default_rng(0).integers(0, 4, 120) / 2))
    model = train(
        dealt(table, 3, by="y"), neurons=15, weight="w", loss=loss, curvature=curvature, max_rounds=3000
    )
    H, T, problem = matrices(model, table)
    assert model.summary.objective == pytest.approx(true_objective(model, table), rel=1e-9)
    assert -1e-7 <= 1 - oracle.optimum(H, T, **problem) / model.summary.objective <= model.summary.gap <= 1e-4


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    seed=st.integers(0, 10_000),
    recipe=st.sampled_from(["standard", "thesis"]),
    loss=st.sampled_from(["squared", "squared", "l21", "l1"]),
    curvature=st.sampled_from(["none", "moments", "gram"]),
    lambda2=st.sampled_from([0.0, 0.01, 1.0]),
    lambda1=st.sampled_from([0.05, 1.0, 10.0]),
    C=st.sampled_from([0.1, 1.0, 100.0]),
    max_rounds=st.integers(1, 40),
)
def test_the_gap_is_never_below_the_true_one(seed, **options):
    """The standard recipe has an intercept, and the thesis's has none. Classes are unequal, so it matters."""
    table = blobs(50, classes=4, seed=seed)
    model = train(
        dealt(table, 3, by="y"), neurons=10, positive=("0",), calibrate=False, tol=1e-9, seed=seed, **options
    )
    H, T, problem = matrices(model, table)
    assert model.summary.gap >= 1 - oracle.optimum(H, T, **problem) / true_objective(model, table) - 1e-12


def test_the_objective_does_not_depend_on_how_the_rows_are_dealt():
    table = blobs(640, classes=4)
    unequal = [table[:1], table[1:6], table[6:40], table[40:]]
    deals = [
        [table],
        dealt(table, 4),
        dealt(table, 4, by="y"),
        dealt(table, 16),
        dealt(table, 16, by="y"),
        unequal,
    ]
    summaries = [train(tables, calibrate=False).summary for tables in deals]
    assert all(summary.converged for summary in summaries)
    assert max(s.objective * (1 - s.gap) for s in summaries) <= min(s.objective for s in summaries)


@pytest.mark.parametrize("rounds", [1, 2, 9])
def test_without_curvature_or_acceleration_the_iterates_are_the_thesis_s(rounds):
    tables, C, lambda1, lambda2, rho = dealt(blobs(90), 3, by="y"), 2.0, 0.4, 0.1, 1.5
    plain = {"curvature": "none", "acceleration": False, "alpha": 1.0, "stop": "count", "calibrate": False}
    model = train(
        tables, neurons=12, C=C, lambda1=lambda1, rho=rho, max_rounds=rounds, recipe="thesis", **plain
    )
    H, T, _ = matrices(model, pa.concat_tables(tables))

    M, Hs, Ts = 3, np.split(H, 3), np.split(T, 3)
    Z, U = np.zeros((12, 3)), np.zeros((M, 12, 3))
    for _ in range(rounds):
        B = np.array(  # 3.20
            [
                np.linalg.inv(Hs[j].T @ Hs[j] + rho / C * np.eye(12))
                @ (Hs[j].T @ Ts[j] + rho / C * (Z - U[j]))
                for j in range(M)
            ]
        )
        W = B.mean(axis=0) + U.mean(axis=0)
        shrunk = np.maximum(1 - lambda1 / (M * rho) / np.linalg.norm(W, axis=1, keepdims=True), 0) * W  # 3.21
        Z = shrunk / (1 + lambda2 / (M * rho))
        U = U + B - Z  # 3.18
    np.testing.assert_allclose(model.weights, Z[Z.any(axis=1)], atol=1e-10)


def test_the_default_curvature_and_the_acceleration_each_save_rounds():
    tables = dealt(blobs(2000, classes=4), 4, by="y")
    default, *others = (
        len(train(tables, neurons=100, calibrate=False, max_rounds=200, **options).summary.gaps)
        for options in ({}, {"curvature": "none"}, {"acceleration": False})
    )
    assert default < 60
    assert default < min(others)


def test_ridge_on_the_pooled_gram_matrix_takes_no_round():
    table = curves()
    model = train(dealt(table, 3), "y", ignore=("z",), lambda1=0.0, curvature="gram")
    H, T, _ = matrices(model, table)
    assert "Step" not in dict(model.summary.bytes_by_request)
    np.testing.assert_allclose(
        model.weights, np.linalg.solve(H.T @ H + 0.1 * np.eye(41), H.T @ T)[1:], atol=1e-9
    )


def test_plain_elm_is_least_squares():
    table = curves()
    model = train(dealt(table, 3), "y", ignore=("z",), neurons=8, lambda1=0.0, lambda2=0.0, curvature="gram")
    H, T, _ = matrices(model, table)
    assert model.summary.gap is None
    np.testing.assert_allclose(model.weights, np.linalg.lstsq(H, T)[0][1:], rtol=1e-6)
