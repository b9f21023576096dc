"""A site's part of the loss, in the form that its update needs. No array here ever leaves the site."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fedelm.arrays import Array, Indices, Mask, zeros
from fedelm.optim import mixed_norm
from fedelm.optim.backend import Backend, Block
from fedelm.optim.folds import PARTS, SLICES, Folds
from fedelm.optim.linear import DenseGram, Gram, ThinGram, gram_of
from fedelm.optim.rounds import Marginals

NEGLIGIBLE = 1e-10
"""A target this small is zero but for the error in its centre, and says nothing of the typical size."""
OUTLIER_CAP = 2.0
"""In validation, no row's robust loss counts for more than this many spreads in every target."""


@dataclass(frozen=True)
class Moments:
    """All that squared loss needs of some rows, each of them weighted."""

    gram: Gram
    HT: Array
    TT: float
    Hc: Array
    Tc: Array

    @classmethod
    def of_product(cls, product: Array, outputs: int, intercept: bool) -> "Moments":
        """From [1 H T]'[1 H T]."""
        H, T = slice(0 if intercept else 1, -outputs), slice(-outputs, None)
        gram = DenseGram(np.ascontiguousarray(product[H, H]))
        return cls(
            gram, product[H, T].copy(), product[T, T].trace(), product[0, H].copy(), product[0, T].copy()
        )

    @classmethod
    def around(cls, Z: Array, gram: Gram, loss: float, descent: Array) -> "Moments":
        """Those of the quadratic that has this loss and this steepest descent at Z."""
        HT = gram.times(Z) + descent
        return cls(
            gram, HT, 2 * loss + float(np.vdot(Z, HT + descent)), np.zeros(len(Z)), np.zeros(Z.shape[1])
        )

    @classmethod
    def of_rows(cls, H: Array, T: Array) -> "Moments":
        return cls(gram_of(H), H.T @ T, float(np.sum(T**2)), H.sum(axis=0), T.sum(axis=0))

    def among(self, neurons: Indices) -> "Moments":
        """Those of these columns of H."""
        assert isinstance(self.gram, DenseGram | ThinGram)
        return Moments(self.gram.among(neurons), self.HT[neurons], self.TT, self.Hc[neurons], self.Tc)

    def loss(self, Z: Array) -> tuple[float, Array]:
        """||H Z - T||^2 / 2, and its steepest descent H'(T - H Z)."""
        descent = self.HT - self.gram.times(Z)
        return (self.TT - float(np.vdot(Z, self.HT + descent))) / 2, descent


@dataclass(frozen=True)
class SquaredTerm:
    problems: Sequence[Moments]
    slices: Sequence[Moments] = ()
    """The validation rows."""

    @classmethod
    def of_products(cls, products: Array, folds: Folds, outputs: int, intercept: bool) -> "SquaredTerm":
        """From one [1 H T]'[1 H T] for each of `folds.parts`."""
        problems = (products[trains[folds.parts]].sum(axis=0) for trains in folds.trains)
        slices = products[: 0 if folds is Folds.NONE else SLICES]
        return cls(
            *([Moments.of_product(p, outputs, intercept) for p in group] for group in (problems, slices))
        )

    def loss(self, Z: Array) -> tuple[Array, Array]:
        """Each problem's loss at its own weights, and the steepest descents, in the shape of Z."""
        losses, descents = zip(*(p.loss(Z[:, k]) for k, p in enumerate(self.problems)), strict=True)
        return np.array(losses), np.stack(descents, axis=1)

    def marginals(self) -> Marginals:
        return Marginals(
            np.column_stack([p.Hc for p in self.problems]),
            np.array([p.Tc for p in self.problems]),
            np.zeros(2),
            np.sum([(p.TT, p.gram.level) for p in self.problems], axis=0),
            np.zeros(0),
        )

    def validate(self, Z: Array) -> Array:
        return np.array([2 * part.loss(Z[:, k % Z.shape[1]])[0] for k, part in enumerate(self.slices)])


@dataclass(frozen=True)
class RobustTerm:
    """Robust losses revisit the rows in every round."""

    r: int
    """The loss of a row is the r-norm of its residual."""
    blocks: Callable[[], Iterable[Block]]
    """Yields H in blocks of rows."""
    gram: Gram
    """Unweighted, and over all the rows: a row that a problem leaves out has weight zero there."""
    T: Array
    row_weights: Array
    parts: Indices
    folds: Folds
    backend: Backend = field(default_factory=Backend)

    @property
    def weights(self) -> Array:
        """Rows x problems x 1."""
        trains: Mask = self.folds.trains.T[self.parts]
        return (trains * self.row_weights[:, None])[:, :, None]

    def sweep(self) -> Iterable[tuple[slice, Block]]:
        start = 0
        for H in self.blocks():
            yield slice(start, start + len(H)), H
            start += len(H)

    def outputs(self, Z: Array) -> Array:
        """H Z."""
        return np.concatenate(
            [np.empty((0, *Z.shape[1:])), *(self.backend.times(H, Z) for H in self.blocks())]
        )

    def marginals(self, neurons: int) -> Marginals:
        c = self.weights[:, :, 0]
        Hc = sum(
            (self.backend.times(H.T, c[rows]) for rows, H in self.sweep()), np.zeros((neurons, c.shape[1]))
        )
        sizes = np.linalg.norm(self.T, axis=1) * (self.T.shape[1] ** -0.5 if self.r == 1 else 1)
        counted = (sizes > NEGLIGIBLE) & (self.row_weights > 0)
        logs = np.log(sizes[counted] / self.row_weights[counted])
        return Marginals(Hc, c.T @ self.T, np.array([logs.sum(), len(logs)]), *zeros(2, 0))

    def validate(self, Z: Array) -> Array:
        E = self.outputs(Z)[np.arange(len(self.T)), self.folds.judged[self.parts]] - self.T
        return np.bincount(self.parts, self.row_weights * capped_loss(E, self.r), PARTS)[:SLICES].astype(
            float
        )


def capped_loss(E: Array, r: int) -> Array:
    """Validation rows hold outliers too, so each row's loss is capped."""
    return mixed_norm.row_norms(E[:, None], r)[:, 0, 0].clip(max=OUTLIER_CAP * E.shape[1] ** (1 / r))
