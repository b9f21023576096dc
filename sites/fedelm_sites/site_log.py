"""What a site logs about a failed request. It may quote a cell, so it is shown only where the data is."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fedelm.errors import FedelmError, FitWarning
from fedelm.events import Event, Notice, Observer


@dataclass(frozen=True)
class Logged(Notice):
    """A line of a site's own log."""


class _Handler(logging.Handler):
    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def emit(self, record: logging.LogRecord) -> None:
        self._observer(Logged(record.getMessage(), warning=record.levelno >= logging.WARNING))


@contextmanager
def logging_to(observer: Observer) -> Iterator[None]:
    """The observer hears the log of the sites in this process."""
    log, handler = logging.getLogger("fedelm.site"), _Handler(observer)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


@contextmanager
def with_detail(observer: Observer) -> Iterator[Observer]:
    """For the user's own files: what their site logged becomes the `detail` of the error that it causes."""
    lines: list[str] = []

    def sort(event: Event) -> None:
        if isinstance(event, Logged):
            lines.append(event.text)
        else:
            observer(event)

    try:
        yield sort
    except FedelmError as error:
        if lines and not error.detail:
            message = str(error).partition(": ")[2]
            line = next((line for line in lines if line.startswith(message)), lines[-1])
            error.detail = line.removeprefix(message).strip()
        raise


def warn(event: Event) -> None:
    """The observer for callers who give none."""
    if isinstance(event, Notice) and event.warning:
        warnings.warn(event.text, FitWarning, stacklevel=2)
