"""The requests on what validation holds out, and on whether a trend holds for later rows."""

from dataclasses import dataclass
from typing import get_args

from fedelm.arrays import Array, zeros
from fedelm.federation.protocol.catalogue import declare
from fedelm.federation.protocol.limits import MAX_EDGES, at_most
from fedelm.tables.schema import Schema, Unit

UNITS: tuple[Unit, ...] = get_args(Unit)
PERIODS = 3


@dataclass(frozen=True)
class UnitCounts:
    sites: Array
    """For each of `UNITS`, the sites that hold it out."""
    columns: Array
    """Units x the request's `names`: the sites that tell their units apart by this column."""
    identifiers: Array
    """For each name, the sites at which it is an identifier."""


@declare(
    reveals="How many sites hold out rows, groups, twins or times, and by which described columns.",
    grant="allow_units",
    narrow=("columns", "identifiers"),
)
@dataclass(frozen=True)
class CountUnits:
    """It changes nothing: a site holds out its units whether or not it is asked."""

    schema: Schema

    @property
    def names(self) -> list[str]:
        return [each.name for each in self.schema.features] + [each.name for each in self.schema.left_out]

    def blank(self) -> UnitCounts:
        return UnitCounts(*zeros(len(UNITS), (len(UNITS), len(self.names)), len(self.names)))


@dataclass(frozen=True)
class TrendGains:
    gains: Array
    """Trends x periods: the rounded share of the squared error that the trend saves, times the rows."""
    rows: Array


@declare(
    reveals="The share of a regression's error on the later rows that a trend in time saves.",
    grant="allow_units",
    limits=lambda request: at_most(len(request.trends), MAX_EDGES, "trends"),
)
@dataclass(frozen=True)
class TryTrends:
    """Each site fits its own earlier training rows, and scores each of the last fifths in turn."""

    trends: tuple[int, ...]
    others: tuple[int, ...]
    """Both are columns of `Rows.numbers`."""

    def blank(self) -> TrendGains:
        return TrendGains(*zeros((len(self.trends), PERIODS), 1))
