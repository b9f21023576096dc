import numpy as np
import pytest

import oracle
from fedelm.optim.active import ActiveSet
from fedelm.optim.central import CentralSolver
from fedelm.optim.penalty import Penalty
from fedelm.optim.terms import Moments, SquaredTerm
from fedelm.options import SolverOptions

NEURONS = 70


def two_folds(rows):
    H, T = oracle.elm_problem(2 * rows, NEURONS, 2)
    H[:, 0] = 1
    folds = [(H[:rows], T[:rows]), (H[rows:], T[rows:])]
    term = SquaredTerm([Moments.of_rows(*fold) for fold in folds])
    return folds, CentralSolver(term, np.zeros((NEURONS, 2, 2)))


@pytest.fixture
def sizes(monkeypatch):
    """Those of the active sets that were solved on."""
    seen, term = [], ActiveSet.term
    monkeypatch.setattr(
        ActiveSet, "term", lambda self, whole: seen.append(len(self.rows)) or term(self, whole)
    )
    return seen


@pytest.mark.parametrize(
    ("rows", "lambda2", "norm", "intercept"),
    [(30, 0.1, (2, 1), False), (60, 0.0, (2, 1), True), (60, 0.1, (1, 1), True)],
)
def test_a_path_on_active_neurons_reaches_the_optimum_of_all(sizes, rows, lambda2, norm, intercept):
    folds, solver = two_folds(rows)
    for lambda1 in 4.0, 2.5, 0.05:
        problem = {"lambda1": lambda1, "lambda2": lambda2, "norm": norm, "intercept": intercept}
        solution = solver.solve(1.0, Penalty(**problem), SolverOptions(tol=1e-5))
        reached = sum(oracle.objective(solution.weights[:, k], *folds[k], **problem) for k in range(2))
        best = sum(oracle.optimum(*fold, **problem) for fold in folds)
        assert solution.converged
        assert solution.objective == pytest.approx(reached, rel=1e-9)
        assert reached - best <= (solution.gap + 1e-8) * reached <= 1.01e-5 * reached
    assert min(sizes) < NEURONS / 2


@pytest.mark.parametrize("stop", ["gap", "settled"])
def test_a_set_that_lacks_needed_neurons_is_widened(sizes, stop):
    folds, solver = two_folds(60)
    solver.solve(1.0, Penalty(1e3, 0.1), SolverOptions())
    solution = solver.solve(1.0, Penalty(0.01, 0.1), SolverOptions(stop=stop))
    assert sizes[0] < sizes[1] < solution.weights.any(axis=2).sum(axis=0).max()
    best = sum(oracle.optimum(*fold, lambda1=0.01) for fold in folds)
    assert solution.objective == pytest.approx(best, rel=1e-3)


def test_a_solve_cut_short_reports_the_gap_over_all_neurons(sizes):
    folds, solver = two_folds(60)
    solver.solve(1.0, Penalty(1e3, 0.1), SolverOptions())
    solution = solver.solve(1.0, Penalty(0.01, 0.1), SolverOptions(max_rounds=8))
    best = sum(oracle.optimum(*fold, lambda1=0.01) for fold in folds)
    assert sizes
    assert (solution.converged, solution.iterations) == (False, 8)
    assert 0.01 < 1 - best / solution.objective <= solution.gap
