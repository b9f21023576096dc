"""The requests by which each site checks its columns against the pooled figures, before any training."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array
from fedelm.features.coding import Pooled
from fedelm.features.encoding import possible_inputs
from fedelm.federation.protocol.catalogue import declare
from fedelm.federation.protocol.intent import TRAINING
from fedelm.federation.protocol.limits import LARGE
from fedelm.federation.protocol.replies import Reviewed
from fedelm.tables.schema import Schema


@dataclass(frozen=True)
class Directions:
    votes: Array


@declare(
    reveals="For each input, at how many sites it clearly rises with the target, less those where it falls.",
    grant="allow_growth",  # Growing a layer sums the target within each input's cells, which shows more.
    narrow=("votes",),
)
@dataclass(frozen=True)
class CountDirections:
    schema: Schema

    def blank(self) -> Directions:
        return Directions(np.zeros(len(possible_inputs(self.schema)) + len(self.schema.targets)))


@declare(
    reply=Reviewed,
    reveals="Unmasked, but with no figure: the columns that seem to hold a wild value, or to be coded"
    " otherwise than at the other sites.",
    max_bytes=LARGE,
    serves=(*TRAINING, "describe"),
)
@dataclass(frozen=True)
class Review:
    """With `questions`, the site only says which of them it confirms.

    Each is a column and a number of codes: whether the column holds just so many from 0. With no codes,
    it is whether the site's features are like the others'.
    """

    schema: Schema
    pooled: Pooled | None
    robust: bool = False
    """Whether the loss withstands wild targets."""
    questions: tuple[tuple[str, int], ...] = ()
