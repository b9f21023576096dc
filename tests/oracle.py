"""The training problem, solved by CVXPY and scored by plain NumPy. It shares no code with fedelm's solver."""

import cvxpy as cp
import numpy as np


def mixed_norm(B, r, p):
    if r == 1:
        rows = cp.sum(cp.abs(B), axis=1)
    elif r == 2:
        rows = cp.norm(B, 2, axis=1)
    else:
        rows = cp.hstack([cp.pnorm(B[i], r) for i in range(B.shape[0])])
    return cp.sum(rows) if p == 1 else cp.pnorm(rows, p)


def objective(
    B, H, T, *, loss="squared", C=1.0, lambda1=0.1, lambda2=0.1, norm=(2, 1), intercept=False, c=None
):
    E, c = H @ B - T, np.ones(len(T)) if c is None else c
    by_row = {
        "squared": (E**2).sum(axis=1) / 2,
        "l21": np.linalg.norm(E, axis=1),
        "l1": np.abs(E).sum(axis=1),
    }
    size = np.linalg.norm(np.linalg.norm(B[int(intercept) :], norm[0], axis=1), norm[1])
    return C * c @ by_row[loss] + lambda1 * size + lambda2 / 2 * (B**2).sum()


def optimum(H, T, *, loss="squared", C=1.0, lambda1=0.1, lambda2=0.1, norm=(2, 1), intercept=False, c=None):
    """The objective at CVXPY's solution: never below the true optimum, and within about 1e-8 of it."""
    B, weights = cp.Variable((H.shape[1], T.shape[1])), np.ones(len(T)) if c is None else c
    E = H @ B - T
    by_row = {
        "squared": cp.sum(E**2, axis=1) / 2,
        "l21": cp.norm(E, 2, axis=1),
        "l1": cp.sum(cp.abs(E), axis=1),
    }
    penalty = lambda1 * mixed_norm(B[int(intercept) :], *norm) + lambda2 / 2 * cp.sum_squares(B)
    cp.Problem(cp.Minimize(C * weights @ by_row[loss] + penalty)).solve(solver=cp.CLARABEL)
    problem = {"loss": loss, "C": C, "lambda1": lambda1, "lambda2": lambda2, "norm": norm}
    return objective(B.value, H, T, intercept=intercept, c=c, **problem)


def elm_problem(rows, neurons, outputs, seed=0):
    """Sigmoid features, nearly collinear as an ELM's are, and noisy targets."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 4))
    H = 1 / (1 + np.exp(-X @ random.normal(size=(4, neurons)) / 2 - random.normal(size=neurons)))
    return H, np.sin(X @ random.normal(size=(4, outputs))) + 0.1 * random.standard_t(3, size=(rows, outputs))
