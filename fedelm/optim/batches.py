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
    factors: Array | None = None
    """Rows x problems, on the weights in training."""

    def scores(self, Z: Array) -> Array:
        return times(self.H, Z) + self.offsets[:, None, None]


@dataclass(frozen=True)
class Batches:
    read: Callable[[], Iterable[Batch]]
    folds: Folds
    few_rows: int | None = None
    """Their number, if they are one batch, and take less room than a Gram matrix."""

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.read())

    @cached_property
    def whole(self) -> Batch:
        """All the rows end to end, without H."""
        columns = zip(
            *((b.T, b.weights, b.parts, b.offsets, b.durations, b.factors) for b in self), strict=True
        )
        return Batch(None, *(np.concatenate(each) for each in columns if each[0] is not None))

    def weights(self, batch: Batch) -> Array:
        """Rows x problems: each row's weight where it trains, and zero elsewhere."""
        weights = self.folds.trains.T[batch.parts] * batch.weights[:, None]
        return np.asarray(weights if batch.factors is None else weights * batch.factors)

    def blocks(self) -> Iterator[tuple[slice, Block]]:
        """H, a few rows at a time, with their places."""
        start = 0
        for batch in self:
            if len(batch.H):
                yield slice(start, start := start + len(batch.H)), batch.H

    def outputs(self, Z: Array) -> Array:
        """H Z."""
        return np.concatenate([times(batch.H, Z) for batch in self])
