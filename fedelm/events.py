"""What a run reports while it works. An observer is any function that takes these."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # Ray's driver passes events on, and starts sooner without NumPy.
    from fedelm.model.summary import Candidate, RowCounts
    from fedelm.tables.schema import Schema


class Event:
    """An observer ignores the kinds that it does not know."""


Observer = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The observer that shows nothing."""


@dataclass(frozen=True)
class Notice(Event):
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Stage(Event):
    """The run has moved on to the step that the text names."""

    text: str


@dataclass(frozen=True)
class RowsRead(Event):
    """How far all the sites together are in their current pass over the rows."""

    rows: int


@dataclass(frozen=True)
class Agreed(Event):
    sites: tuple[str, ...]
    schema: "Schema"
    rows: "RowCounts"


@dataclass(frozen=True)
class Tried(Event):
    candidate: "Candidate"


@dataclass(frozen=True)
class Round(Event):
    number: int
    gap: float
