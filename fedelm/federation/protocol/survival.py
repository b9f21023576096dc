"""The requests about times to an event. No time leaves a site: only totals between round times do."""

from dataclasses import dataclass, field

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.federation.protocol import checks
from fedelm.federation.protocol.catalogue import declare
from fedelm.federation.protocol.intent import ANY, SCORING
from fedelm.federation.protocol.limits import MAX_COVARIANCE_INPUTS, MAX_EDGES, at_most, sound
from fedelm.model.network import Model
from fedelm.optim.linear import packed_size
from fedelm.tables.schema import Schema

GRANT = "allow_survival"
MOST_CUTS = 16
ROUND = np.outer(10.0 ** np.arange(-4, 12), [1, 2, 5]).ravel()
"""Durations may be in any unit, from years to milliseconds."""


def _check_edges(edges: Array, most: int = MAX_EDGES) -> None:
    sound(edges.ndim == 1 and bool(np.all(np.diff(edges) > 0)))
    at_most(len(edges), most, "edges of a grid")


@dataclass(frozen=True)
class OnGrid:
    """An interval ends at its edge, and includes it. One more holds all that lies beyond the last."""

    edges: Array
    schema: Schema | None = None
    """Of all the rows. Without one, the request is about those that train."""
    holdout: float | None = None
    """With a schema, only the rows that this share holds back."""

    def check(self) -> None:
        _check_edges(self.edges)
        sound(self.schema is None or bool(self.schema.options.duration))


_ENOUGH_ROWS = checks.rows(lambda case: max(case.facts.training_rows, case.answer.rows.sum()))


@dataclass(frozen=True)
class TimeCounts:
    rows: Array
    """Those whose follow-up ends in each interval."""
    people: Array
    """The people there and, if asked for, those who were censored and those who had the event."""


@declare(
    reveals="How many people's follow-up ends between round times and, in wider intervals, with an event.",
    grant=GRANT,
    serves=ANY,
    narrow=("rows", "people"),
    release=(_ENOUGH_ROWS,),
    alone=True,
)
@dataclass(frozen=True)
class CountTimes(OnGrid):
    by_outcome: bool = False

    def blank(self) -> TimeCounts:
        return TimeCounts(*zeros(len(self.edges) + 1, (1 + 2 * self.by_outcome, len(self.edges) + 1)))


@dataclass(frozen=True)
class RiskSums:
    rows: Array
    events: Array
    """The weight of each interval's events."""
    ended: Array
    exposed: Array
    """The weight times the relative hazard, summed over those events, and over all who were at risk."""


@declare(
    reveals="For intervals with 5 events or more, their weight, and the hazard of those at risk.",
    grant=GRANT,
    serves=ANY,
    release=(_ENOUGH_ROWS,),
    alone=True,
)
@dataclass(frozen=True)
class SumRisks(OnGrid):
    Z: Array | None = None
    """The weights that score the training rows. Without them, all rows have the same hazard."""

    def blank(self) -> RiskSums:
        return RiskSums(*zeros(1, *[len(self.edges)] * 3))


@dataclass(frozen=True)
class Trends:
    descent: Array
    curvatures: Array
    """The triangles of the curvature, with each event counted g times, and g^2 times."""


@declare(
    reveals="A linear Cox model's gradient and curvature, weighted by the interval of each event.",
    grant=GRANT,
    narrow=("descent", "curvatures"),
)
@dataclass(frozen=True)
class SumTrends:
    """For the test of proportional hazards."""

    Z: Array
    edges: Array
    g: Array
    """For each interval, a number from 0 to 1 that rises with time."""

    def check(self) -> None:
        _check_edges(self.edges)
        sound(self.g.shape == (len(self.edges) + 1,), self.g.min(initial=0) >= 0)
        at_most(len(self.Z) - 1, MAX_COVARIANCE_INPUTS, "inputs in a covariance")

    def blank(self) -> Trends:
        return Trends(*zeros(len(self.Z), (2, packed_size(len(self.Z)))))


@dataclass(frozen=True)
class Pairs:
    """A pair can be compared if one of the two has the event while the other is still followed."""

    rows: Array
    pairs: Array
    """The weight of the pairs in the right order less those in the wrong one, and of all that compare."""
    products: Array
    """The sum over people of the products of those two, each taken over the person's own pairs."""
    table: Array
    """The weight of the rows in each band of time and of score, whatever their outcome."""


@declare(
    reveals="The pairs of rows that a model orders rightly, and the rows by bands of time and score.",
    grant=GRANT,
    serves=SCORING,
    release=(checks.scored(lambda case: case.answer.rows[0]),),
    alone=True,
)
@dataclass(frozen=True)
class CountPairs:
    model: Model
    holdout: float | None
    rival: Model | None = None
    """One of the same schema, whose net pairs are taken from the model's."""
    times: Array = field(default_factory=lambda: np.zeros(0))
    cuts: Array = field(default_factory=lambda: np.zeros(0))
    """The edges between the bands of time, and of score."""
    table: Array | None = None
    """The sites' total. Given it, a site counts the pairs that its events form with the other sites' rows."""

    def check(self) -> None:
        _check_edges(self.times)
        _check_edges(self.cuts, MOST_CUTS)
        schema = self.model.schema
        sound(len(schema.classes) == 2, self.rival is None or self.rival.schema == schema)
        sound(
            bool(schema.options.duration) or not self.times.size,
            self.table is None or self.table.shape == self.blank().table.shape,
        )

    def blank(self) -> Pairs:
        return Pairs(*zeros(1, 2, (2, 2), (len(self.times) + 1, len(self.cuts) + 1)))
