"""A site's part of the loss, in the form that its update needs. No array here ever leaves the site."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Indices, zeros
from fedelm.optim import mixed_norm
from fedelm.optim.backend import times
from fedelm.optim.batches import Batches
from fedelm.optim.folds import SLICES, Folds, by_slice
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
    def of_rows(cls, H: Array, T: Array, weights: Array | None = None) -> "Moments":
        if weights is None:
            return cls(gram_of(H), H.T @ T, float(np.sum(T**2)), H.sum(axis=0), T.sum(axis=0))
        kept, roots = weights > 0, np.sqrt(weights[weights > 0, None])
        return replace(cls.of_rows(roots * H[kept], roots * T[kept]), Hc=weights @ H, Tc=weights @ T)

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
    def of_products(
        cls, products: Array, folds: Folds, outputs: int, intercept: bool, changes: Array | None = None
    ) -> "SquaredTerm":
        """From one [1 H T]'[1 H T] for each of `folds.parts`, and any `changes` to those of the problems."""
        problems = (
            products[trains[folds.parts]].sum(axis=0) + (0 if changes is None else changes[k])
            for k, trains in enumerate(folds.trains)
        )
        slices = products[: 0 if folds is Folds.NONE else SLICES]
        return cls(
            *([Moments.of_product(p, outputs, intercept) for p in group] for group in (problems, slices))
        )

    @classmethod
    def of_rows(cls, H: Array, batches: Batches) -> "SquaredTerm":
        rows, slices = batches.whole, range(0 if batches.folds is Folds.NONE else SLICES)
        groups = batches.weights(rows).T, [rows.weights * (rows.parts == part) for part in slices]
        return cls(*([Moments.of_rows(H, rows.T, weights) for weights in group] for group in groups))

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
    batches: Batches
    gram: Gram
    """Unweighted, and over all the rows: a row that a problem leaves out has weight zero there."""

    @property
    def weights(self) -> Array:
        """Rows x problems."""
        return self.batches.weights(self.batches.whole)

    def marginals(self, neurons: int) -> Marginals:
        c, T, weights = self.weights, self.batches.whole.T, self.batches.whole.weights
        Hc = sum((times(H.T, c[rows]) for rows, H in self.batches.blocks()), np.zeros((neurons, c.shape[1])))
        sizes = np.linalg.norm(T, axis=1) * (T.shape[1] ** -0.5 if self.r == 1 else 1)
        counted = (sizes > NEGLIGIBLE) & (weights > 0)
        logs = np.log(sizes[counted] / weights[counted])
        return Marginals(Hc, c.T @ T, np.array([logs.sum(), len(logs)]), *zeros(2, 0))

    def validate(self, Z: Array) -> Array:
        rows = self.batches.whole
        E = self.batches.folds.left_out(rows.parts, self.batches.outputs(Z)) - rows.T
        return by_slice(rows.parts, rows.weights * capped_loss(E, self.r))


def capped_loss(E: Array, r: int) -> Array:
    """Validation rows hold outliers too, so each row's loss is capped."""
    return mixed_norm.row_norms(E[:, None], r)[:, 0, 0].clip(max=OUTLIER_CAP * E.shape[1] ** (1 / r))
