"""The site's half of a stream."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.errors import InputError, require
from fedelm.features.encoding import possible_inputs
from fedelm.federation.protocol.classes import can_gain_classes, places
from fedelm.federation.protocol.columns import Describe, SumColumns
from fedelm.federation.protocol.digests import terms_of
from fedelm.federation.protocol.intent import Intent
from fedelm.federation.protocol.replies import Assent
from fedelm.federation.protocol.rounds import Prepare, Prepared
from fedelm.federation.protocol.scoring import CountScores, Score, ScoreCounts, ScoreSums
from fedelm.federation.protocol.streaming import (
    Added,
    AddRows,
    Anchor,
    Backlog,
    Compare,
    Comparison,
    DescribeNew,
    Poll,
    Recall,
    Regroup,
    Revise,
)
from fedelm.federation.protocol.wire import encode
from fedelm.federation.site.lots import why_waiting
from fedelm.federation.site.rounds import Problem
from fedelm.federation.site.scoring import score_counts, score_sums, with_joins
from fedelm.federation.site.served_rows import Streamed, waiting_rows
from fedelm.federation.site.site import Filtered, Site, after, answers, check
from fedelm.federation.site.statistics import Training, describe
from fedelm.federation.site.stream.state import Addition, StreamState, anchored
from fedelm.federation.site.stream.waiting import Waiting
from fedelm.losses import LOSSES
from fedelm.model.findings import FEWEST
from fedelm.optim.expansion import LikelihoodTerm
from fedelm.optim.folds import Folds
from fedelm.optim.memory import SOLVER_MATRICES, check_memory
from fedelm.tables.description import Column, Description
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import UNKNOWN_CLASS, Rows, Schema, in_blocks
from fedelm.tables.units.draws import Units


class Intake(Protocol):
    """Where a site's rows come from and its state stays. It stores that together with what it covers."""

    @property
    def state(self) -> StreamState | None: ...

    @property
    def occupied(self) -> bool:
        """Whether some state is stored, be it a damaged one."""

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

    def rewind(self) -> None:
        """Have the next look hand over all the rows again that the stored state does not cover."""

    def keep(self, state: StreamState, *, all_taken: bool) -> None:
        """Store a state that covers all that was handed over, or else only what the last one did."""


@dataclass(frozen=True)
class Quorum:
    """An update needs this many sites that each add this many rows."""

    sites: int = 1
    rows: int = 1
    in_lots: bool = False
    """Whether rows also wait while they would change a class or a level by a few people."""


@dataclass
class Update:
    """What a following site offers in this conversation."""

    snapshot: Source | None = None
    faulty: set[str] = field(default_factory=set)
    """The files that it does without."""
    regroup: Regroup | None = None
    polled: Poll | None = None
    offered: int = 0
    """The new rows that the site adds, as of that poll."""
    adds: bool = False
    """Whether the update is still open to the site's rows."""
    recalled: StreamState | None = None
    """Its `kept` rows then stand for the site's."""


@dataclass
class Stored:
    """From `AddRows` on, the stream's state stands for the rows."""

    setup: Prepare
    state: StreamState
    moments: Array
    term: LikelihoodTerm | None
    """For a likelihood loss, over the rows that were just added."""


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
        **keywords: Any,
    ) -> None:
        self.waiting: Waiting | None = None
        super().__init__(self._snapshot, **keywords)
        self.intake, self.name, self._watchful, self.quorum = intake, name, watchful, quorum or Quorum()
        self._trained: dict[str | None, Source | None] = {}

    def begin(self, intent: Intent | None = None) -> None:
        super().begin(intent)
        self.keep(Update())
        if self.waiting:
            self.waiting.forget_lot()  # An ordinary run may have taken some of its rows since.

    @property
    def updating(self) -> bool:
        return (polled := self[Update].polled) is not None and polled.number > 0

    def rows(self, schema: Schema, holdout: float | None = None) -> Iterator[Rows]:
        if not (state := self[Update].recalled):
            return super().rows(schema, holdout)
        return in_blocks(state.seen_by(schema, state.kept or Rows.joined(state.schema)))

    def units(self, schema: Schema) -> Units:
        if self.updating or self[Update].recalled:
            return (after(self.intake.state).units or Units()).after(0)
        return super().units(schema)

    def equipped(self, state: StreamState, request: AddRows) -> StreamState:
        return state.watchful(request.prepare) if self._watchful else state

    def _snapshot(self) -> Source:
        check(not self.updating)
        now, intent = self[Update], self.facts.intent
        run = intent.run if intent and intent.analysis == "train" else None
        now.snapshot = now.snapshot or self._trained.get(run) or self.intake.snapshot(1)
        self._trained = {run: now.snapshot} if run else {}  # A training's conversations see the same rows.
        if now.snapshot is None:
            raise InputError("It has no rows yet: add some, or wait for them with coordinate --follow.")
        return now.snapshot


@answers(Poll)
def _follows_nothing(request: Poll, site: Site) -> None:
    raise InputError("It does not follow its data: start it with serve-site --follow.")


@answers(Regroup)
def _regroup(request: Regroup, site: Site) -> Assent:
    if now := site.find(Update):
        check(now.polled is None)
        now.regroup = request
    return Assent()


@answers(Describe, given=Update)
def _describe(request: Describe, site: FollowingSite) -> Description:
    if site.updating:
        schema, labels = after(site.intake.state).schema, np.array(after(site.waiting).labels, dtype=object)
        named = labels[_nameable(site)] if site[Update].offered else ()
        return Description((Column(schema.targets[0], "category", (*schema.classes, *named)),))
    while True:
        try:
            return describe(request, site)
        except InputError as error:
            _do_without_the_cause(site, error)


@answers(DescribeNew, given=Update)
def _describe_new(request: DescribeNew, site: FollowingSite) -> Description:
    common = after(site.waiting).novelties.common(after(site.intake.state).schema, site.disclosure)
    return Description(tuple(common) if site[Update].offered else ())


@answers(Revise, given=Update)
def _revise(request: Revise, site: FollowingSite) -> Assent:
    state, terms = site.intake.state, request.terms
    check(_fits(terms) and site[Update].polled is None)
    behind = state and (state.renewals, state.added) != (terms.renewals, terms.added)
    if state and state.stream == terms.stream and behind:
        site.intake.keep(state.revised(terms, site.resources), all_taken=False)
        site.intake.rewind()  # The new rows were parsed without the new levels and columns.
        site.waiting = None
    return Assent()


@answers(Recall, given=Update)
def _recall(request: Recall, site: FollowingSite) -> Added:
    state, terms = after(site.intake.state), request.terms
    check(terms_of(terms) == state.terms and site[Update].polled is None)
    state = state if state.keep_from == terms.keep_from else replace(state, kept=None)
    site.facts.rows, site.facts.idle = len(state.kept or ()), not state.kept
    if request.anew:
        site[Update].recalled = state
        site.keep(Filtered(Source(site.name, (), ())))
        return request.blank()
    anew, term = state.recalled(terms, site.resources)
    site.keep(Stored(terms.prepare, anew, np.zeros(0), term))
    return anew.review


def _do_without_the_cause(site: FollowingSite, error: InputError) -> None:
    """If the fault lies in one file, go on without it. The first update takes its sound rows."""
    now = site[Update]
    if not now.snapshot or error.table not in [table.name for table in now.snapshot.tables]:
        raise error
    now.faulty.add(error.table)
    now.snapshot = site.intake.snapshot(1, now.faulty)
    if now.snapshot is None:
        raise error
    site.warn(f"{error.message} The file waits for the first update. {error.detail}".strip())


@answers(Poll, given=Update)
def _look(request: Poll, site: FollowingSite) -> Backlog:
    now, backlog = site[Update], request.blank()
    check(not site.find(Stored) and site.quorum.sites <= request.sites)
    if request.number == 0:
        _check_vacant(site, request)
        now.snapshot = now.snapshot or site.intake.snapshot(site.quorum.rows)
        now.offered = int(now.snapshot is not None)
    else:
        state = _state_for(site, request)
        site.waiting = site.waiting or Waiting(state)
        backlog.begun[0] = begun = state.number == request.number
        # If the sites that were ready have left, others must make up for them.
        now.adds = not begun or bool(now.regroup and not state.offered)
        if now.adds:
            site.intake.look(site.waiting)
        now.offered = _offer(site) if now.adds else state.offered
        require(
            now.offered or state.number >= 0,
            "It has too few rows that this stream can use: see the site's own log.",
        )
        site.facts.rows = sum(state.counts[:2]) + now.offered
        site.facts.idle = state.renewals > 0 and not site.facts.rows
        backlog.rows[0] = min(now.offered, request.every)
        if request.monitored:
            backlog.troubles[:] = site.intake.set_aside, site.intake.stalled
    now.polled = request
    backlog.ready[0], backlog.quorums[site.quorum.sites - 1] = now.offered > 0, 1
    return backlog


def _check_vacant(site: FollowingSite, request: Poll) -> None:
    """A state may hold the only trace of rows whose files are gone."""
    state = site.intake.state
    require(
        request.replaces
        or not site.intake.occupied
        or (state and (state.stream, state.number) == (request.stream, 0)),
        "Its state holds an earlier stream. Go on with that one's --out, its .stream file and --resume; "
        "or give another --state; or discard it with --refit.",
    )


def _state_for(site: FollowingSite, request: Poll) -> StreamState:
    state, remedy = site.intake.state, "restore its --state folder, or start over with --refit"
    regroup = site[Update].regroup
    opening = regroup.opening if regroup and site.name in regroup.changed else None
    if state is None or state.stream != request.stream:
        if opening is None:
            raise InputError(f"It holds no state of this stream: {remedy}.")
        _check_vacant(site, request)
        check(opening.stream == request.stream and _fits(opening))
        state, site.waiting = site.equipped(StreamState.empty(opening), opening), None
        site.intake.join(state)
    require(
        0 <= request.number - state.number <= (request.number + 1 if opening else 1),
        f"It is at update {state.number}, and the coordinator at {request.number - 1}: {remedy}.",
    )
    return state


def _nameable(site: FollowingSite) -> Mask:
    """Which labels the site's rules let it name, once their waiting rows count."""
    waiting, rules = after(site.waiting), site.disclosure
    size = len(waiting.labels)
    unnamed = after(site.intake.state).unnamed.targets[:, 0].astype(np.intp)
    counts = np.bincount(unnamed, minlength=size) + waiting.counts.sum(axis=0)[:size]
    enough = (counts >= rules.min_level_count) & (waiting.people.counts[:size] >= FEWEST)
    return np.asarray(enough & (size <= (rules.max_levels or size)))


def _offer(site: FollowingSite) -> int:
    """The waiting rows that are sure to count, or none while either kind of them is too few."""
    waiting, schema = after(site.waiting), (state := after(site.intake.state)).schema
    stream = site.lots.stream if site.lots else lambda: None
    if site.quorum.in_lots and (rest := waiting.form_lot(site.quorum.rows, state, stream)):
        site.inform(why_waiting(rest, site.quorum.rows))
    counts = waiting.counts
    if can_gain_classes(schema):
        known = places(waiting.labels, schema.classes) != UNKNOWN_CLASS
        counts = counts[:, np.flatnonzero(known | _nameable(site))]
    training, held = counts.sum(axis=1)
    return int(training + held) if min(training, held or training) >= site.quorum.rows else 0


@answers(AddRows, given=Update)
def _add_rows(request: AddRows, site: FollowingSite) -> Added:
    polled, setup = after(site[Update].polled), request.prepare
    check((polled.stream, polled.number) == (request.stream, request.number) and not site.find(Stored))
    check(_fits(request) and (request.previous is not None) == site.updating)
    site.drop(Problem)
    check_memory(setup.layer.neurons, SOLVER_MATRICES, "It")
    site.keep(stored := (_update if site.updating else _open)(site, request))
    site.facts.split = setup.encoding.schema, request.holdout
    review, site.facts.added = stored.state.review, True
    return replace(request.blank(), rows=review.rows, counts=review.counts, outside=review.outside)


def _open(site: FollowingSite, request: AddRows) -> Stored:
    schema, labels = request.prepare.encoding.schema, list[str]()
    check(site[Training].request == SumColumns(schema, request.holdout))
    state = replace(site.equipped(StreamState.empty(request), request), units=site.units(schema))
    parsed = partial(parse, schema=schema, labels=labels, units=state.units)
    if rest := waiting_rows(site.source):
        state = replace(state, waiting=Rows.joined(schema, parsed(rest)))
    addition = Addition(state, request, labels)
    state, moments = addition.add(site.counted(parsed(site.source)), site.resources)
    site.intake.open(state)
    if site.lots:
        site.lots.keep_stream(Streamed(schema), anew=True)
    site.waiting = None
    return Stored(request.prepare, state, moments, addition.term)


def _update(site: FollowingSite, request: AddRows) -> Stored:
    old, waiting, offered = after(site.intake.state), after(site.waiting), site[Update].offered
    schema, previous = request.prepare.encoding.schema, after(request.previous).schema
    check(terms_of(request) == old.terms and request.prepare.reveal != "moments")
    check(_alike(previous, schema))
    kept = places(old.schema.classes, schema.classes)
    check(UNKNOWN_CLASS not in kept and (can_gain_classes(schema) or schema.classes == old.schema.classes))
    state = site.equipped(old.widened(schema, LOSSES[request.prepare.loss]), request)
    if not site[Update].adds:
        return Stored(request.prepare, state, np.zeros(0), None)
    if offered and site.lots and (stream := site.lots.stream()):
        site.lots.keep_stream(stream.after(waiting.hashes(old, stream), streamed=True))
    if offered:
        state = replace(state, bounds=waiting.bounds or state.bounds, units=waiting.units)
        state = replace(state, waiting=waiting.rest, novelties=waiting.novelties)
    addition = Addition(state, request, list(waiting.labels if offered else old.labels))
    state, _ = addition.add(site.counted(waiting.blocks()) if offered else None, site.resources)
    site.intake.keep(state := replace(state, offered=offered), all_taken=offered > 0)
    if offered:
        site.waiting = None
    return Stored(request.prepare, state, np.zeros(0), addition.term)


@answers(Prepare, given=Stored)
def _prepare(request: Prepare, site: Site) -> Prepared:
    stored = site[Stored]
    check(encode(request) == encode(stored.setup))
    term, sums = stored.state.term(request, site.resources)
    sums = replace(sums, moments=stored.moments) if stored.moments.size else sums
    site.keep(Problem(request, stored.term or term, sums))
    return sums


@answers(Anchor, given=Stored)
def _anchor(request: Anchor, site: FollowingSite) -> Assent:
    if (stored := site[Stored]).term:
        stored.state = replace(stored.state, product=anchored(stored.term, request.Z))
        site.intake.keep(stored.state, all_taken=False)
    return Assent()


@answers(Compare, given=Stored)
def _compare(request: Compare, site: Site) -> Comparison:
    state = site[Stored].state
    check(all(_alike(model.schema, state.schema) for model in request.models))
    return after(state.samples).compare(request, state.seen_by)


@answers(Score, CountScores, given=Stored)
def _score(request: Score | CountScores, site: Site) -> ScoreSums | ScoreCounts:
    state, schema = site[Stored].state, request.model.schema
    check(_alike(schema, state.schema) and request.holdout in (None, state.holdout))
    if request.holdout is not None:
        held = in_blocks(state.seen_by(schema, state.held))
        return score_sums(request, held) if isinstance(request, Score) else score_counts(request, held)
    review, shaped = state.review, Score(request.model, None, request.edges).blank()
    check(all(getattr(review, name).shape == sums.shape for name, sums in vars(shaped).items()))
    if isinstance(request, Score):
        return with_joins(ScoreSums(**{name: getattr(review, name) for name in vars(shaped)}), request)
    return _counts_of(review, state.firsts or review, request)


def _counts_of(every: Added, firsts: Added, request: CountScores) -> ScoreCounts:
    """From sums over every row, and over each person's first. Others may still hold somebody's later rows."""
    counts, joins = request.blank(), request.joins
    counts.everyone[:] = [each.rows[0] - each.rows[2] for each in (every, firsts)]
    if not counts.called.size:
        return counts

    def tables(sums: Added) -> list[Array]:
        shaped = Score(request.model, None, request.edges, joins)
        own = with_joins(ScoreSums(**{name: getattr(sums, name) for name in vars(shaped.blank())}), shaped)
        return [own.histograms.sum(axis=1), own.confusion.sum(axis=1), own.confusion.sum(axis=2)]

    rows = tables(every)
    for out, own, first in zip(
        (counts.people, counts.called, counts.classes), rows, tables(firsts), strict=True
    ):
        out[:] = np.maximum(first, own > 0)
    if not joins:
        counts.rows[:] = counts.people if request.schema.options.weight else rows[0]
    return counts


def _fits(request: AddRows) -> bool:
    schema = request.prepare.encoding.schema
    columns = len(possible_inputs(schema)) + len(schema.targets)
    return request.prepare.folds is Folds.NONE and request.ranges.shape == (2, columns)


def _alike(one: Schema, other: Schema) -> bool:
    """Whether both can belong to one stream, whose classes, levels and columns change."""
    return (one.task, one.targets, one.options) == (other.task, other.targets, other.options)
