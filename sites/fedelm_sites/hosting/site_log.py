"""What a site logs about a failed request. It may quote a cell, so it is shown only where the data is."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fedelm import errors
from fedelm.errors import FedelmError
from fedelm.events import Event, Notice, Observer


@dataclass(frozen=True)
class Logged(Notice):
    """A line of a site's own log."""

    site: str = ""
    detail: str = ""
    """The part of the text that stays at the site."""


class _Handler(logging.Handler):
    def __init__(self, observer: Observer) -> None:
        super().__init__()
        self._observer = observer

    def emit(self, record: logging.LogRecord) -> None:
        site, detail = getattr(record, "site", ""), getattr(record, "detail", "")
        self._observer(Logged(record.getMessage(), record.levelno >= logging.WARNING, site, detail))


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
    details: dict[str | None, str] = {}

    def sort(event: Event) -> None:
        if isinstance(event, Logged):
            details[event.site] = event.detail
        else:
            observer(event)

    try:
        yield sort
    except FedelmError as error:
        error.detail = error.detail or details.get(error.site, "")
        raise


def warn(event: Event) -> None:
    """The observer for callers who give none."""
    if isinstance(event, Notice) and event.warning:
        errors.warn(event.text)
