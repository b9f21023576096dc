import itertools

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oracle
from fedelm.optim.mixed_norm import dual_norm, mixed_norm, prox

NORMS = list(itertools.product((1, 2, 3), repeat=2))


@st.composite
def points(draw):
    """Two problems of any size from 1e-6 to 1e6, with zeros and ties among the entries."""
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    V = random.normal(size=(draw(st.integers(1, 6)), 2, draw(st.integers(1, 4))))
    V = V.round(draw(st.sampled_from([0, 12]))) * (random.random((len(V), 2, 1)) < 0.8)
    size = 10.0 ** draw(st.integers(-6, 6))
    return size * V, size * draw(st.floats(0.01, 5))


@pytest.mark.parametrize("norm", NORMS)
def test_prox_matches_cvxpy(norm):
    V = np.random.default_rng(0).normal(size=(5, 3))
    X = cp.Variable(V.shape)
    cp.Problem(cp.Minimize(0.9 * oracle.mixed_norm(X, *norm) + cp.sum_squares(X - V) / 2)).solve(
        solver=cp.CLARABEL
    )
    np.testing.assert_allclose(prox(V[:, None], 0.9, *norm)[:, 0], X.value, atol=2e-4)


@pytest.mark.parametrize("norm", NORMS)
@settings(max_examples=40, derandomize=True, deadline=None)
@given(points())
def test_what_prox_removes_is_a_subgradient(norm, point):
    V, t = point
    X = prox(V, t, *norm)
    assert np.all(dual_norm(V - X, *norm) <= t * (1 + 1e-9))
    np.testing.assert_allclose(
        (X * (V - X)).sum(axis=(0, 2)), t * mixed_norm(X, *norm), atol=1e-9 * t**2, rtol=1e-9
    )


@pytest.mark.parametrize("norm", NORMS)
@settings(max_examples=20, derandomize=True, deadline=None)
@given(points())
def test_prox_is_exactly_zero_inside_the_dual_ball_and_only_there(norm, point):
    V = point[0][:, :1] + point[1]
    radius = dual_norm(V, *norm)[0]
    assert not prox(V, radius * 1.001, *norm).any()
    assert prox(V, radius * 0.999, *norm).any()
