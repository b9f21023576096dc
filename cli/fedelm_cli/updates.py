"""What `coordinate --follow` prints: the first model in full, and then a line for each update."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from fedelm.errors import StorageError
from fedelm.events import Notice
from fedelm.model.history import Entry
from fedelm.model.network import Model
from fedelm_cli.display import parts_of, show, show_json
from fedelm_cli.listings import where_to_use
from fedelm_cli.records import record_of, update_record
from fedelm_cli.report import write_report
from fedelm_cli.terminal import Terminal
from fedelm_cli.text import counted, worded


def show_updates(
    models: Generator[Model, None, None], terminal: Terminal, out: Path, report: Path | None, json: bool
) -> None:
    with closing(models):
        for model in models:
            try:
                if report:
                    write_report(model, report)
            except StorageError as error:
                terminal(Notice(f"{error.message} The next update writes it again.", warning=True))
            try:
                with terminal.paused():
                    _show(model, out, json)
            except OSError as error:
                terminal(Notice(f"An update's line cannot be printed ({error.strerror}).", warning=True))


def _show(model: Model, out: Path, json: bool) -> None:
    entry = model.summary.history[-1]
    if json:
        show_json(record_of(model) | update_record(entry))
    elif entry.number:
        show(_line(model, entry))
    else:
        show(*parts_of(model), where_to_use(model, out), f"Wrote {out}, which each update will replace")


def _line(model: Model, entry: Entry) -> str:
    summary = model.summary
    was_held = any(earlier.held_back for earlier in summary.history[-2:-1])
    parts = [
        counted(summary.rows.training, "training row"),
        counted(model.neurons_kept, "neuron"),
        "" if summary.gap is None else f"gap {summary.gap:.1e}",
        f"holdout {worded(model.schema, summary.holdout.followed)}" if summary.holdout else "",
        f"{summary.seconds:.1f} s",
    ]
    sentences = [
        f"Update {entry.number}: the previous model had {worded(model.schema, entry.score)} "
        f"on {counted(entry.new_rows, 'new row')}"
        if entry.score is not None
        else f"Update {entry.number}: {counted(entry.new_rows, 'new row')}, with no score",
        f"Alert: {entry.alert}" if entry.alert else "",
        f"Renewed from the rows since update {entry.renewed_from}"
        if entry.renewed_from
        else "The later rows bear the newer model out" * (was_held and not entry.held_back),
        f"Held back: the model of update {entry.published} stays"
        if entry.held_back
        else f"Now {', '.join(filter(None, parts))}",
        f"{counted(entry.set_aside, 'row')} set aside so far" if entry.set_aside else "",
        f"Left: {', '.join(entry.left)}" if entry.left else "",
        f"Joined: {', '.join(entry.joined)}" if entry.joined else "",
    ]
    return ". ".join(filter(None, sentences))
