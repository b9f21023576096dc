"""What `coordinate --follow` prints: the first model in full, and then a line for each update."""

from collections.abc import Generator
from contextlib import closing
from pathlib import Path

from fedelm.model.network import Model
from fedelm.model.summary import Metrics
from fedelm_cli.display import show, show_json, summary_of
from fedelm_cli.records import model_record
from fedelm_cli.report import write_report
from fedelm_cli.terminal import Terminal
from fedelm_cli.text import counted, figure, percent


def show_updates(
    models: Generator[Model, None, None], terminal: Terminal, out: Path, report: Path | None, json: bool
) -> None:
    with closing(models):
        for model in models:
            if report:
                write_report(model, report)
            update = model.summary.update
            with terminal.paused():
                if json:
                    show_json(model_record(model))
                elif update and update.previous:
                    show(_line(model, update.number, update.previous))
                else:
                    show(*summary_of(model), f"Wrote {out}, which each update will replace")


def _line(model: Model, number: int, previous: Metrics) -> str:
    summary = model.summary
    parts = [
        counted(summary.rows.training, "training row"),
        counted(model.neurons_kept, "neuron"),
        "" if summary.gap is None else f"gap {summary.gap:.1e}",
        f"holdout {_score(summary.holdout)}" if summary.holdout else "",
        f"{summary.seconds:.1f} s",
    ]
    return (
        f"Update {number}: the previous model had {_score(previous)} on {counted(previous.rows, 'new row')}. "
        f"Now {', '.join(filter(None, parts))}"
    )


def _score(metrics: Metrics) -> str:
    if metrics.rmse is None:
        return f"accuracy {percent(metrics.accuracy)}"
    several = len(metrics.by_target or ()) > 1
    return f"aRRMSE {figure(metrics.arrmse)}" if several else f"RMSE {figure(metrics.rmse)}"
