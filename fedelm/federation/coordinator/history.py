"""Entering an update in the history that a stream's model carries."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from fedelm.federation.coordinator.checkpoint import StreamRecord
from fedelm.federation.coordinator.judging import Held
from fedelm.federation.coordinator.plan import Plan
from fedelm.federation.protocol.streaming import Backlog
from fedelm.model.history import KEPT_UPDATES, Entry
from fedelm.model.network import Model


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
        set_aside=set_aside,
        stalled=stalled,
        left=tuple(sorted(before - now)),
        joined=tuple(sorted(now - before)),
    )


def with_entry(candidate: Model, entry: Entry, record: StreamRecord | None, held: Held | None) -> Model:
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
    history = (*history, entry)[-KEPT_UPDATES:]
    return replace(
        model,
        summary=replace(model.summary, update=candidate.summary.update, warnings=warnings, history=history),
    )
