"""The mixed norm ||B||_{r,p}, the p-norm of the rows' r-norms, and its proximal operator.

Arrays are rows x problems x columns: each of the problems along the middle axis has a norm of its own.
"""

from collections.abc import Callable

import numpy as np

from fedelm.arrays import Array

_TINY = 1e-60
_ROOT_TOLERANCE = 1e-13
_ROOT_ITERATIONS = 100


def row_norms(B: Array, r: float) -> Array:
    norms: Array = np.sqrt(np.einsum("ikj,ikj->ik", B, B)) if r == 2 else np.linalg.norm(B, r, axis=2)
    return norms[:, :, None]


def mixed_norm(B: Array, r: float, p: float) -> Array:
    norms: Array = np.linalg.norm(row_norms(B, r)[:, :, 0], p, axis=0)
    return norms


def dual_norm(B: Array, r: int, p: int) -> Array:
    return mixed_norm(B, conjugate_power(r), conjugate_power(p))


def conjugate_power(power: int) -> float:
    return np.inf if power == 1 else power / (power - 1)


def prox(V: Array, t: float | Array, r: int, p: int) -> Array:
    """argmin over X of t ||X||_{r,p} + ||X - V||^2 / 2. For p = 1, t may differ from row to row.

    For p > 1 the optimality condition is that of the row-separable (mu / p) sum_i ||x_i||_r^p, with
    mu = t / ||X||_{r,p}^(p - 1). That leaves one equation, in the norm of the result.
    """
    if p == 1:
        return _prox_of_power(V, t, r, p)
    return _with_own_norm(
        lambda norm: _prox_of_power(V, t / norm ** (p - 1), r, p),
        lambda X: mixed_norm(X, r, p)[None, :, None],
        V,
        at_zero=(t / np.maximum(dual_norm(V, r, p), _TINY)[None, :, None]) ** (1 / (p - 1)),
    )


def _prox_of_power(V: Array, mu: float | Array, r: int, p: int) -> Array:
    """Row by row, argmin over x of (mu / p) ||x||_r^p + ||x - v||^2 / 2."""
    X: Array
    if r == p:
        X = np.sign(V) * _shrunk(np.abs(V), mu, p)
    elif r == 2:
        length = row_norms(V, 2)
        X = V * (_shrunk(length, mu, p) / np.maximum(length, _TINY))
    elif r == 1:
        # A soft threshold at mu ||x||_1^(p - 1). If the k largest entries survive, their sum shrinks as
        # a scalar does with k mu, and the true k is the one that gives the largest threshold.
        sums = np.cumsum(-np.sort(-np.abs(V), axis=2), axis=2)
        survivors = np.arange(1, V.shape[2] + 1)
        threshold = (mu * _shrunk(sums, survivors * mu, p) ** (p - 1)).max(axis=2, keepdims=True)
        X = _prox_of_power(V, threshold, 1, 1)
    else:
        X = _with_own_norm(
            lambda norm: _prox_of_power(V, mu * norm ** (p - 3), 3, 3),
            lambda X: row_norms(X, 3),
            V,
            at_zero=np.sqrt(mu / np.maximum(row_norms(V, 1.5), _TINY)) * (p == 1),
        )
    return X


def _shrunk(v: Array, mu: float | Array, p: int) -> Array:
    """The x >= 0 with x + mu x^(p - 1) = v, or zero if there is none."""
    if p == 1:
        return np.maximum(v - mu, 0)
    return v / (1 + mu) if p == 2 else 2 * v / (1 + np.sqrt(1 + 4 * mu * v))


def _with_own_norm(
    guess: Callable[[Array], Array], norm_of: Callable[[Array], Array], V: Array, at_zero: Array
) -> Array:
    """Return guess(n) for the n with norm_of(guess(n)) = n, or zero where only n = 0 fits.

    n / norm_of(guess(n)) rises with n from its limit `at_zero`, and passes 1 below norm_of(V). The root is
    found by regula falsi with the Anderson-Bjorck rule, for all entries at once.
    """
    top = np.maximum(norm_of(V), _TINY)
    vanishes = (at_zero >= 1) | (top == _TINY)
    newest, other, at_other = top, np.zeros_like(top), at_zero - 1
    X = guess(newest)
    at_newest = newest / np.maximum(norm_of(X), _TINY) - 1
    for _ in range(_ROOT_ITERATIONS):
        unsettled = ~vanishes & (
            np.minimum(np.abs(at_newest) * newest, np.abs(newest - other)) > _ROOT_TOLERANCE * top
        )
        if not unsettled.any():
            break
        share = np.where(unsettled, at_newest, 0) / np.where(unsettled, at_newest - at_other, 1)
        trial = np.maximum((1 - share) * newest + share * other, _ROOT_TOLERANCE * top / 2)
        X = guess(trial)
        at_trial = trial / np.maximum(norm_of(X), _TINY) - 1
        crossed, progress = at_trial * at_newest < 0, 1 - at_trial / np.where(unsettled, at_newest, np.inf)
        at_other = np.where(crossed, at_newest, at_other * np.where(progress > 0, progress, 0.5))
        other, newest, at_newest = np.where(crossed, newest, other), trial, at_trial
    return np.where(vanishes, 0.0, X)
