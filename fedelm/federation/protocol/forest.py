"""The requests that grow a forest and fit the effects of levels. Each builds on the problem last prepared."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, Whole, zeros
from fedelm.federation.protocol.catalogue import declare
from fedelm.federation.protocol.limits import MAX_ALL_LEVELS, at_most, sound
from fedelm.forest.binning import Binning
from fedelm.forest.steps import MAX_DEPTH, Advance
from fedelm.layers.forest import Effects
from fedelm.noise import Blur, Noise
from fedelm.optim.folds import SLICES
from fedelm.tables.limits import MAX_CLASSES


@dataclass(frozen=True)
class HeldCounts:
    rows: Array
    people: Array


@declare(reveals="The rows and people of each fold that a lone forest would leave out.", grant="allow_growth")
@dataclass(frozen=True)
class CountHeld:
    def blank(self) -> HeldCounts:
        return HeldCounts(*zeros(SLICES, SLICES))


@dataclass(frozen=True)
class LevelCounts:
    people: Array
    """Codes x folds."""


@declare(
    reveals="For a category with many levels, the people of each level in each fold.",
    grant="allow_growth",
    narrow=("people",),
)
@dataclass(frozen=True)
class CountLevels:
    input: int
    codes: int
    folds: int

    def blank(self) -> LevelCounts:
        return LevelCounts(np.zeros((self.codes, max(self.folds, 2))))

    def check(self) -> None:
        sound(self.input >= 0, self.codes >= 0, self.folds in (1, SLICES))
        at_most(self.codes, MAX_ALL_LEVELS, "levels")


@dataclass(frozen=True)
class LevelSums:
    rows: Array
    G: Array
    H: Array
    """For each cell, its rows and their descent and curvature for each output."""
    squares: Array
    """Over all the cells, the squared descents."""


@declare(
    reveals="The rows, and the total of their residuals, in each level that has 5 people; and in each of its "
    "folds, if all have as many.",
    grant="allow_growth",
    narrow=("rows", "G", "H"),
)
@dataclass(frozen=True)
class SumLevels:
    input: int
    cells: Whole
    """Codes x folds: the cell of those rows, or -1."""
    effects: Effects
    blur: Blur | None = None

    def blank(self) -> LevelSums:
        cells, outputs = int(self.cells.max(initial=-1)) + 1, self.effects.weights.shape[1]
        return LevelSums(*zeros(cells, (cells, outputs), (cells, outputs), outputs))

    def check(self) -> None:
        sound(self.input >= 0, self.cells.ndim == self.effects.weights.ndim == 2)
        sound(not self.blur or self.blur.sizes.shape == (1,))
        sound(self.cells.max(initial=-1) < self.cells.size, self.effects.weights.shape[1] <= MAX_CLASSES)


@dataclass(frozen=True)
class Planted:
    grouped: Array
    """1 at a site where a person may have several rows."""


@declare(reveals="The number of sites whose rows are grouped.", grant="allow_growth")
@dataclass(frozen=True)
class PlantForest:
    """The site bins its training rows, and starts their scores from a constant and any effects."""

    binning: Binning
    constant: Array
    effects: Effects | None
    folds: int
    depth: int
    sample: float
    noise: Noise

    def blank(self) -> Planted:
        return Planted(np.zeros(1))

    def check(self) -> None:
        sound(self.folds in (1, SLICES), 1 <= self.depth <= MAX_DEPTH, 0 < self.sample <= 1)


declare(
    "GrowTrees",
    reveals="The rows and people in cells of each tree's nodes; the residuals of cells and leaves that "
    "have 10 rows and 5 people, with noise; and the loss of the rows left out.",
    grant="allow_growth",
)(Advance)
