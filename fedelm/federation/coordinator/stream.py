"""The coordinator's half of a stream.

An update is the ordinary training, started from the last Z, once the sites have added their new rows:

    Poll, until sites are ready;  Describe, for late classes;  AddRows;  Prepare, Start, Step...;  Deliver

The first training is update 0. It tunes on a snapshot, and then adds that snapshot to empty statistics.
"""

import secrets
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedelm.errors import ProtocolError, require
from fedelm.events import Notice, Observer, Stage, ignore
from fedelm.features.drift import drifted, ranges
from fedelm.features.encoding import Encoding
from fedelm.federation.coordinator.checkpoint import Checkpoint, StreamRecord
from fedelm.federation.coordinator.curvature import GramGuess
from fedelm.federation.coordinator.federation import Engine, Federation
from fedelm.federation.coordinator.metrics import metrics
from fedelm.federation.coordinator.planning import NOT_VALIDATED, Plan
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.coordinator.statistics import PooledStatistics
from fedelm.federation.coordinator.training import train
from fedelm.federation.protocol.classes import can_gain_classes, places, widened_weights
from fedelm.federation.protocol.messages import STREAM_BYTES, Added, AddRows, Backlog, Describe, Poll
from fedelm.model.network import Model
from fedelm.model.summary import RowCounts, Update
from fedelm.optim.folds import Folds
from fedelm.optim.losses import Likelihood
from fedelm.options import StreamOptions
from fedelm.tables.description import Description
from fedelm.tables.inference.agreement import with_labels
from fedelm.tables.names import listing
from fedelm.tables.schema import Schema


class Stream:
    """The checkpoint holds the options and the stream's record.

    `publish` gets each model before the checkpoint moves on, so a kill can repeat an update but not skip one.
    The first model has the given `classes` even if no site has rows of them yet.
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
    ) -> None:
        asked = checkpoint.progress.options
        require(
            not (asked.where or asked.holdout_after),
            "A stream takes no --where or --holdout-after: leave it out.",
        )
        checkpoint.match_sites(tuple(engine.sites))
        self._engine, self._checkpoint, self._masked = engine, checkpoint, masked
        self._observer, self._publish, self._classes = observer, publish, classes
        self._options = checkpoint.progress.following or StreamOptions()
        self._idle: Federation | None = None
        """The epoch in which the last poll found too little. Each update has an epoch of its own."""
        self._guess: GramGuess | None = None
        self._status, self._new_stream = "", secrets.token_bytes(STREAM_BYTES)

    def update(self) -> Model | None:
        """Look once for new rows, and return the next model if they are enough. It can follow any error."""
        federation, self._idle = self._idle, None
        if federation is None:
            federation = Federation(self._engine, masked=self._masked)
            federation.begin()
        progress = self._checkpoint.progress
        record = progress.stream
        stream, number = (record.id, record.number + 1) if record else (self._new_stream, 0)
        poll = Poll(stream, number, len(federation.sites), self._options.every)
        backlog = federation.total(poll)
        if status := _wanting(poll, backlog):
            if status != self._status:
                self._observer(Stage(status))
            self._idle, self._status = federation, status
            return None
        self._status = ""
        # Tuning is not kept on disk, because another attempt would see another snapshot.
        model, plan = train(
            federation,
            Checkpoint(progress.columns, progress.options),
            self._observer,
            classes=self._classes,
            plan=self._plan_after(record, federation) if record else None,
            revise=lambda plan: self._add_rows(plan, poll, int(backlog.ready[0])),
        )
        if self._publish:
            self._publish(model)
        assert plan.Z is not None
        self._guess, statistics = plan.run.guess, plan.run.statistics
        progress.stream = StreamRecord(
            stream, number, statistics, self._guess.covariance, plan.layer, plan.Z, model
        )
        self._checkpoint.save(now=True)
        return model

    def _plan_after(self, record: StreamRecord, federation: Federation) -> Plan:
        summary, sharpness, old, Z = (
            record.model.summary,
            record.model.sharpness,
            record.model.schema,
            record.Z,
        )
        run = Run(federation, record.statistics, summary.options, self._guess or GramGuess(record.covariance))
        if can_gain_classes(old):
            descriptions = federation.ask(Describe(old.options), Description).values()
            named = (level for each in descriptions for column in each.columns for level in column.levels)
            new = replace(old, classes=with_labels(old.classes, tuple(sorted(set(named)))))
            if late := [label for label in new.classes if label not in old.classes]:
                self._observer(Notice(f"New {'classes' if late[1:] else 'class'}: {listing(late)}."))
                run = replace(run, statistics=_widened(run.statistics, new))
                Z = widened_weights(Z, old, new, run.intercept)
                if isinstance(run.loss, Likelihood):
                    Z /= 2 if old.outputs == 1 else 1
                elif sharpness and old.outputs == 1:
                    # One score becomes two of opposite sign, which lie twice as far apart.
                    sharpness = (sharpness[0] / 2,)
        return Plan(
            run=run,
            layer=record.layer,
            scale=summary.scale,
            C=summary.C,
            lambda1=summary.lambda1,
            sharpness=sharpness,
            candidates=summary.candidates,
            Z=Z,
            errors=record.model.errors,
            warnings=(NOT_VALIDATED,) if summary.options.tuned and not summary.candidates else (),
        )

    def _add_rows(self, plan: Plan, poll: Poll, ready: int) -> Plan:
        options, record, statistics = self._options, self._checkpoint.progress.stream, plan.run.statistics
        previous, schema = record.model if record else None, statistics.encoding.schema
        # A class that has no rows yet would keep a weight of zero for ever.
        statistics = replace(
            statistics,
            class_weights=tuple(weight or 1.0 for weight in statistics.class_weights),
            decision_weights=tuple(weight or 1.0 for weight in statistics.decision_weights),
        )
        if plan.Z is None and isinstance(plan.run.loss, Likelihood):
            plan = replace(plan, Z=plan.run.constant(plan.layer, Folds.NONE))
        added = plan.run.federation.total(
            AddRows(
                stream=poll.stream,
                number=poll.number,
                ready=ready,
                prepare=replace(plan.run, statistics=statistics).preparation(plan.layer, Folds.NONE),
                holdout=plan.run.options.holdout,
                forget=options.forget,
                window=options.window,
                ranges=ranges(schema, *statistics.columns),
                previous=previous,
                Z=plan.Z if isinstance(plan.run.loss, Likelihood) else None,
            )
        )
        return replace(
            plan,
            run=replace(plan.run, statistics=replace(statistics, rows=RowCounts(*map(int, added.counts)))),
            update=Update(
                options=options, number=poll.number, previous=metrics(added, previous) if previous else None
            ),
            warnings=plan.warnings + _drift_warnings(added, statistics.encoding),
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


def _drift_warnings(added: Added, encoding: Encoding) -> tuple[str, ...]:
    if added.rows[0] and not encoding.inputs:
        return ("No column varied in the first rows, so the model can use none: start over on more rows.",)
    if names := drifted(added.outside, added.rows[0], encoding.schema):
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
        return (
            f"Waiting for new rows: the sites' rules ask for enough at {quorum} sites, and {ready} have them"
        )
    if not ready or (backlog.rows[0] < poll.every and not backlog.begun[0]):
        return "Waiting for new rows" if poll.every == 1 else f"Waiting for {poll.every:,} new rows"
    return None
