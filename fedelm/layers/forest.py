"""The neurons that are fitted to the targets before the certified fit: a forest, and the effects of levels.

Both are cross-fitted. A training row's value never rests on its own target, so the fit can weigh them fairly
against the other neurons. Any later row gets the mean of the folds' forests.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.forest.binning import Binning, Lookup
from fedelm.forest.predictor import Trees
from fedelm.layers.rules import Rules
from fedelm.optim.folds import SLICES

HELD = 0.1
"""The share of the rows that a lone forest leaves out. They alone then enter the fit."""


def folds_of(draw: Array, holdout: float, folds: int) -> Indices:
    """The fold whose trees never see each row. For a lone forest, 1 stands for the rows that it does see."""
    slices, within = np.divmod((draw - holdout) / (1 - holdout) * SLICES, 1)
    return np.asarray(np.minimum(slices, SLICES - 1) if folds > 1 else within >= HELD, np.intp)


@dataclass(frozen=True, eq=False)
class Effects:
    """A shrunken effect on each output, for every level of the categories that have many."""

    levels: Lookup
    masses: Array
    """Levels x outputs: the curvature of the level's rows, plus the ridge."""
    outside: Array
    """Folds x levels x outputs: the effect without that fold's rows, or 0 if some fold has too few."""
    columns: Rules
    weights: Array
    """With `columns`, the model whose residuals they explain. Its intercept comes first."""

    def __call__(self, X: Array) -> Array:
        return np.asarray(self.levels(X).sum(axis=1))

    def scores(self, X: Array) -> Array:
        return np.asarray(self.weights[0] + self.columns(X) @ self.weights[1:] + self(X))

    def left_out(self, X: Array, folds: Indices, alone: Mask, G: Array, H: Array) -> Array:
        """For rows that it was fitted to, given their descent and curvature at `scores`.

        A row that is `alone` in its person takes itself out, by a Newton step. Any other takes out its fold.
        """
        places = self.levels.places(X)
        rest = self.masses[places] - H[:, None]
        own = self.levels.table[places] - G[:, None] / np.where(rest > 0, rest, np.inf)
        return np.asarray(
            np.where(alone[:, None, None], own, self.outside[folds[:, None], places]).sum(axis=1)
        )


@dataclass(frozen=True, eq=False)
class Forest:
    folds: int
    effects: Effects | None
    binning: Binning | None
    trees: Trees | None
    mixing: Array
    """The outputs of the effects and then of the trees x neurons. It picks them, and gives each its gain."""

    def __len__(self) -> int:
        return len(self.mixing.T)

    @property
    def leaves(self) -> int:
        return len(self.trees.values) if self.trees else 0

    @property
    def is_lone(self) -> bool:
        return self.folds == 1

    def unseen(self, draw: Array, holdout: float) -> Mask:
        """Of the rows that it grew on, those for which it has an honest value."""
        return np.asarray((folds_of(draw, holdout, 1) == 0) | (not self.is_lone))

    def keeping(self, neurons: Mask) -> "Forest | None":
        kept = replace(self, mixing=np.ascontiguousarray(self.mixing[:, neurons]))
        if self.effects and self.trees and not kept.mixing[(half := len(self.mixing) // 2) :].any():
            kept = replace(kept, binning=None, trees=None, mixing=kept.mixing[:half])
        return kept if neurons.any() else None

    def __call__(self, X: Array, folds: Indices | None = None, effects: Array | None = None) -> Array:
        """Rows x neurons. Training rows bring their `folds`, and their `effects` as left out."""
        parts = [self.effects(X) if effects is None else effects] if self.effects else []
        if self.trees and self.binning:
            bins = self.binning(X)
            if folds is None or self.folds == 1:
                parts.append(self.trees(bins))
            else:
                parts.append(np.empty((len(X), self.trees.values.shape[1])))
                for fold in range(self.folds):
                    parts[-1][folds == fold] = self.trees(bins[folds == fold], fold)
        return np.asarray(np.concatenate(parts, axis=1) @ self.mixing)
