"""The site's half of a stream."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.errors import InputError, require
from fedelm.features.encoding import possible_inputs
from fedelm.federation.protocol import messages as m
from fedelm.federation.protocol.classes import can_gain_classes, in_classes, places
from fedelm.federation.protocol.digests import terms_of
from fedelm.federation.protocol.streaming import Compare, Regroup
from fedelm.federation.protocol.wire import encode
from fedelm.federation.site.epoch import after, check
from fedelm.federation.site.row_pass import Resources
from fedelm.federation.site.scoring import score_sums
from fedelm.federation.site.site import Site
from fedelm.federation.site.stream.state import Addition, StreamState, anchored
from fedelm.federation.site.stream.waiting import Waiting
from fedelm.losses import LOSSES
from fedelm.optim.expansion import LikelihoodTerm, Term
from fedelm.optim.folds import Folds
from fedelm.optim.memory import SOLVER_MATRICES, check_memory
from fedelm.optim.rounds import SumRequest
from fedelm.tables.description import Column, Description
from fedelm.tables.options import ColumnOptions, Disclosure
from fedelm.tables.parsing import parse_with_labels
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import UNKNOWN_CLASS, Schema, in_blocks
from fedelm.threads import single_threaded_blas


class Intake(Protocol):
    """Where a site's rows come from and its state stays. It stores that together with what it covers."""

    @property
    def state(self) -> StreamState | None: ...

    @property
    def set_aside(self) -> int:
        """The bad rows of the stream so far."""

    @property
    def stalled(self) -> bool:
        """Whether some file's rows cannot be taken."""

    def snapshot(self, least_rows: int, without: Collection[str] = ()) -> Source | None:
        """The rows of all files but those, if they are enough, in a source that stays as it is."""

    def open(self, state: StreamState) -> None:
        """Replace any earlier stream by one that covers the last snapshot."""

    def join(self, state: StreamState) -> None:
        """Turn to a stream that covers no row yet. Any earlier one stays stored until `keep`."""

    def look(self, waiting: Waiting) -> None:
        """Add the rows that came since the last look."""

    def keep(self, state: StreamState, *, all_taken: bool) -> None:
        """Store a state that covers all that was handed over, or else only what the last one did."""


@dataclass(frozen=True)
class Quorum:
    """An update needs this many sites that each add this many rows."""

    sites: int = 1
    rows: int = 1


@dataclass
class _Update:
    snapshot: Source | None = None
    faulty: set[str] = field(default_factory=set)
    """The files that it does without."""
    regroup: Regroup | None = None
    polled: m.Poll | None = None
    offered: int = 0
    """The new rows that the site adds, as of that poll."""
    adds: bool = False
    """Whether the update is still open to the site's rows."""
    added: StreamState | None = None
    term: LikelihoodTerm | None = None
    """For a likelihood loss, over the rows that this epoch added."""


class FollowingSite(Site):
    """A site whose data grows. An ordinary run sees a snapshot of it.

    A `watchful` one keeps what it takes to notice wild values, and a model that is worse than the last.
    """

    def __init__(
        self,
        intake: Intake,
        *,
        name: str = "",
        watchful: bool = True,
        quorum: Quorum | None = None,
        disclosure: Disclosure | None = None,
        resources: Resources | None = None,
        notify: Callable[[str], None] | None = None,
    ) -> None:
        super().__init__(self._snapshot, disclosure=disclosure, resources=resources, notify=notify)
        self._intake, self._quorum = intake, quorum or Quorum()
        self._name, self._watchful = name, watchful
        self._waiting: Waiting | None = None

    def forget(self) -> None:
        super().forget()
        self._now = _Update()

    def describe(self, columns: ColumnOptions) -> Description:
        if self._updating:
            state = after(self._intake.state)
            labels = np.array(after(self._waiting).labels, dtype=object)
            named = labels[self._nameable()] if self._now.offered else ()
            return Description(
                (Column(state.schema.targets[0], "category", (*state.schema.classes, *named)),)
            )
        while True:
            try:
                return super().describe(columns)
            except InputError as error:
                self._do_without_the_cause(error)

    def sums(self, request: SumRequest[Any]) -> Any:
        with single_threaded_blas():
            if isinstance(request, m.Poll):
                return self._look(request)
            if isinstance(request, m.AddRows):
                return self._add_rows(request)
            if isinstance(request, m.Anchor):
                if term := self._now.term:
                    self._now.added = replace(after(self._now.added), product=anchored(term, request.Z))
                    self._intake.keep(self._now.added, all_taken=False)
                return m.Anchored(np.ones(1))
            if isinstance(request, Regroup):
                check(self._now.polled is None)
                self._now.regroup = request
            if isinstance(request, Compare):
                state = after(self._now.added)
                check(all(_precedes(model.schema, state.schema) for model in request.models))
                return after(state.witnesses).compare(request, state.labels)
            if isinstance(request, m.Score) and self._now.added:
                state, schema = self._now.added, request.model.schema
                check(_precedes(schema, state.schema) and request.holdout == state.holdout)
                return score_sums(request, in_blocks(in_classes(state.held, state.labels, schema)))
            return super().sums(request)

    @property
    def _updating(self) -> bool:
        return self._now.polled is not None and self._now.polled.number > 0

    def _snapshot(self) -> Source:
        check(not self._updating)
        self._now.snapshot = self._now.snapshot or self._intake.snapshot(1)
        if self._now.snapshot is None:
            raise InputError("It has no rows yet: add some, or wait for them with coordinate --follow.")
        return self._now.snapshot

    def _do_without_the_cause(self, error: InputError) -> None:
        """If the fault lies in one file, go on without it. The first update takes its sound rows."""
        now, names = self._now, [table.name for table in self.source.tables]
        if error.table not in names:
            raise error
        now.faulty.add(error.table)
        now.snapshot = self._intake.snapshot(1, now.faulty)
        if now.snapshot is None:
            raise error
        self._warn(f"{error.message} The file waits for the first update. {error.detail}".strip())

    def _look(self, request: m.Poll) -> m.Backlog:
        now, backlog = self._now, request.blank()
        check(now.added is None and self._quorum.sites <= request.sites)
        if request.number == 0:
            now.snapshot = now.snapshot or self._intake.snapshot(self._quorum.rows)
            now.offered = int(now.snapshot is not None)
        else:
            state = self._state_for(request)
            self._waiting = self._waiting or Waiting(state)
            backlog.begun[0] = begun = state.number == request.number
            # If the sites that were ready have left, others must make up for them.
            now.adds = not begun or bool(now.regroup and not state.offered)
            if now.adds:
                self._intake.look(self._waiting)
            now.offered = self._offer() if now.adds else state.offered
            require(
                now.offered or state.number >= 0,
                "It has too few rows that this stream can use: see the site's own log.",
            )
            backlog.rows[0] = min(now.offered, request.every)
            if request.monitored:
                backlog.troubles[:] = self._intake.set_aside, self._intake.stalled
        now.polled = request
        backlog.ready[0], backlog.quorums[self._quorum.sites - 1] = now.offered > 0, 1
        return backlog

    def _state_for(self, request: m.Poll) -> StreamState:
        state, remedy = self._intake.state, "restore its --state folder, or start over with --refit"
        regroup = self._now.regroup
        opening = regroup.opening if regroup and self._name in regroup.changed else None
        if state is None or state.stream != request.stream:
            if opening is None:
                raise InputError(f"It holds no state of this stream: {remedy}.")
            check(opening.stream == request.stream and _fits(opening))
            state, self._waiting = self._equipped(StreamState.empty(opening), opening), None
            self._intake.join(state)
        require(
            0 <= request.number - state.number <= (request.number + 1 if opening else 1),
            f"It is at update {state.number}, and the coordinator at {request.number - 1}: {remedy}.",
        )
        return state

    def _nameable(self) -> Mask:
        """Which labels the site's rules let it name, once their waiting rows count."""
        waiting, rules = after(self._waiting), self._disclosure
        size = len(waiting.labels)
        unnamed = after(self._intake.state).unnamed.targets[:, 0].astype(np.intp)
        counts = np.bincount(unnamed, minlength=size) + waiting.counts.sum(axis=0)[:size]
        return np.asarray((counts >= rules.min_level_count) & (size <= (rules.max_levels or size)))

    def _offer(self) -> int:
        """The waiting rows that are sure to count, or none while either kind of them is too few."""
        waiting, schema = after(self._waiting), after(self._intake.state).schema
        counts = waiting.counts
        if can_gain_classes(schema):
            known = places(waiting.labels, schema.classes) != UNKNOWN_CLASS
            counts = counts[:, np.flatnonzero(known | self._nameable())]
        training, held = counts.sum(axis=1)
        return int(training + held) if min(training, held or training) >= self._quorum.rows else 0

    def _add_rows(self, request: m.AddRows) -> m.Added:
        now, setup = self._now, request.prepare
        polled = after(now.polled)
        check((polled.stream, polled.number) == (request.stream, request.number) and now.added is None)
        check(_fits(request) and (request.previous is not None) == self._updating)
        self.epoch.prepared = self.epoch.started = None
        check_memory(setup.layer.neurons, SOLVER_MATRICES, "It")
        state, moments = self._update(request) if self._updating else self._open(request)
        now.added, self.epoch.stored_term = state, partial(self._stored_term, setup, moments)
        return state.review

    def _open(self, request: m.AddRows) -> tuple[StreamState, Array]:
        schema, labels = request.prepare.encoding.schema, list[str]()
        check(after(self.epoch.summed)[0] == m.SumColumns(schema, request.holdout))
        addition = Addition(self._equipped(StreamState.empty(request), request), request, labels)
        state, moments = addition.add(
            self.epoch.counted(parse_with_labels(self.source, schema, labels)), self._resources
        )
        self._intake.open(state)
        self._now.term = addition.term
        self._waiting = None
        return state, moments

    def _update(self, request: m.AddRows) -> tuple[StreamState, Array]:
        old, waiting, offered = after(self._intake.state), after(self._waiting), self._now.offered
        schema, previous = request.prepare.encoding.schema, after(request.previous).schema
        check(terms_of(request) == old.terms and request.prepare.reveal != "moments")
        check(_precedes(previous, schema))
        kept = places(old.schema.classes, schema.classes)
        check(UNKNOWN_CLASS not in kept and (can_gain_classes(schema) or schema == old.schema))
        state = self._equipped(old.widened(schema, LOSSES[request.prepare.loss]), request)
        if self._now.adds:
            state = replace(state, fences=waiting.fences) if offered and waiting.fences else state
            addition = Addition(state, request, list(waiting.labels if offered else old.labels))
            state, _ = addition.add(
                self.epoch.counted(waiting.blocks()) if offered else None, self._resources
            )
            state, self._now.term = replace(state, offered=offered), addition.term
            self._intake.keep(state, all_taken=offered > 0)
            if offered:
                self._waiting = None
        return state, np.zeros(0)

    def _equipped(self, state: StreamState, request: m.AddRows) -> StreamState:
        return state.watchful(request.prepare) if self._watchful else state

    def _stored_term(self, setup: m.Prepare, moments: Array, request: m.Prepare) -> tuple[Term, m.Prepared]:
        check(encode(request) == encode(setup))
        term, sums = after(self._now.added).term(request, self._resources)
        return self._now.term or term, replace(sums, moments=moments) if moments.size else sums


def _fits(request: m.AddRows) -> bool:
    schema = request.prepare.encoding.schema
    columns = len(possible_inputs(schema)) + len(schema.targets)
    return request.prepare.folds is Folds.NONE and request.ranges.shape == (2, columns)


def _precedes(earlier: Schema, schema: Schema) -> bool:
    """Whether the two differ at most by their classes."""
    return replace(earlier, classes=schema.classes) == schema
