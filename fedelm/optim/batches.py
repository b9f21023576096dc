"""A site's rows behind the hidden layer, for the losses that pass over them again and again."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.optim.backend import Block, times
from fedelm.optim.folds import Folds


@dataclass(frozen=True)
class Batch:
    H: Block
    T: Array
    weights: Array
    parts: Indices
    offsets: Array
    """Added to each row's scores."""
    durations: Array

    def scores(self, Z: Array) -> Array:
        return times(self.H, Z) + self.offsets[:, None, None]


@dataclass(frozen=True)
class Batches:
    read: Callable[[], Iterable[Batch]]
    folds: Folds

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.read())

    @cached_property
    def whole(self) -> Batch:
        """All the rows end to end, without H."""
        columns = zip(*((b.T, b.weights, b.parts, b.offsets, b.durations) for b in self), strict=True)
        return Batch(None, *map(np.concatenate, columns))

    def blocks(self) -> Iterator[tuple[slice, Block]]:
        """H, a few rows at a time, with their places."""
        start = 0
        for batch in self:
            if len(batch.H):
                yield slice(start, start := start + len(batch.H)), batch.H

    def outputs(self, Z: Array) -> Array:
        """H Z."""
        return np.concatenate([times(batch.H, Z) for batch in self])
