"""The requests that grow a layer."""

from dataclasses import dataclass

from fedelm.arrays import Array, zeros
from fedelm.features.encoding import possible_inputs
from fedelm.federation.protocol.catalogue import declare
from fedelm.federation.protocol.columns import CASE_BINS
from fedelm.federation.protocol.limits import MAX_EDGES, at_most, sound
from fedelm.tables.schema import Schema


@dataclass(frozen=True)
class ValueCounts:
    below: Array
    at: Array
    """The weight of the training rows whose value is at most each edge, and exactly that edge."""
    indicators: Array
    """If asked for, the number of training rows in which each possible input is 1."""
    cases: Array
    """With those, the rows' weight in `CASE_BINS` bins of their hashes."""


@declare(
    reveals="A histogram of each numeric column on a grid of round numbers, the rows of each level, and the "
    "rows' weight in 1,024 bins of their hashes.",
    grant="allow_growth",
    narrow=("below", "at", "indicators", "cases"),
)
@dataclass(frozen=True)
class CountValues:
    schema: Schema
    edges: Array
    """`Schema.numbers` x edges."""
    first: bool

    def blank(self) -> ValueCounts:
        indicators = len(possible_inputs(self.schema)) * self.first
        return ValueCounts(*zeros(self.edges.shape, self.edges.shape, indicators, CASE_BINS * self.first))

    def check(self) -> None:
        sound(self.edges.ndim == 2 and len(self.edges) == len(self.schema.numbers))
        at_most(self.edges.shape[1], MAX_EDGES, "edges in a histogram")
