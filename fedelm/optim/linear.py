"""The symmetric matrices of the algorithm: a Gram matrix G, the shared metric P, and systems in both."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Protocol

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array, Indices
from fedelm.errors import RunError

Solver = Callable[[Array], Array]

_FEW_COLUMNS = 4
"""Up to here, one matrix-vector product per column beats BLAS's matrix product, which copies the matrix."""


def inner(A: Array, B: Array) -> Array:
    """<A, B> for each problem along the middle axis."""
    products: Array = np.einsum("ikj,ikj->k", A, B)
    return products


def times(matrix: Array, X: Array) -> Array:
    """The product along X's first axis, whatever its other axes."""
    columns = np.ascontiguousarray(X.reshape(len(X), int(np.prod(X.shape[1:]))).T)
    few = len(columns) <= _FEW_COLUMNS
    product = (matrix @ columns[:, :, None])[:, :, 0] if few else columns @ matrix.T
    return np.ascontiguousarray(product.T).reshape(len(matrix), *X.shape[1:])


def factor(matrix: Array, ridge: float | Array) -> Solver:
    """Solve with matrix + ridge I, by Cholesky's method. The matrix is overwritten."""
    matrix[np.diag_indices_from(matrix)] += ridge
    try:
        # Unlike SciPy's, this factorisation releases the GIL, so a site's heartbeat goes on meanwhile.
        upper = np.linalg.cholesky(matrix.T).T
    except np.linalg.LinAlgError:
        raise RunError(
            "The system is too ill-conditioned to solve: lower --C, raise --lambda2, or use double precision."
        ) from None

    def solve(X: Array) -> Array:
        columns = X.reshape(len(X), -1)
        if columns.shape[1] > _FEW_COLUMNS:
            solved = scipy.linalg.lapack.dpotrs(upper, columns)[0]
        else:
            trsv = scipy.linalg.blas.dtrsv
            solved = np.column_stack([trsv(upper, trsv(upper, column, trans=1)) for column in columns.T])
        return np.ascontiguousarray(solved).reshape(X.shape)

    return solve


def packed(matrices: Array) -> Array:
    """The lower triangles of symmetric matrices, which is all that needs to travel."""
    return matrices[..., np.tri(matrices.shape[-1], dtype=bool)]


def unpacked(triangle: Array) -> Array:
    size = int(np.sqrt(2 * len(triangle)))
    lower, matrix = np.tri(size, dtype=bool), np.empty((size, size))
    matrix[lower] = matrix.T[lower] = triangle
    return matrix


def packed_size(size: int) -> int:
    return size * (size + 1) // 2


@dataclass(frozen=True)
class Preconditioner:
    """P = weight * shape + ridge * I. Without a shape, P is a multiple of the identity."""

    shape: Array | None
    weight: float
    ridge: float
    whole: "Preconditioner | None" = None
    """The one of which this is a multiple, and whose factor it uses."""

    def __mul__(self, share: float) -> "Preconditioner":
        return Preconditioner(self.shape, share * self.weight, share * self.ridge, self)

    @cached_property
    def solve(self) -> Solver:
        whole, ridge = self.whole, self.ridge
        return (lambda X: whole.solve(X) * (whole.ridge / ridge)) if whole else self.solver()

    def times(self, X: Array) -> Array:
        return self.ridge * X if self.shape is None else self.ridge * X + self.weight * times(self.shape, X)

    def solver(self, shift: float | Array = 0.0) -> Solver:
        """Solve with P + shift I."""
        if self.shape is None:
            return lambda X: (X.T / (self.ridge + shift)).T
        return factor(self.weight * self.shape, self.ridge + shift)


class Gram(Protocol):
    """G = H'H."""

    @property
    def level(self) -> float:
        """The mean of the diagonal."""

    def times(self, X: Array) -> Array: ...

    def solver(self, C: float, P: Preconditioner) -> Solver:
        """Solve with C G + P."""


@dataclass(frozen=True)
class DenseGram:
    G: Array

    @property
    def level(self) -> float:
        return float(self.G.diagonal().mean())

    def times(self, X: Array) -> Array:
        return times(self.G, X)

    def solver(self, C: float, P: Preconditioner) -> Solver:
        system = C * self.G
        if P.shape is not None:
            system += P.weight * P.shape
        return factor(system, P.ridge)

    def among(self, neurons: Indices) -> Gram:
        return DenseGram(self.G[np.ix_(neurons, neurons)])


@dataclass(frozen=True)
class BlockGram:
    """A curvature that differs by output: one L x L block for each, or a single block for all of them.

    Within a block the rows run through the neurons for each output in turn.
    """

    blocks: Array

    @property
    def level(self) -> float:
        return float(self.blocks.diagonal(axis1=1, axis2=2).mean())

    def times(self, X: Array) -> Array:
        return _by_block([block.__matmul__ for block in self.blocks], X)

    def solver(self, C: float, P: Preconditioner, ridges: float | Array = 0.0) -> Solver:
        """`ridges` adds to P's diagonal, and may differ by neuron."""

        @cache
        def solvers(L: int) -> list[Solver]:
            systems, outputs = C * self.blocks, self.blocks.shape[1] // L
            if P.shape is not None:
                for first in range(0, outputs * L, L):
                    systems[:, first : first + L, first : first + L] += P.weight * P.shape
            return [factor(system, np.tile(np.zeros(L) + P.ridge + ridges, outputs)) for system in systems]

        return lambda X: _by_block(solvers(len(X)), X)


class ThinGram:
    """G through H itself, for fewer rows than neurons: the work is in the rows' space (thesis, 3.38)."""

    def __init__(self, H: Array) -> None:
        self._H = H
        self.level = float(np.vdot(H, H)) / H.shape[1]

    @cached_property
    def _kernel(self) -> Array:
        return self._H @ self._H.T

    def times(self, X: Array) -> Array:
        return times(self._H.T, times(self._H, X))

    def solver(self, C: float, P: Preconditioner) -> Solver:
        H = self._H
        if not len(H):
            return P.solve
        if P.shape is not None:  # Woodbury's identity.
            PH = P.solve(H.T)
            small = factor(H @ PH, 1 / C)
            return lambda X: P.solve(X) - times(PH, small(times(PH.T, X)))
        small = factor(self._kernel.copy(), P.ridge / C)
        return lambda X: (X - times(H.T, small(times(H, X)))) / P.ridge

    def among(self, neurons: Indices) -> Gram:
        return gram_of(self._H.take(neurons, axis=1))


@dataclass(frozen=True)
class ThinBlocks:
    """A `BlockGram` with a block for each output, through the rows."""

    blocks: Sequence[ThinGram]

    @property
    def level(self) -> float:
        return float(np.mean([block.level for block in self.blocks]))

    def times(self, X: Array) -> Array:
        return _by_block([block.times for block in self.blocks], X)

    def solver(self, C: float, P: Preconditioner) -> Solver:
        return partial(_by_block, [block.solver(C, P) for block in self.blocks])


def _by_block(maps: Sequence[Solver], X: Array) -> Array:
    parts = X.T.reshape(len(maps), -1)
    return np.array([apply(part) for apply, part in zip(maps, parts, strict=True)]).reshape(X.T.shape).T


def gram_of(H: Array) -> Gram:
    return ThinGram(H) if 2 * len(H) < H.shape[1] else DenseGram(H.T @ H)
