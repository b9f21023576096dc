"""The coordinator's half of a stream."""

import secrets
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import ProtocolError
from fedelm.events import Notice, Observer, Stage, ignore
from fedelm.federation import training
from fedelm.federation.checkpoint import Checkpoint, Course
from fedelm.federation.folds import Folds
from fedelm.federation.messages import STREAM_BYTES, Backlog, Describe, Fold, Poll
from fedelm.federation.primitive import Engine, Federation
from fedelm.federation.problems import Run
from fedelm.federation.scoring import metrics
from fedelm.federation.stream import drift
from fedelm.federation.stream.classes import can_gain_classes, widened_pool, widened_weights
from fedelm.federation.training import Choices
from fedelm.model import Model
from fedelm.options import StreamOptions
from fedelm.summary import RowCounts, Update
from fedelm.tables.agreement import with_labels
from fedelm.tables.description import Description
from fedelm.tables.names import listing
from fedelm.threads import single_threaded_blas


class Stream:
    """The checkpoint holds the options and the stream's course.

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
        checkpoint.match_sites(tuple(engine.sites))
        self._engine, self._checkpoint, self._masked = engine, checkpoint, masked
        self._observer, self._publish, self._classes = observer, publish, classes
        self._options = checkpoint.progress.following or StreamOptions()
        self._idle: Federation | None = None
        """The epoch in which the last poll found too little. Each update has an epoch of its own."""
        self._guess: Array | None = None
        self._status, self._new_stream = "", secrets.token_bytes(STREAM_BYTES)

    def update(self) -> Model | None:
        """Look once for new rows, and return the next model if they are enough. It can follow any error."""
        federation, self._idle = self._idle, None
        if federation is None:
            federation = Federation(self._engine, masked=self._masked)
            federation.begin()
        began, course = time.monotonic(), self._checkpoint.progress.course
        stream, number = (course.stream, course.number + 1) if course else (self._new_stream, 0)
        poll = Poll(stream, number, len(federation.sites), self._options.every)
        backlog = federation.total(poll)
        if status := _wanting(poll, backlog):
            if status != self._status:
                self._observer(Stage(status))
            self._idle, self._status = federation, status
            return None
        self._status = ""
        with single_threaded_blas():
            run, choices, start = self._next(federation, course) if course else self._first(federation)
            model, Z = self._solve(run, choices, start, poll, int(backlog.ready[0]))
        model = training.deliver(federation, model, began, self._observer)
        if self._publish:
            self._publish(model)
        layer, self._guess = run.layer(choices.scale), run.guess
        self._checkpoint.progress.course = Course(stream, number, run.pool, run.covariance, layer, Z, model)
        self._checkpoint.save(now=True)
        return model

    def _first(self, federation: Federation) -> tuple[Run, Choices, Array | None]:
        # Tuning is not kept, because another attempt would see another snapshot.
        checkpoint = Checkpoint(self._checkpoint.progress.columns, self._checkpoint.progress.options)
        run = training.open_run(federation, checkpoint, self._observer, classes=self._classes)
        # A class that has no rows yet would keep a weight of zero for ever.
        run.pool = replace(run.pool, class_weights=tuple(weight or 1.0 for weight in run.pool.class_weights))
        choices, start = training.choose(run, checkpoint, self._observer)
        run.drawn = run.layer(choices.scale)
        return run, choices, start

    def _next(self, federation: Federation, course: Course) -> tuple[Run, Choices, Array]:
        model, Z = course.model, course.Z
        summary, sharpness, old = model.summary, model.sharpness, model.schema
        run = Run(federation, course.pool, summary.options, course.covariance, course.layer, self._guess)
        if can_gain_classes(old):
            descriptions = federation.ask(Describe(old.options), Description).values()
            named = (level for each in descriptions for column in each.columns for level in column.levels)
            new = replace(old, classes=with_labels(old.classes, tuple(sorted(set(named)))))
            if late := [label for label in new.classes if label not in old.classes]:
                self._observer(Notice(f"New {'classes' if late[1:] else 'class'}: {listing(late)}."))
                run.pool, Z = widened_pool(run.pool, new), widened_weights(Z, old, new, run.intercept)
                if sharpness and old.outputs == 1:
                    # One score becomes two of opposite sign, which lie twice as far apart.
                    sharpness = (sharpness[0] / 2,)
        return run, Choices(summary.scale, summary.C, summary.lambda1, sharpness, summary.candidates), Z

    def _solve(
        self, run: Run, choices: Choices, start: Array | None, poll: Poll, ready: int
    ) -> tuple[Model, Array]:
        options, course = self._options, self._checkpoint.progress.course
        previous = course.model if course else None
        self._observer(Stage(f"Update {poll.number}" if previous else "Training"))
        folded = run.federation.total(
            Fold(
                stream=poll.stream,
                number=poll.number,
                ready=ready,
                prepare=run.preparation(run.layer(choices.scale), Folds.NONE),
                holdout=run.options.holdout,
                forget=options.forget,
                window=options.window,
                ranges=drift.ranges(run.pool),
                previous=previous,
            )
        )
        run.pool = replace(run.pool, rows=RowCounts(*map(int, folded.counts)))
        model, Z = training.solve(run, choices, start, self._observer)
        scores = metrics(folded, previous) if previous else None
        summary = replace(
            model.summary,
            update=Update(options=options, number=poll.number, previous=scores),
            warnings=drift.warnings(folded.outside, folded.rows[0], model.encoding),
        )
        return replace(model, summary=summary), Z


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
