"""The requests that grow a layer."""

from dataclasses import dataclass

from fedelm.arrays import Array, zeros
from fedelm.features.encoding import possible_inputs
from fedelm.federation.protocol.catalogue import Use, declare
from fedelm.federation.protocol.columns import CASE_BINS
from fedelm.federation.protocol.limits import MAX_EDGES, at_most, sound
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import Rules
from fedelm.tables.schema import Schema

MAX_CANDIDATES = 2048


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


@dataclass(frozen=True)
class Pulls:
    """Over the rows that the first problem trains on, with h a candidate's output."""

    splits: Array
    """Parents x steps x (2 + m), for h = parent * step: the sums of h, of h times each row's weighted
    curvature, and of h times the loss's descent."""
    dense: Array
    """Neurons x (2 + m): the sums of h and of its square times that curvature, and of h times the descent."""


@declare(
    reveals="For each candidate rule or neuron, the rows that it covers and the total of their residuals.",
    grant="allow_growth",
    narrow=("splits", "dense"),
    uses=lambda request: Use(),  # Candidates are no part of the layer.
)
@dataclass(frozen=True)
class TryNeurons:
    """How hard the rows pull on neurons that the prepared layer lacks, at its weights Z."""

    Z: Array
    parents: Rules
    steps: Rules
    dense: HiddenLayer

    def blank(self) -> Pulls:
        sums = 2 + self.Z.shape[2]
        return Pulls(*zeros((len(self.parents), len(self.steps), sums), (self.dense.neurons, sums)))

    def check(self) -> None:
        sound(self.Z.ndim == 3, not self.dense.rules)
        at_most(max(len(self.parents), len(self.steps), self.dense.neurons), MAX_CANDIDATES, "candidates")
