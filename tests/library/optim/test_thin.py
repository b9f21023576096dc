"""Systems that a site with fewer rows than neurons solves in its rows' space."""

import numpy as np
import pytest

from fedelm.optim.linear import Preconditioner, ThinBlocks, ThinGram
from federations import blobs, dealt, train


@pytest.mark.parametrize("rows", [0, 1, 7])
@pytest.mark.parametrize("shaped", [False, True])
def test_thin_blocks_solve_the_dense_system(rows, shaped):
    random = np.random.default_rng(rows)
    roots, X, A = random.normal(size=(3, rows, 20)), random.normal(size=(20, 3)), random.normal(size=(40, 20))
    P = Preconditioner(A.T @ A if shaped else None, 0.7, 0.2) * 0.05
    gram = ThinBlocks(list(map(ThinGram, roots)))
    metric = 0.05 * (0.7 * A.T @ A * shaped + 0.2 * np.eye(20))
    for R, x, solved, product in zip(roots, X.T, gram.solver(3.0, P)(X).T, gram.times(X).T, strict=True):
        np.testing.assert_allclose(solved, np.linalg.solve(3.0 * R.T @ R + metric, x), rtol=1e-9)
        np.testing.assert_allclose(product, R.T @ R @ x, atol=1e-12)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_sites_of_few_rows_reach_the_pooled_optimum(loss):
    table = blobs(60, classes=2).append_column("w", [1.0 + np.arange(60) % 3])
    options = {"neurons": 50, "loss": loss, "weight": "w", "tol": 1e-8}
    pooled, apart = (train(dealt(table, sites), **options) for sites in (1, 8))
    assert apart.summary.converged and apart.summary.objective == pytest.approx(
        pooled.summary.objective, 1e-7
    )
    assert apart.sharpness == pytest.approx(pooled.sharpness, rel=0.1)
