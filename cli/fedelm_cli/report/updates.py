"""A stream's record: how each model did on the rows that came after it, and what happened on the way."""

from collections.abc import Iterator, Sequence

from fedelm.model.history import KEPT_UPDATES, Entry
from fedelm.model.network import Model
from fedelm_cli.listings import Listing
from fedelm_cli.report.charts import Axis, Chart, Line, Point
from fedelm_cli.report.performance import Part
from fedelm_cli.text import counted, score_name, some, worded

MOST_EVENTS = 40


def live_record(model: Model) -> list[Part]:
    history = model.summary.history
    scored = [(entry, entry.score) for entry in history if entry.score is not None]
    if not scored:
        return []
    name, (last, score) = score_name(model.schema), scored[-1]
    verdict = (
        f"On the {counted(last.new_rows, 'new row')} of update {last.number}, "
        f"the model before it had {worded(model.schema, score)}."
    )
    verdict += f" Alert: {last.alert}." if last.alert else ""
    note = (
        "Each update's rows were scored by the model that stood when they came, which had not seen them. "
        f"The record keeps the last {KEPT_UPDATES} updates."
    )
    updates = Axis.over("Update", [history[0].number, history[-1].number], whole=True)
    points = {
        entry: Point(entry.number, score, f"{_label(entry)}: {worded(model.schema, score)}")
        for entry, score in scored
    }
    flagged = [
        Line([Point(at.x, at.y, at.label, chosen) for at in dots], style, title, joined=False)
        for title, style, chosen, dots in (
            ("Held back", "goal", True, [at for entry, at in points.items() if entry.held_back]),
            ("Lastingly worse", "c2", True, [at for entry, at in points.items() if entry.alert]),
            ("Drift warning", "c1", False, [at for entry, at in points.items() if entry.drifted]),
        )
        if dots
    ]
    values = [score for _, score in scored]
    rows = [Point(entry.number, entry.rows, f"{_label(entry)}: {entry.rows:,} in all") for entry in history]
    errors = Axis.over(name, values if name == "accuracy" else [0, *values])
    counts = Axis.over("Rows", [0, *(point.y for point in rows)], whole=True, label="{:,.0f}")
    lines = [Line(list(points.values())), *flagged]
    charts = [
        Chart("Score on each update's new rows", updates, errors, lines, long=True),
        Chart("Training rows", updates, counts, [Line(rows)], long=True),
    ]
    return [Part("On each update's new rows", verdict, note, [], None, charts, [_events(history)])]


def _label(entry: Entry) -> str:
    return f"Update {entry.number}, {_time(entry)} UTC, {counted(entry.new_rows, 'new row')}"


def _time(entry: Entry) -> str:
    return entry.time[:16].replace("T", " ")


def _events(history: Sequence[Entry]) -> Listing:
    rows = [
        (f"{entry.number}", _time(entry), text)
        for before, entry in zip((None, *history), history, strict=False)
        if (text := " ".join(_news(before, entry)))
    ]
    title = "What happened, latest first" + f" (the last {MOST_EVENTS} events)" * (len(rows) > MOST_EVENTS)
    return Listing(title, rows[::-1][:MOST_EVENTS], ("Update", "Time (UTC)", "Event"), numeric=False)


def _news(before: Entry | None, entry: Entry) -> Iterator[str]:
    if entry.alert:
        yield f"Alert: {entry.alert}."
    if entry.woken:
        yield f"New values of {some(entry.woken)} enter the model."
    if entry.renewed_from:
        yield f"Renewed from the rows since update {entry.renewed_from}, which did better on unseen rows."
    elif entry.held_back:
        yield f"Held back: {entry.held_back}."
    elif before and before.held_back:
        yield "Published, since later rows bore the newer model out."
    if entry.drifted:
        yield f"Drift in {some(entry.drifted)}."
    if entry.left:
        yield f"Left: {some(entry.left)}."
    if entry.joined:
        yield f"Joined: {some(entry.joined)}."
    if entry.set_aside and entry.set_aside != (before and before.set_aside):
        yield f"{counted(entry.set_aside, 'row')} set aside so far."
    if entry.stalled:
        yield f"At {counted(entry.stalled, 'site')}, the rows of some file cannot be taken."
