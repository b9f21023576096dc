import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import fedelm
import oracle

NORMS = list(itertools.product((1, 2, 3), repeat=2))
LOSSES = ["squared", "l21", "l1"]


@pytest.mark.parametrize(("rows", "neurons"), [(150, 40), (50, 60), (20, 80)])
@pytest.mark.parametrize(
    ("C", "lambda1", "lambda2"), [(1, 0.1, 0.1), (100, 0.5, 0.1), (1, 0.5, 0), (5, 0, 0.1)]
)
def test_squared_loss_matches_cvxpy(rows, neurons, C, lambda1, lambda2):
    H, T = oracle.elm_problem(rows, neurons, 3)
    problem = {"C": C, "lambda1": lambda1, "lambda2": lambda2}
    solution = fedelm.solve(H, T, **problem)
    assert solution.gap <= 1e-6
    assert solution.objective == pytest.approx(oracle.optimum(H, T, **problem), rel=1e-6)
    assert solution.objective == pytest.approx(oracle.objective(solution.weights, H, T, **problem), rel=1e-9)


@pytest.mark.parametrize("lambda2", [0.1, 0])
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_and_penalty_matches_cvxpy(loss, norm, lambda2):
    H, T = oracle.elm_problem(40, 8, 2)
    problem = {"loss": loss, "C": 2.0, "lambda1": 0.5, "lambda2": lambda2, "norm": norm}
    solution = fedelm.solve(H, T, tol=1e-5, **problem)
    assert solution.converged
    assert oracle.objective(solution.weights, H, T, **problem) == pytest.approx(
        oracle.optimum(H, T, **problem), rel=1e-5
    )


def test_ridge_is_direct_and_matches_scikit_learn():
    H, T = oracle.elm_problem(100, 30, 2)
    solution = fedelm.solve(H, T, C=4.0, lambda1=0.0, lambda2=0.2)
    assert solution.iterations == 0
    np.testing.assert_allclose(
        solution.weights, Ridge(0.05, fit_intercept=False).fit(H, T).coef_.T, atol=1e-9
    )


def test_plain_elm_is_the_minimum_norm_solution():
    H, T = oracle.elm_problem(20, 50, 2)
    solution = fedelm.solve(H, T, lambda1=0.0, lambda2=0.0)
    assert solution.gap is None
    np.testing.assert_allclose(solution.weights, np.linalg.pinv(H) @ T, rtol=1e-6)


def test_the_group_penalty_removes_whole_neurons():
    rows = fedelm.solve(*oracle.elm_problem(100, 60, 3), lambda1=1.0).weights != 0
    assert 0 < rows.all(axis=1).sum() == rows.any(axis=1).sum() < 60


@pytest.mark.parametrize("loss", LOSSES)
def test_zero_targets_give_zero_weights(loss):
    solution = fedelm.solve(oracle.elm_problem(30, 10, 2)[0], np.zeros(30), loss=loss)
    assert (solution.objective, solution.gap, solution.weights.shape) == (0, 0, (10, 1))


def test_stopping_by_count_and_by_the_thesis_residuals():
    H, T = oracle.elm_problem(100, 30, 2)
    plain = {"rho": 1.0, "alpha": 1.0, "acceleration": False}
    assert fedelm.solve(H, T, stop="count", max_rounds=7, **plain).iterations == 7
    solution = fedelm.solve(H, T, stop="residuals", tol=1e-3, absolute_tol=0.0, **plain)
    assert solution.converged
    assert 0 < solution.primal_residual <= 1.01e-3 * np.linalg.norm(solution.weights)
    assert not fedelm.solve(
        H, T, stop="residuals", tol=1e-3, absolute_tol=0.0, max_rounds=solution.iterations - 1, **plain
    ).converged


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([1e-6, 1e6]), st.sampled_from(LOSSES))
def test_the_units_of_the_targets_do_not_matter(seed, unit, loss):
    H, T = oracle.elm_problem(30, 8, 2, seed)
    scaled = {"lambda1": 0.3 * unit} if loss == "squared" else {"lambda1": 0.3 * unit, "C": unit}
    large = fedelm.solve(H, unit * T, loss=loss, tol=1e-4, **scaled)
    assert large.objective / unit**2 == pytest.approx(
        fedelm.solve(H, T, loss=loss, lambda1=0.3, tol=1e-4).objective, rel=1e-4
    )


@pytest.mark.parametrize(
    ("H", "T", "options", "cause"),
    [
        (np.ones((3, 2)), np.ones(4), {}, "N x L"),
        (np.full((3, 2), np.nan), np.ones(3), {}, "finite"),
        (np.ones((3, 2)), np.ones(3), {"C": 0}, "C"),
        (np.ones((3, 2)), np.ones(3), {"norm": (2, 4)}, "norm"),
        (np.ones((3, 2)), np.ones(3), {"loss": "l1", "lambda1": 0, "lambda2": 0}, "needs a penalty"),
    ],
)
def test_bad_input_names_its_cause(H, T, options, cause):
    with pytest.raises(fedelm.InputError, match=cause):
        fedelm.solve(H, T, **options)


@pytest.mark.parametrize(("C", "offset"), [(1e4, 0), (1e6, 0), (1e8, 0), (1, 1e6)])
def test_rounding_certifies_nothing_when_the_fit_is_nearly_exact(C, offset):
    x, random = np.linspace(-3, 3, 2000)[:, None], np.random.default_rng(0)
    H = np.hstack(
        [1 / (1 + np.exp(-x * random.normal(size=40) - random.normal(size=40))), x * 0 + 1 + offset]
    )
    T, problem = np.sin(x) + offset, {"C": C, "lambda1": 0.1}
    solution = fedelm.solve(H, T, tol=1e-4, max_rounds=300, **problem)
    reached = oracle.objective(solution.weights, H, T, **problem)
    assert solution.gap >= 1 - oracle.optimum(H, T, **problem) / reached


def test_a_misspelt_keyword_gets_a_suggestion():
    with pytest.raises(fedelm.InputError, match="Did you mean 'max_rounds'"):
        fedelm.solve(np.eye(2), [1.0, 2.0], max_round=3)
