"""The l_{r,p} paper's solvers for ||B||_{r,p} + c ||H B - T||_{2,1}: the fixed step, and a line search."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array

SUFFICIENT_DECREASE = 1e-4
HALVINGS = 60


@dataclass(frozen=True)
class Cost:
    H: Array
    T: Array
    c: float
    norm: tuple[int, int]

    def __call__(self, B: Array) -> float:
        return _norm(B, *self.norm) + self.c * self.error(B)

    def error(self, B: Array) -> float:
        return _norm(self.H @ B - self.T, 2, 1)

    def gradient(self, B: Array) -> Array:
        return _norm_gradient(B, *self.norm) + self.c * self.H.T @ _norm_gradient(self.H @ B - self.T, 2, 1)


def fixed_step(cost: Cost, B: Array, step: float) -> Iterator[Array]:
    while True:
        yield B
        B = B - step * cost.gradient(B)


def line_search(cost: Cost, B: Array) -> Iterator[Array]:
    """Armijo's backtracking, from twice the last step. It ends at a kink where no step goes downhill."""
    step = 1.0
    while True:
        yield B
        value, G = cost(B), cost.gradient(B)
        for _ in range(HALVINGS):
            if cost(B - step * G) < value - SUFFICIENT_DECREASE * step * np.sum(G**2):
                break
            step /= 2
        else:
            return
        B, step = B - step * G, 2 * step


def _norm(A: Array, r: int, p: int) -> float:
    return float(np.linalg.norm(np.linalg.norm(A, r, axis=1), p))


def _norm_gradient(A: Array, r: int, p: int) -> Array:
    """Where the norm has a kink, the subgradient that is zero in those entries."""
    rows = np.linalg.norm(A, r, axis=1, keepdims=True)
    inner = np.sign(A) * (np.abs(A) / np.where(rows > 0, rows, 1)) ** (r - 1)
    gradient: Array = inner * (rows / (_norm(A, r, p) or 1)) ** (p - 1)
    return gradient
