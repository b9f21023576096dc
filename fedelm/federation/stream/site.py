"""The site's half of a stream."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.errors import InputError, require
from fedelm.federation import messages as m
from fedelm.federation.data_terms import RobustTerm, SquaredTerm
from fedelm.federation.digests import terms_of
from fedelm.federation.folds import Folds
from fedelm.federation.row_pass import Resources
from fedelm.federation.scoring import score_sums
from fedelm.federation.site import Site, after, check, check_preparation
from fedelm.federation.stream.classes import can_gain_classes, places
from fedelm.federation.stream.holdings import Folding, Holdings
from fedelm.federation.stream.waiting import Waiting
from fedelm.federation.wire import encode
from fedelm.memory import SOLVER_MATRICES, check_memory
from fedelm.tables.description import Column, Description
from fedelm.tables.encoding import possible_inputs
from fedelm.tables.options import ColumnOptions, Disclosure
from fedelm.tables.parsing import parse_with_labels
from fedelm.tables.schema import UNKNOWN_CLASS
from fedelm.tables.sources import Source
from fedelm.threads import single_threaded_blas


class Intake(Protocol):
    """Where a site's rows come from and its holdings stay. It stores those together with what they cover."""

    @property
    def holdings(self) -> Holdings | None: ...

    def snapshot(self, least_rows: int) -> Source | None:
        """All the rows that there are, if they are enough, in a source that stays as it is."""

    def open(self, holdings: Holdings, snapshot: Source) -> None:
        """Replace any earlier stream by one that covers the tables of this snapshot."""

    def look(self, take: Callable[[Source], int]) -> None:
        """Hand over the rows that came since the last look. `take` counts them or raises `InputError`."""

    def keep(self, holdings: Holdings, *, all_taken: bool) -> None:
        """Store holdings that cover all that was handed over, or else only what the last ones did."""


@dataclass(frozen=True)
class Quorum:
    """An update needs this many sites that each add this many rows."""

    sites: int = 1
    rows: int = 1


@dataclass
class _Epoch:
    snapshot: Source | None = None
    polled: m.Poll | None = None
    offered: int = 0
    """The new rows that the site adds, as of that poll."""
    folded: tuple[m.Prepare, Holdings, Array] | None = None


class FollowingSite(Site):
    """A site whose data grows. An ordinary run sees a snapshot of it."""

    def __init__(
        self,
        intake: Intake,
        *,
        quorum: Quorum | None = None,
        disclosure: Disclosure | None = None,
        resources: Resources | None = None,
        notify: Callable[[str], None] | None = None,
    ) -> None:
        super().__init__(self._snapshot, disclosure=disclosure, resources=resources, notify=notify)
        self._intake, self._quorum = intake, quorum or Quorum()
        self._epoch = _Epoch()
        self._waiting: Waiting | None = None

    def forget(self) -> None:
        super().forget()
        self._epoch = _Epoch()

    def describe(self, columns: ColumnOptions) -> Description:
        if self._updating:
            holdings = after(self._intake.holdings)
            labels = np.array(after(self._waiting).labels, dtype=object)
            named = labels[self._nameable()] if self._epoch.offered else ()
            return Description(
                (Column(holdings.schema.targets[0], "category", (*holdings.schema.classes, *named)),)
            )
        while True:
            try:
                return super().describe(columns)
            except InputError as error:
                self._do_without_the_cause(error)

    def sums(self, request: m.SumRequest[Any]) -> m.Sums:
        with single_threaded_blas():
            if isinstance(request, m.Poll):
                return self._poll(request)
            if isinstance(request, m.Fold):
                return self._fold(request)
            if isinstance(request, m.Score) and self._epoch.folded:
                holdings = self._epoch.folded[1]
                check((request.model.schema, request.holdout) == (holdings.schema, holdings.holdout))
                return score_sums(request, holdings.blocks(holdings.held))
            return super().sums(request)

    @property
    def _updating(self) -> bool:
        return self._epoch.polled is not None and self._epoch.polled.number > 0

    def _snapshot(self) -> Source:
        check(not self._updating)
        self._epoch.snapshot = self._epoch.snapshot or self._intake.snapshot(1)
        if self._epoch.snapshot is None:
            raise InputError("It has no rows yet: add some, or wait for them with coordinate --follow.")
        return self._epoch.snapshot

    def _do_without_the_cause(self, error: InputError) -> None:
        """A message about one file begins with its name. The first update looks at that file again."""
        source = self.source
        rest = [table for table in source.tables if not re.match(f"{re.escape(table.name)}[,: ]", str(error))]
        if len(rest) in (0, len(source.tables)):
            raise error
        self._epoch.snapshot = replace(source, tables=tuple(rest))
        if self._notify:
            self._notify(f"{error} The file is set aside. {error.detail}".strip())

    def _poll(self, request: m.Poll) -> m.Backlog:
        epoch, backlog = self._epoch, request.blank()
        check(epoch.folded is None and self._quorum.sites <= request.sites)
        if request.number == 0:
            epoch.snapshot = epoch.snapshot or self._intake.snapshot(self._quorum.rows)
            epoch.offered = int(epoch.snapshot is not None)
        else:
            holdings = self._holdings_for(request)
            self._waiting = self._waiting or Waiting(holdings)
            backlog.begun[0] = begun = holdings.number == request.number
            if not begun:
                self._intake.look(self._waiting.add)
            epoch.offered = holdings.offered if begun else self._offer()
            backlog.rows[0] = min(epoch.offered, request.every)
        epoch.polled = request
        backlog.ready[0], backlog.quorums[self._quorum.sites - 1] = epoch.offered > 0, 1
        return backlog

    def _holdings_for(self, request: m.Poll) -> Holdings:
        holdings, remedy = self._intake.holdings, "restore its --state folder, or start over with --refit"
        if holdings is None or holdings.stream != request.stream:
            raise InputError(f"It holds no state of this stream: {remedy}.")
        require(
            request.number - holdings.number in (0, 1),
            f"It is at update {holdings.number}, and the coordinator at {request.number - 1}: {remedy}.",
        )
        return holdings

    def _nameable(self) -> Mask:
        """Which labels the site's rules let it name, once their waiting rows count."""
        waiting, rules = after(self._waiting), self._disclosure
        size = len(waiting.labels)
        strays = after(self._intake.holdings).strays.targets[:, 0].astype(np.intp)
        counts = np.bincount(strays, minlength=size) + waiting.counts.sum(axis=0)[:size]
        return np.asarray((counts >= rules.min_level_count) & (size <= (rules.max_levels or size)))

    def _offer(self) -> int:
        """The waiting rows that are sure to count, or none while either kind of them is too few."""
        waiting, schema = after(self._waiting), after(self._intake.holdings).schema
        counts = waiting.counts
        if can_gain_classes(schema):
            known = places(waiting.labels, schema.classes) != UNKNOWN_CLASS
            counts = counts[:, np.flatnonzero(known | self._nameable())]
        training, held = counts.sum(axis=1)
        return int(training + held) if min(training, held or training) >= self._quorum.rows else 0

    def _fold(self, request: m.Fold) -> m.Folded:
        epoch, setup, schema = self._epoch, request.prepare, request.prepare.encoding.schema
        polled = after(epoch.polled)
        check_preparation(setup)
        check((polled.stream, polled.number) == (request.stream, request.number) and epoch.folded is None)
        check(setup.folds is Folds.NONE and (request.previous is not None) == self._updating)
        check(request.ranges.shape == (2, len(possible_inputs(schema)) + len(schema.targets)))
        self._state.prepared = self._state.started = None
        check_memory(setup.layer.neurons, SOLVER_MATRICES, "It")
        holdings, moments = self._update(request) if self._updating else self._open(request)
        epoch.folded = setup, holdings, moments
        return holdings.review

    def _open(self, request: m.Fold) -> tuple[Holdings, Array]:
        schema, labels = request.prepare.encoding.schema, list[str]()
        check(after(self._state.summed)[0] == m.SumColumns(schema, request.holdout))
        folding = Folding(Holdings.empty(request), request, labels)
        holdings, moments = folding.fold(
            self._counted(parse_with_labels(self.source, schema, labels)), self._resources
        )
        self._intake.open(holdings, self.source)
        self._waiting = None
        return holdings, moments

    def _update(self, request: m.Fold) -> tuple[Holdings, Array]:
        old, waiting, offered = after(self._intake.holdings), after(self._waiting), self._epoch.offered
        schema, previous = request.prepare.encoding.schema, after(request.previous).schema
        check(terms_of(request) == old.terms and request.prepare.reveal != "moments")
        check(replace(previous, classes=schema.classes) == schema)
        kept = places(old.schema.classes, schema.classes)
        check(UNKNOWN_CLASS not in kept and (can_gain_classes(schema) or schema == old.schema))
        holdings = old.widened(schema)
        if old.number < request.number:
            folding = Folding(holdings, request, list(waiting.labels if offered else old.labels))
            holdings, _ = folding.fold(self._counted(waiting.blocks()) if offered else None, self._resources)
            holdings = replace(holdings, offered=offered)
            self._intake.keep(holdings, all_taken=offered > 0)
            if offered:
                self._waiting = None
        return holdings, np.zeros(0)

    def _term(self, request: m.Prepare) -> tuple[SquaredTerm | RobustTerm, m.Prepared]:
        if self._epoch.folded is None:
            return super()._term(request)
        setup, holdings, moments = self._epoch.folded
        check(encode(request) == encode(setup))
        term, sums = holdings.term(request, self._resources)
        return term, replace(sums, moments=moments) if moments.size else sums
