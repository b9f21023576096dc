"""The coordinator's half of a stream.

An update is the ordinary training, started from the last Z, once the sites have added their new rows:

    Poll, until sites are ready;  Describe, for late classes;  AddRows;  Prepare, Start, Step...;
    Compare, with the published model;  Deliver

The first training is update 0. It tunes on a snapshot, and then adds that snapshot to empty statistics.
"""

import secrets
from collections.abc import Callable
from dataclasses import replace
from operator import attrgetter

import numpy as np

from fedelm.errors import ProtocolError, StorageError, require
from fedelm.events import Notice, Observer, Stage, ignore
from fedelm.features.drift import drifted, ranges
from fedelm.features.encoding import Encoding
from fedelm.federation.coordinator.checkpoint import Checkpoint, Progress, StreamRecord
from fedelm.federation.coordinator.curvature import GramGuess
from fedelm.federation.coordinator.federation import Engine, Federation
from fedelm.federation.coordinator.history import entry_for, with_entry
from fedelm.federation.coordinator.judging import judged
from fedelm.federation.coordinator.metrics import metrics
from fedelm.federation.coordinator.plan import Plan
from fedelm.federation.coordinator.planning import NOT_VALIDATED, plan_for
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.coordinator.regrouping import regroup
from fedelm.federation.coordinator.statistics import PooledStatistics
from fedelm.federation.coordinator.training import delivered, finished, solved
from fedelm.federation.protocol.classes import can_gain_classes, places, widened_weights
from fedelm.federation.protocol.columns import Describe
from fedelm.federation.protocol.intent import Intent, settings_of
from fedelm.federation.protocol.streaming import STREAM_BYTES, Added, AddRows, Backlog, Compare, Poll
from fedelm.model.network import Model
from fedelm.model.summary import RowCounts, Update
from fedelm.optim.folds import Folds
from fedelm.options import StreamOptions
from fedelm.tables.description import Description
from fedelm.tables.inference.agreement import with_labels
from fedelm.tables.names import listing
from fedelm.tables.schema import Schema
from fedelm.threads import single_threaded_blas

_WHO = attrgetter("sites", "changed", "granting")
_UNCHECKED = "so each update is published unchecked, and only a site's own log tells of its bad rows."


class Stream:
    """The checkpoint holds the options and the stream's record.

    `publish` gets each model before the checkpoint moves on, so a kill can repeat an update but not skip one.
    The first model has the given `classes` even if no site has rows of them yet. A `watchful` stream holds
    back a model that is worse, and keeps a history. A `changing` one goes on when the engine's sites differ.
    """

    def __init__(
        self,
        engine: Engine,
        checkpoint: Checkpoint,
        *,
        masked: bool = True,
        observer: Observer = ignore,
        publish: Callable[[Model], None] | None = None,
        classes: tuple[str, ...] = (),
        watchful: bool = True,
        changing: bool = False,
        own: bool = False,
    ) -> None:
        asked = checkpoint.progress.options
        require(
            not (asked.where or asked.holdout_after),
            "A stream takes no --where or --holdout-after: leave it out.",
        )
        if not changing:
            checkpoint.match_sites(tuple(engine.sites))
        self._watchful, self._own, self._stalled = watchful, own, 0
        self._engine, self._checkpoint, self._masked = engine, checkpoint, masked
        self._observer, self._publish, self._classes = observer, publish, classes
        self._options = checkpoint.progress.following or StreamOptions()
        self._intent = Intent("follow", settings_of(checkpoint.progress.columns, asked, self._options))
        self._idle: Federation | None = None
        """The conversation in which the last poll found too little. Each update has one of its own."""
        self._guess: GramGuess | None = None
        self._status = ""
        checkpoint.progress.identity = checkpoint.progress.identity or secrets.token_bytes(STREAM_BYTES)

    @property
    def begun(self) -> bool:
        return self._checkpoint.progress.stream is not None

    def convene(self) -> Federation:
        """Open a conversation with the engine's sites as they are now."""
        federation = Federation(self._engine, masked=self._masked, intent=self._intent)
        progress = self._checkpoint.progress
        record, before, opening = progress.stream, replace(progress), None
        if record and (progress.changed or set(progress.sites) != set(federation.sites)):
            opening = self._addition(self._plan_after(record, federation), record.id, record.number + 1, 0)
        regroup(federation, progress, opening, own=self._own)
        if record and _WHO(progress) != _WHO(before):
            self._save(before)
        return federation

    def update(self) -> Model | None:
        """Look once for new rows, and return the model to use if they are enough. It can follow any error."""
        federation, self._idle = self._idle, None
        if federation is None or federation.sites != tuple(self._engine.sites):
            federation = self.convene()
        progress = self._checkpoint.progress
        record = progress.stream
        stream, number = (record.id, record.number + 1) if record else (progress.identity, 0)
        refusal = federation.refusal(Compare)
        monitored = bool(record and not refusal)
        poll = Poll(stream, number, len(federation.sites), self._options.every, monitored, progress.refit)
        backlog = federation.total(poll)
        self._mind_stalls(int(backlog.troubles[1:].sum()))
        if status := _wanting(poll, backlog):
            if status != self._status:
                self._observer(Stage(status))
            self._idle, self._status = federation, status
            return None
        self._status, observer = "", self._observer
        # Tuning is not kept on disk, because another attempt would see another snapshot.
        attempt = Checkpoint(progress.columns, progress.options)
        with single_threaded_blas():
            if record:
                plan = self._with_late_classes(self._plan_after(record, federation))
            else:
                plan = plan_for(federation, attempt, observer, None, self._classes)
            if (path := self._checkpoint.path) and not path.exists():
                self._checkpoint.save(now=True)  # The stream's identity, before any site stores it.
            plan, drifted = self._add_rows(plan, poll, int(backlog.ready[0]))
            if refusal:
                plan = replace(plan, warnings=(*plan.warnings, f"{refusal}, {_UNCHECKED}"))
            (model, Z), held = solved(plan, attempt, observer), None
            if self._watchful:
                if record and not refusal:
                    held = judged(federation, record.model, record.held, model)
                model = with_entry(model, entry_for(plan, record, backlog, drifted), record, held)
        model = delivered(federation, finished(federation, model, attempt.began, observer), observer)
        if self._publish:
            self._publish(model)
        self._guess, statistics, before = plan.run.guess, plan.run.statistics, replace(progress)
        covariance, progress.changed = self._guess.covariance, ()
        progress.stream = StreamRecord(stream, number, statistics, covariance, plan.layer, Z, model, held)
        self._save(before)
        return model

    def _save(self, before: Progress) -> None:
        """Memory must never be ahead of the disk, or the sites could get two updates ahead of it."""
        try:
            self._checkpoint.save(now=True)
        except StorageError:
            vars(self._checkpoint.progress).update(vars(before))
            raise

    def _mind_stalls(self, stalled: int) -> None:
        if stalled > self._stalled:
            sites = "one site" if stalled == 1 else f"{stalled} sites"
            text = f"At {sites}, the rows of some file cannot be taken. The site's own log says why."
            self._observer(Notice(text, warning=True))
        self._stalled = stalled

    def _plan_after(self, record: StreamRecord, federation: Federation) -> Plan:
        summary, guess = record.latest.summary, self._guess or GramGuess(record.covariance)
        assert summary.scale and summary.C and summary.lambda1 is not None  # No stream is private.
        return Plan(
            run=Run(federation, record.statistics, summary.options, guess, updating=True),
            layer=record.layer,
            scale=summary.scale,
            C=summary.C,
            lambda1=summary.lambda1,
            sharpness=record.latest.sharpness,
            candidates=summary.candidates,
            Z=record.Z,
            errors=record.latest.errors,
            warnings=(NOT_VALIDATED,) if summary.options.tuned and not summary.candidates else (),
        )

    def _with_late_classes(self, plan: Plan) -> Plan:
        run, sharpness, old = plan.run, plan.sharpness, plan.run.statistics.encoding.schema
        if not can_gain_classes(old):
            return plan
        descriptions = run.federation.ask(Describe(old.options), Description).values()
        named = (level for each in descriptions for column in each.columns for level in column.levels)
        new = replace(old, classes=with_labels(old.classes, tuple(sorted(set(named)))))
        if not (late := [label for label in new.classes if label not in old.classes]):
            return plan
        self._observer(Notice(f"New {'classes' if late[1:] else 'class'}: {listing(late)}."))
        assert plan.Z is not None
        Z = widened_weights(plan.Z, old, new, run.intercept)
        if run.loss.link == "logit":
            Z /= 2 if old.outputs == 1 else 1
        elif sharpness and old.outputs == 1:
            # One score becomes two of opposite sign, which lie twice as far apart.
            sharpness = (sharpness[0] / 2,)
        return replace(
            plan, run=replace(run, statistics=_widened(run.statistics, new)), Z=Z, sharpness=sharpness
        )

    def _add_rows(self, plan: Plan, poll: Poll, ready: int) -> tuple[Plan, list[str]]:
        """With the columns that have drifted."""
        statistics = plan.run.statistics
        # A class that has no rows yet would keep a weight of zero for ever.
        statistics = replace(
            statistics,
            class_weights=tuple(weight or 1.0 for weight in statistics.class_weights),
            decision_weights=tuple(weight or 1.0 for weight in statistics.decision_weights),
        )
        if plan.Z is None and plan.run.loss.expanded:
            plan = replace(plan, Z=plan.run.constant(plan.layer, Folds.NONE))
        plan = replace(plan, run=replace(plan.run, statistics=statistics))
        request = self._addition(plan, poll.stream, poll.number, ready)
        added, previous = plan.run.federation.total(request), request.previous
        names = drifted(added.outside, added.rows[0], statistics.encoding.schema)
        scores = metrics(added, previous) if previous else None
        return replace(
            plan,
            run=replace(plan.run, statistics=replace(statistics, rows=RowCounts(*map(int, added.counts)))),
            update=Update(options=self._options, number=poll.number, previous=scores),
            warnings=plan.warnings + _drift_warnings(added, names, statistics.encoding),
        ), names

    def _addition(self, plan: Plan, stream: bytes, number: int, ready: int) -> AddRows:
        record, statistics = self._checkpoint.progress.stream, plan.run.statistics
        return AddRows(
            stream=stream,
            number=number,
            ready=ready,
            prepare=plan.run.preparation(plan.layer, Folds.NONE),
            holdout=plan.run.options.holdout,
            forget=self._options.forget,
            window=self._options.window,
            ranges=ranges(statistics.encoding.schema, *statistics.columns),
            previous=record.model if record else None,
            Z=plan.Z if plan.run.loss.expanded else None,
        )


def _widened(statistics: PooledStatistics, schema: Schema) -> PooledStatistics:
    """Under balanced weights, a late class gets the average row's."""

    def widened(weights: tuple[float, ...]) -> tuple[float, ...]:
        wide = np.ones(len(schema.classes))
        wide[places(statistics.encoding.schema.classes, schema.classes)] = weights or 1
        return tuple(wide.tolist()) if weights else ()

    encoding = Encoding(schema, statistics.encoding.inputs, (0.0,) * schema.outputs, (1.0,) * schema.outputs)
    weights = widened(statistics.class_weights), widened(statistics.decision_weights)
    return replace(
        statistics, encoding=encoding, class_weights=weights[0], decision_weights=weights[1], classes=None
    )


def _drift_warnings(added: Added, names: list[str], encoding: Encoding) -> tuple[str, ...]:
    if added.rows[0] and not encoding.inputs:
        return ("No column varied in the first rows, so the model can use none: start over on more rows.",)
    if names:
        return (
            f"Many new values of {listing(names)} lie far outside the range that the "
            "encoding was made for: start over on all rows, with --refit.",
        )
    return ()


def _wanting(poll: Poll, backlog: Backlog) -> str | None:
    """What an update still waits for, in words."""
    if not backlog.quorums.any():
        raise ProtocolError("The sites' replies to a poll do not add up: restart the sites.")
    ready, quorum = int(backlog.ready[0]), int(np.flatnonzero(backlog.quorums)[-1]) + 1
    if poll.number == 0:
        return None if ready == poll.sites else f"Waiting for rows: {ready} of {poll.sites} sites have enough"
    if 0 < ready < quorum:
        return f"Waiting for new rows: the sites' rules ask for enough at {quorum} sites, not just {ready}"
    if not ready or (backlog.rows[0] < poll.every and not backlog.begun[0]):
        return "Waiting for new rows" if poll.every == 1 else f"Waiting for {poll.every:,} new rows"
    return None
