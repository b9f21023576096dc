from itertools import islice, product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

import fedelm
from benchmarks.common import contaminated
from experiments.descent import Cost, fixed_step, line_search
from experiments.journal import Job, Journal
from experiments.layout import beside
from experiments.measuring import arrmse
from experiments.significance import friedman


def cost_of(norm):
    random = np.random.default_rng(0)
    return Cost(random.normal(size=(60, 4)), random.normal(size=(60, 3)), 10.0, norm)


def test_outliers_are_whole_rows_past_the_whiskers_half_each_way():
    T = np.random.default_rng(0).normal(size=(200, 3)) * [1, 10, 100]
    dirty = contaminated(T, 0.3, np.random.default_rng(1))
    lower, upper = np.percentile(T, [25, 75], axis=0)
    for past in (dirty - upper, lower - dirty):
        ranges = past / (upper - lower)
        assert ((ranges >= 1.5) & (ranges <= 3)).all(axis=1).sum() == 30
    assert (dirty == T).all(axis=1).sum() == 140


@pytest.mark.parametrize("norm", list(product((1, 2, 3), repeat=2)))
def test_the_gradient_matches_finite_differences(norm):
    cost, B = cost_of(norm), np.random.default_rng(1).normal(size=(4, 3))
    expected = approx_fprime(B.ravel(), lambda flat: cost(flat.reshape(B.shape)))
    np.testing.assert_allclose(cost.gradient(B).ravel(), expected, atol=1e-3)


def test_both_descents_reach_the_optimum_that_fedelm_certifies():
    cost, start = cost_of((2, 1)), np.zeros((4, 3))
    optimum = fedelm.solve(cost.H, cost.T, loss="l21", C=cost.c, lambda1=1, lambda2=0).objective
    for path in (fixed_step(cost, start, 1e-3), line_search(cost, start)):
        *_, last = islice(path, 300)
        assert cost(last) == pytest.approx(optimum, rel=1e-5)


def test_arrmse_is_relative_to_each_targets_own_spread():
    T = np.array([[0.0, 0.0], [2.0, 200.0]])
    assert arrmse(T, np.array([[1.0, 0.0], [1.0, 200.0]])) == pytest.approx(0.5)


def test_friedman_follows_appendix_g():
    test = friedman(pd.DataFrame([[1, 2, 3], [1, 2, 3], [1, 3, 2], [2, 1, 3]]))
    assert test.ranks.tolist() == [1.25, 2, 2.75]
    assert (test.chi_squared, test.F) == pytest.approx((4.5, 27 / 7))
    assert test.p == pytest.approx((1 + test.F / 3) ** -3)  # The tail of F with 2 and 6 degrees of freedom.
    assert test.critical_difference == pytest.approx(2.343 * 0.5**0.5, rel=1e-3)


def test_the_published_mean_covers_the_measured_sets_alone():
    measured = pd.DataFrame({"method": {"a": 1.0, "b": 3.0}})
    published = pd.DataFrame({"method": {"b": 6.0, "a": 2.0, "c": 100.0}})
    assert beside(measured, published)["method"].tolist() == ["1.0 (2.0)", "3.0 (6.0)", "2.0 (4.0)"]


def test_a_journal_resumes_after_its_finished_jobs(tmp_path):
    def experiment(data, seed):
        yield {"score": seed + 10}

    first, second = (Job(experiment, {"seed": seed}) for seed in (0, 1))
    Journal(tmp_path / "results.jsonl").add(first, experiment(None, 0))
    journal = Journal(tmp_path / "results.jsonl")
    assert journal.pending([first, second]) == [second]
    assert journal.records(experiment)[["seed", "score"]].to_numpy().tolist() == [[0, 10]]
