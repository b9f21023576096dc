"""What every loss must satisfy. A new one is tested here once it is named in `LossName`."""

import numpy as np
import pytest
from scipy.optimize import approx_fprime

from fedelm.losses import LOSSES, Likelihood

EVERY = {type(loss).__name__: loss for named in LOSSES.values() for loss in (named, named.over_classes())}
LIKELIHOODS = [name for name, loss in EVERY.items() if isinstance(loss, Likelihood)]


def scores_and_targets(loss, rows=40):
    random = np.random.default_rng(0)
    S = random.normal(size=(rows, 3))
    if "regression" in loss.tasks:
        return S, random.poisson(3, S.shape) + 1.0
    return S, 2 * np.eye(3)[random.integers(3, size=rows)] - 1


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_residuals_and_curvature_are_the_derivatives_of_the_value(name):
    loss = EVERY[name]
    S, T = scores_and_targets(loss, rows=1)
    slope = approx_fprime(S[0], lambda s: loss.value(s[None], T)[0])
    bend = approx_fprime(S[0], lambda s: -loss.residuals(s[None], T)[0][0])
    hessian = loss.hessian(loss.mean(S), T)[0]
    np.testing.assert_allclose(-loss.residuals(S, T)[0][0], slope, atol=1e-5)
    np.testing.assert_allclose(hessian if loss.coupled else np.diag(hessian[:, 0]), bend, atol=1e-5)


@pytest.mark.parametrize("name", ["Squared", *(name for name in LIKELIHOODS if not EVERY[name].stratified)])
def test_the_constant_scores_leave_no_mean_residual(name):
    loss = EVERY[name]
    S, T = scores_and_targets(loss)
    constant = np.broadcast_to(loss.constant_scores(T.mean(axis=0)), S.shape)
    np.testing.assert_allclose(loss.residuals(constant, T)[0].mean(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize("name", ["Squared", "Logistic", "Softmax"])
def test_a_private_run_has_the_same_means_whatever_the_other_rows(name):
    loss = EVERY[name]
    S, _ = scores_and_targets(loss)
    means = loss.mean_by_row(S)
    np.testing.assert_allclose(means, loss.mean(S))
    np.testing.assert_allclose(loss.mean(loss.scores_for(means)), means)
    np.testing.assert_array_equal(np.vstack([loss.mean_by_row(row[None]) for row in S]), means)
