"""The observer that shows progress and notices, on standard error."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from fedelm.events import Agreed, Event, Notice, Round, RowsRead, Stage, Tried
from fedelm_cli.pipes import discard
from fedelm_cli.text import counted, printable, printable_lines, some, task_of

T = TypeVar("T")


class _Commentary(Console):
    def on_broken_pipe(self) -> None:
        """Training goes on when nobody is reading its progress."""
        self.quiet = True
        discard(sys.stderr.fileno())


class Terminal:
    """An observer. Where standard error is not a terminal, each stage gets one plain line."""

    def __init__(self, progress: Progress, timed: bool = False) -> None:
        self._progress, self._timed = progress, timed
        self._task = progress.add_task("Starting", detail="")
        self._tried = 0

    def __call__(self, event: Event) -> None:
        match event:
            case Notice(text, warning):
                self._say(f"Warning: {text}" if warning else text, "yellow" if warning else "")
            case Stage(text):
                self._tried = 0
                self._progress.update(self._task, description=printable(text), detail="")
                if self._progress.disable:
                    self._say(text)
            case Agreed():
                for line in _announcement(event):
                    self._say(printable(line))
            case RowsRead(rows) if rows and not self._tried:
                self._show(f"{counted(rows, 'row')} read")
            case Tried():
                self._tried += 1
                self._show(f"{counted(self._tried, 'setting')} tried")
            case Round(number, gap):
                self._show(f"round {number}, gap {gap:.1e}")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Take the progress line away, so that results can be printed in the middle of a run."""
        live = self._progress.live
        shown = live.is_started
        live.stop()
        yield
        if shown:
            live.start()

    def _show(self, detail: str) -> None:
        self._progress.update(self._task, detail=detail)

    def _say(self, text: str, style: str = "") -> None:
        if self._timed:
            text = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} {text}"
        console = self._progress.console
        if console.is_terminal:
            console.print(Text(printable_lines(text), style), soft_wrap=True)
            return
        # A log on a full disk must not end the run.
        with suppress(OSError):
            try:
                print(printable_lines(text), file=sys.stderr, flush=True)
            except BrokenPipeError:
                console.on_broken_pipe()


def _announcement(agreed: Agreed) -> Iterator[str]:
    schema, options = agreed.schema, agreed.schema.options
    yield f"Task: {task_of(schema)}" + "; --task changes it" * (not options.duration)
    if options.positive:
        yield f"Class 1: {some(options.positive)}; class 0: {some(schema.negative) or 'any other'}"
    for reason in dict.fromkeys(column.reason for column in schema.left_out):
        yield f"Left out {some([each.name for each in schema.left_out if each.reason == reason])}: {reason}"
    if skipped := agreed.rows.skipped:
        more = "a gap, " * schema.complete + "no duration, " * bool(options.duration)
        yield f"Skipped {counted(skipped, 'row')} with {more}no target, no weight, or an unnamed class"


@contextmanager
def watching(*, progress: bool = True, timed: bool = False) -> Iterator[Terminal]:
    """Show a run's events while the block lasts. A line of `progress` would garble results that stream.

    If `timed`, each message begins with the time, in UTC as the audit log has it.
    """
    console = _Commentary(stderr=True)
    line = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", style="bold", markup=False),
        TextColumn("{task.fields[detail]}", markup=False),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not (progress and console.is_interactive),
    )
    with line:
        yield Terminal(line, timed)


def watched(call: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
    with watching() as terminal:
        return call(*arguments, observer=terminal, **options)
