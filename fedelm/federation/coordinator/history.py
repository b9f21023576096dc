"""Settling which model stands after an update, and entering that in the history that it carries."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from fedelm.federation.coordinator.checkpoint import Progress, StreamRecord
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.judging import Held, judged
from fedelm.federation.coordinator.plan import Plan
from fedelm.federation.coordinator.watching import in_units, tried, watched
from fedelm.federation.protocol.streaming import Backlog, Compare
from fedelm.model.history import KEPT_UPDATES, Entry
from fedelm.model.network import Model
from fedelm.options import StreamOptions


def entry_for(plan: Plan, record: StreamRecord | None, backlog: Backlog, drifted: Sequence[str]) -> Entry:
    assert plan.update
    previous, now = plan.update.previous, set(plan.run.federation.sites)
    before = set(record.latest.summary.site_names) if record else now
    set_aside, stalled = map(int, backlog.troubles) if backlog.troubles.size else (None, None)
    return Entry(
        number=plan.update.number,
        time=datetime.now(UTC).isoformat(timespec="seconds"),
        published=plan.update.number,
        rows=plan.run.statistics.rows.training,
        new_rows=previous.rows if previous else 0,
        score=previous.followed if previous else None,
        drifted=tuple(drifted),
        woken=tuple(dict.fromkeys(record.woken)) if record else (),
        set_aside=set_aside,
        stalled=stalled,
        left=tuple(sorted(before - now)),
        joined=tuple(sorted(now - before)),
    )


def reviewed(
    federation: Federation | None, record: StreamRecord | None, after: Progress, entry: Entry
) -> Progress:
    """`after` holds the update's own model. In the result that may be held back, or a rival may have won."""
    new = after.stream
    assert new
    watch, rivals, held, model = after.watch, after.rivals, None, new.model
    if federation and record:
        latest = record.held.model if record.held else model
        sums = federation.total(Compare((record.model, latest, *(rival.model for rival in rivals))))
        held = judged(sums, record.held, model)
        watch = watched(watch, sums, new.number, entry.new_rows, classes=model.schema.task != "regression")
        if rivals and watch.tried:
            since, window = watch.since, (after.following or StreamOptions()).window
            watch, winner = tried(watch, sums, record.since == since, window, entry.rows)
            if winner is not None:
                new = replace(rivals[winner], number=new.number, renewals=new.renewals + 1, since=since)
                model = replace(new.model, summary=replace(new.model.summary, update=model.summary.update))
                watch = in_units(watch, record.model, model)
                held, entry = None, replace(entry, renewed_from=since, rows=model.summary.rows.training)
        rivals, entry = rivals * (watch.trial.size > 1), replace(entry, alert=watch.alert)
    new = replace(new, model=_with_entry(model, entry, record, held), held=held)
    return replace(after, stream=new, watch=watch, rivals=rivals)


def _with_entry(candidate: Model, entry: Entry, record: StreamRecord | None, held: Held | None) -> Model:
    """The model to publish. The last good one keeps its weights, rows and sites, and gains only the news."""
    model, warnings = candidate, candidate.summary.warnings
    history = record.model.summary.history if record else ()
    if record and held:
        model, published = record.model, history[-1].published if history else record.number
        entry = replace(entry, published=published, held_back=held.reason)
        warnings += (
            f"Update {entry.number} is held back, and the model of update {published} stays: {held.reason}. "
            "If later rows bear the change out, it is published. "
            "If rows are wrong, correct them and start over with --refit.",
        )
    if entry.alert:
        warnings += (f"{entry.alert}, and has stayed so: check what has changed in the process or the rows.",)
    history = (*history, entry)[-KEPT_UPDATES:]
    return replace(
        model,
        summary=replace(model.summary, update=candidate.summary.update, warnings=warnings, history=history),
    )
