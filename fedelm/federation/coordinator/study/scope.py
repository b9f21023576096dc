"""Which rows a conversation works on: those that meet some conditions, divided by a time if there is one."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.events import Notice, Observer, ignore
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.limits import MAX_EDGES
from fedelm.federation.protocol.study import MAX_CONDITIONS, ChooseRows, SplitByTime
from fedelm.model.findings import FEWEST, Exclusion
from fedelm.optim.folds import SLICES
from fedelm.tables.account import counted
from fedelm.tables.conditions import read_condition, read_cut
from fedelm.tables.options import ColumnOptions

SPANS = np.append(0, np.geomspace(1e-6, 1e19, MAX_EDGES - 1))
"""Times may be in any unit, from years to nanoseconds."""


@dataclass(frozen=True)
class Scope:
    columns: ColumnOptions
    where: tuple[str, ...] = ()
    after: str | None = None

    def __post_init__(self) -> None:
        """A slip in a condition is refused before any site is started."""
        require(
            len(self.where) <= MAX_CONDITIONS,
            f"--where takes at most {MAX_CONDITIONS} conditions: use fewer.",
        )
        for text in self.where:
            read_condition(text)
        if self.after is not None:
            read_cut(self.after)

    def begin(self, federation: Federation, observer: Observer = ignore) -> tuple[Exclusion, ...]:
        """Open a conversation that must have rows. Given a time, the latest that train also validate."""
        federation.begin()
        exclusions, left = self._choose(federation, observer)
        steps = ", ".join(f"`{step.condition}` excludes {step.rows:,}" for step in exclusions)
        require(
            left != 0, f"No row meets --where ({steps}): check the values, and how the labels are spelled."
        )
        if self.after:
            self._order(federation, SplitByTime(self.columns, read_cut(self.after), SPANS), observer)
        hidden = range(1, FEWEST) if federation.guarded else ()
        return tuple(replace(step, rows=None) if step.rows in hidden else step for step in exclusions)

    def opened(self, federation: Federation) -> Federation:
        """The same for scores and tables alone, where it is no fault to have no rows."""
        federation.begin()
        self._choose(federation, ignore)
        if self.after:
            federation.total(SplitByTime(self.columns, read_cut(self.after), np.zeros(0)))
        return federation

    def narrowed(self, column: str, sign: str, *labels: str) -> "Scope":
        quoted = ",".join('"' + label.replace('"', '""') + '"' for label in labels)
        return replace(self, where=(*self.where, f'"{column}"{sign}{quoted}'))

    def size(self, federation: Federation, column: str, *labels: str) -> tuple[int, int]:
        """Its rows with one of these labels, and its others, counted in a conversation of their own."""
        federation.begin()
        steps, left = self.narrowed(column, "=", *labels)._choose(federation, ignore)
        return left or 0, steps[-1].rows or 0

    def _choose(self, federation: Federation, observer: Observer) -> tuple[tuple[Exclusion, ...], int | None]:
        if not self.where:
            return (), None
        request = ChooseRows(self.columns, tuple(map(read_condition, self.where)))
        sums = federation.total(request)
        for label in compress(request.labels, sums.known == 0):
            text = f"No site has {FEWEST} rows with `{label}`, which --where lists: check its spelling."
            observer(Notice(text, warning=True))
        *counts, left = map(int, sums.rows)
        return tuple(map(Exclusion, map(str, request.conditions), counts)), left

    def _order(self, federation: Federation, request: SplitByTime, observer: Observer) -> None:
        sums, later = federation.total(request), request.later
        earlier, held, timeless = map(int, sums.rows)
        require(
            held, f"No row has `{later}`, so none would be held out: give --holdout-after an earlier value."
        )
        require(
            earlier,
            f"Every row has `{later}`, so none is left to train on: give --holdout-after a later value.",
        )
        if timeless:
            text = f"Skipped {counted(timeless, 'row')} with no {later.column!r} for --holdout-after."
            observer(Notice(text, warning=True))
        first, last = np.searchsorted(sums.recent, [1, earlier / SLICES]).clip(1, len(SPANS) - 1)
        spans = np.linspace(SPANS[first - 1], SPANS[last], MAX_EDGES)
        ends = _period_ends(spans, federation.total(replace(request, spans=spans)).recent / earlier)
        if len(ends):
            federation.total(replace(request, spans=ends, periods=len(ends)))
        else:
            observer(
                Notice(f"The training rows share one {later.column!r}, so tuning splits them at random.")
            )


def _period_ends(spans: Array, shares: Array) -> Array:
    """Those that cut the latest fifth of the rows into slices, as nearly as equal times allow."""
    usable = (shares > 0) & (shares < 1)
    spans, shares = spans[usable], shares[usable]
    if not len(spans):
        return spans
    places = np.abs(shares - np.arange(1, SLICES + 1)[:, None] / SLICES**2).argmin(axis=1)
    places[-1] = max(places[-1], min(int(np.searchsorted(shares, 0.5 / SLICES)), len(shares) - 1))
    return np.asarray(spans[np.unique(places)])
