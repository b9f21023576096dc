"""The coordinator's half of a stream.

An update is the ordinary training, started from the last Z, once the sites have added their new rows:

    Poll, until sites are ready;  DescribeNew and Describe, for late columns and classes;  AddRows;
    Prepare, Start, Step...;  Compare, with the published model and any rivals;  Deliver

The first training is update 0. It tunes on a snapshot, and then adds that snapshot to empty statistics.
"""

import secrets
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import FedelmError, ProtocolError, SiteLostError, StorageError, require
from fedelm.events import Notice, Observer, Stage, ignore
from fedelm.features.drift import drifted, ranges
from fedelm.features.encoding import Encoding
from fedelm.federation.coordinator.cells import NothingToScoreError
from fedelm.federation.coordinator.checkpoint import Checkpoint, Progress, StreamRecord
from fedelm.federation.coordinator.curvature import GramGuess
from fedelm.federation.coordinator.federation import Engine, Federation
from fedelm.federation.coordinator.history import entry_for, reviewed
from fedelm.federation.coordinator.metrics import scored
from fedelm.federation.coordinator.plan import Plan
from fedelm.federation.coordinator.planning import NOT_VALIDATED, plan_for
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.coordinator.regrouping import regroup
from fedelm.federation.coordinator.training import delivered, finished, solved
from fedelm.federation.coordinator.watching import Watch
from fedelm.federation.coordinator.widening import with_classes, with_columns
from fedelm.federation.protocol.classes import can_gain_classes
from fedelm.federation.protocol.columns import Describe
from fedelm.federation.protocol.intent import Intent, settings_of
from fedelm.federation.protocol.streaming import (
    STREAM_BYTES,
    Added,
    AddRows,
    Backlog,
    Compare,
    DescribeNew,
    Poll,
    Recall,
    Revise,
)
from fedelm.model.network import Model
from fedelm.model.summary import Metrics, RowCounts, Update
from fedelm.optim.folds import Folds
from fedelm.options import StreamOptions
from fedelm.tables.description import Column, Description
from fedelm.tables.inference.agreement import with_labels
from fedelm.tables.names import listing
from fedelm.threads import single_threaded_blas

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
        filtered, timed = asked.where or asked.holdout_after, checkpoint.progress.columns.duration
        require(not filtered, "A stream takes no --where or --holdout-after: leave it out.")
        require(not timed, "A stream takes no --duration, as earlier rows stay at risk: train anew instead.")
        if not changing:
            checkpoint.match_sites(tuple(engine.sites))
        self._watchful, self._own, self._stalled = watchful, own, 0
        self._engine, self._checkpoint, self._masked = engine, checkpoint, masked
        self._observer, self._publish, self._classes = observer, publish, classes
        self._options = checkpoint.progress.following or StreamOptions()
        self._intent = Intent("follow", settings_of(checkpoint.progress.columns, asked, self._options))
        self._idle: Federation | None = None
        """The conversation in which the last poll found too little. Each update has one of its own."""
        self._status = ""
        checkpoint.progress.identity = checkpoint.progress.identity or secrets.token_bytes(STREAM_BYTES)

    @property
    def begun(self) -> bool:
        return self._checkpoint.progress.stream is not None

    def convene(self) -> Federation:
        """Open a conversation with the engine's sites as they are now."""
        federation = Federation(self._engine, masked=self._masked, intent=self._intent)
        progress = replace(self._checkpoint.progress)
        record = progress.stream
        changed = progress.changed or set(progress.sites) != set(federation.sites)
        terms = self._terms(self._plan_after(record, federation), record.number + 1) if record else None
        regroup(federation, progress, terms if changed else None, own=self._own)
        who = {"sites": progress.sites, "changed": progress.changed, "granting": progress.granting}
        if record and any(value != getattr(self._checkpoint.progress, name) for name, value in who.items()):
            self._save(**who)
        vars(self._checkpoint.progress).update(who)
        if terms and (terms.added or terms.renewals):
            federation.total(Revise(terms))
        return federation

    @single_threaded_blas()
    def update(self) -> Model | None:
        """Look once for new rows, and return the model to use if they are enough. It can follow any error."""
        federation, self._idle = self._idle, None
        progress, observer = self._checkpoint.progress, self._observer
        if (record := progress.stream) and progress.watch.due and not progress.rivals:
            self._train_rivals(record)
        if federation is None or federation.sites != tuple(self._engine.sites):
            federation = self.convene()
        stream, number = (record.id, record.number + 1) if record else (progress.identity, 0)
        refusal = federation.refusal(Compare)
        monitored = bool(record and not refusal)
        poll = Poll(stream, number, len(federation.sites), self._options.every, monitored, progress.refit)
        backlog = federation.total(poll)
        self._mind_stalls(int(backlog.troubles[1:].sum()))
        if status := _wanting(poll, backlog):
            if status != self._status:
                observer(Stage(status))
            self._idle, self._status = federation, status
            return None
        if record and not backlog.begun[0] and self._widen(federation, record):
            return self.update()
        # Tuning is not kept on disk, because another attempt would see another snapshot.
        self._status, attempt = "", Checkpoint(progress.columns, progress.options)
        if record:
            plan = self._with_late_classes(self._plan_after(record, federation))
        else:
            # The latest rows cannot stay held out while later ones keep coming.
            attempt.progress.split = progress.splitting(timeless=progress.options.holdout > 0)
            attempt.progress.following = self._options if self._watchful else None
            plan = plan_for(federation, attempt, observer, None, self._classes)
            progress.watch = Watch(validated=_unexplained(attempt.progress))
            if (path := self._checkpoint.path) and not path.exists():
                self._save()  # The stream's identity, before any site stores it.
        plan, drifted = self._add_rows(plan, number, int(backlog.ready[0]))
        if refusal:
            plan = replace(plan, warnings=(*plan.warnings, f"{refusal}, {_UNCHECKED}"))
        model, Z = solved(plan, observer)
        after = replace(progress, stream=replace(self._record(plan, model, Z), number=number))
        if self._watchful:
            entry = entry_for(plan, record, backlog, drifted)
            after = reviewed(federation if monitored else None, record, after, entry)
        assert after.stream
        model = finished(federation, after.stream.model, attempt.began, observer)
        model = delivered(federation, model, observer)
        if self._publish:
            self._publish(model)
        record = replace(after.stream, model=model)
        self._save(stream=record, watch=after.watch, rivals=after.rivals, changed=())
        return model

    def _record(self, plan: Plan, model: Model, Z: Array) -> StreamRecord:
        progress = self._checkpoint.progress
        solution = plan.run.statistics, plan.run.guess.covariance, plan.layer, Z, model
        if not (old := progress.stream):
            return StreamRecord(progress.identity, 0, *solution)
        return StreamRecord(
            old.id, old.number, *solution, added=old.added, renewals=old.renewals, since=old.since
        )

    def _save(self, **changes: object) -> None:
        """Memory must never be ahead of the disk, or the sites could get two updates ahead of it."""
        progress = vars(self._checkpoint.progress)
        before = dict(progress)
        progress.update(changes)
        try:
            self._checkpoint.save(now=True)
        except StorageError:
            progress.update(before)
            raise

    def _mind_stalls(self, stalled: int) -> None:
        if stalled > self._stalled:
            sites = "one site" if stalled == 1 else f"{stalled} sites"
            text = f"At {sites}, the rows of some file cannot be taken. The site's own log says why."
            self._observer(Notice(text, warning=True))
        self._stalled = stalled

    def _plan_after(self, record: StreamRecord, federation: Federation) -> Plan:
        summary, guess = record.latest.summary, GramGuess(record.covariance)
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
        schema = plan.run.statistics.encoding.schema
        if not can_gain_classes(schema):
            return plan
        columns = _described(plan.run.federation, Describe(schema.options))
        classes = with_labels(schema.classes, tuple(sorted({each for c in columns for each in c.levels})))
        if not (late := [label for label in classes if label not in schema.classes]):
            return plan
        self._observer(Notice(f"New {'classes' if late[1:] else 'class'}: {listing(late)}."))
        return with_classes(plan, classes)

    def _widen(self, federation: Federation, record: StreamRecord) -> bool:
        """Whether some column has entered the layer. The sites catch up in the next conversation."""
        if federation.refusal(DescribeNew):
            return False
        wider = with_columns(record, _described(federation, DescribeNew()))
        if wider is not record:
            self._save(stream=wider)
            self._observer(Notice(f"New values of {listing(wider.woken)} enter the model."))
        return wider is not record

    def _train_rivals(self, record: StreamRecord) -> None:
        """On the rows since the change: the same layer, which so forgets the others, and a new one."""
        progress, rivals = self._checkpoint.progress, []
        for anew in (False, True)[record.since == progress.watch.since :]:
            if (federation := self.convene()).refusal(Recall):
                break
            self._observer(Stage(f"Trying {'a new layer on' if anew else 'only'} the rows since the change"))
            plan = self._plan_after(record, federation)
            try:
                counts = federation.total(Recall(self._terms(plan, record.number), anew)).counts
                if anew:
                    attempt = Checkpoint(progress.columns, progress.options)
                    plan = plan_for(federation, attempt, ignore, plan.run.statistics.encoding.schema, ())
                model, Z = solved(plan if anew else _counted(plan, counts), ignore)
            except (StorageError, SiteLostError):
                raise
            except FedelmError as error:  # Those rows may be too few for a site's rules, or lack a class.
                self._observer(Notice(f"That could not be tried. {error.message}"))
            else:
                rivals.append(replace(self._record(plan, model, Z), added=0 if anew else record.added))
        self._save(rivals=tuple(rivals), watch=replace(progress.watch, tried=progress.watch.kept))

    def _add_rows(self, plan: Plan, number: int, ready: int) -> tuple[Plan, list[str]]:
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
        record = self._checkpoint.progress.stream
        request = replace(self._terms(plan, number), ready=ready, previous=record.model if record else None)
        added, previous = plan.run.federation.total(request), request.previous
        names = drifted(added.outside, added.rows[0], statistics.encoding.schema)
        scores = _on_new_rows(plan.run.federation, previous, added) if previous else None
        return replace(
            _counted(plan, added.counts),
            update=Update(options=self._options, number=number, previous=scores),
            warnings=plan.warnings + _drift_warnings(added, names, statistics.encoding),
        ), names

    def _terms(self, plan: Plan, number: int) -> AddRows:
        progress, statistics = self._checkpoint.progress, plan.run.statistics
        record = progress.stream
        return AddRows(
            stream=record.id if record else progress.identity,
            number=number,
            ready=0,
            prepare=plan.run.preparation(plan.layer, Folds.NONE),
            holdout=plan.run.options.holdout,
            forget=self._options.forget,
            window=self._options.window,
            ranges=ranges(statistics.encoding.schema, *statistics.columns),
            previous=None,
            Z=plan.Z if plan.run.loss.expanded else None,
            keep_from=0 if plan.run.federation.refusal(Recall) else progress.watch.since,
            added=record.added if record else 0,
            renewals=record.renewals if record else 0,
        )


def _described(federation: Federation, request: Describe | DescribeNew) -> list[Column]:
    replies = federation.ask(request, Description)
    return [column for site in sorted(replies) for column in replies[site].columns]


def _counted(plan: Plan, counts: Array) -> Plan:
    statistics = replace(plan.run.statistics, rows=RowCounts(*map(int, counts)))
    return replace(plan, run=replace(plan.run, statistics=statistics))


def _unexplained(tuning: Progress) -> float:
    """The validation loss as a share of a constant's, or 0 if nothing was validated."""
    scores = [candidate.score for candidate in tuning.candidates]
    return min(scores) / tuning.constant if scores and tuning.constant else 0.0


def _on_new_rows(federation: Federation, previous: Model, added: Added) -> Metrics:
    """The sites have kept only sums of them, in bins that cannot be split."""
    try:
        return scored(federation, previous, None, appraised=False, refinements=0)
    except NothingToScoreError:
        return Metrics(rows=int(added.rows[0]), skipped_rows=int(added.rows[1]))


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
