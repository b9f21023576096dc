"""The terminal: progress and notices on standard error, results on standard output."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer
from rich.console import Console
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.text import Text

from fedelm.events import Agreed, Event, Notice, Round, RowsRead, Stage, Tried
from fedelm_cli.text import counted, printable, printable_lines


class _Commentary(Console):
    def on_broken_pipe(self) -> None:
        """Training goes on when nobody is reading its progress."""
        self.quiet = True
        _discard(sys.stderr.fileno())


class Terminal:
    """An observer. Where standard error is not a terminal, each stage gets one plain line."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._task = progress.add_task("Starting", detail="")
        self._tried = 0

    def __call__(self, event: Event) -> None:
        match event:
            case Notice(text, warning):
                self._say(f"Warning: {text}" if warning else text, "yellow" if warning else "")
            case Stage(text):
                self._progress.update(self._task, description=printable(text), detail="")
                if self._progress.disable:
                    self._say(text)
            case Agreed():
                self._announce(event)
            case RowsRead(rows):
                self._show(f"{counted(rows, 'row')} read")
            case Tried():
                self._tried += 1
                self._show(f"{counted(self._tried, 'setting')} tried")
            case Round(number, gap):
                self._show(f"round {number}, gap {gap:.1e}")

    def _announce(self, agreed: Agreed) -> None:
        self._say(f"Task: {agreed.schema.task}")

    def _show(self, detail: str) -> None:
        self._progress.update(self._task, detail=detail)

    def _say(self, text: str, style: str = "") -> None:
        self._progress.console.print(Text(printable_lines(text), style), soft_wrap=True)


class _SiteLog(logging.Handler):
    def __init__(self, terminal: Terminal) -> None:
        super().__init__()
        self._terminal = terminal

    def emit(self, record: logging.LogRecord) -> None:
        self._terminal(Notice(self.format(record), warning=record.levelno >= logging.WARNING))


@contextmanager
def watching(*, site_log: bool = False) -> Iterator[Terminal]:
    """Show a run's events while the block lasts, and with `site_log` the "fedelm.site" logger too."""
    console = _Commentary(stderr=True)
    progress = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", style="bold", markup=False),
        TextColumn("{task.fields[detail]}", markup=False),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_interactive,
    )
    terminal = Terminal(progress)
    logger, handler = logging.getLogger("fedelm.site"), _SiteLog(terminal)
    if site_log:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        with progress:
            yield terminal
    finally:
        logger.removeHandler(handler)


@contextmanager
def results() -> Iterator[None]:
    """Write to standard output in this block. A reader that has had enough, such as `head`, is no error."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        _discard(sys.stdout.fileno())
        raise typer.Exit from None


def _discard(descriptor: int) -> None:
    """Python flushes its streams on exit, and would meet the closed pipe again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
