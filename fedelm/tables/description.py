"""What a site says about its table: names, kinds and levels. No counts, and no other cell's value."""

from dataclasses import dataclass
from typing import Literal

from fedelm.tables.doubts import Doubt

Kind = Literal["number", "category", "time", "identifier", "text", "empty", "mixed", "unsupported", "unread"]
"""`text` is free text. `mixed` has bad cells and appears only in a preview, since a run stops at one.
`unsupported` holds lists, records or bytes. `unread` is named by `--ignore`."""


@dataclass(frozen=True)
class Column:
    name: str
    kind: Kind
    levels: tuple[str, ...] = ()
    """The levels of a category, or the classes of a target, that the site is willing to name."""
    tentative: bool = False
    """The values are too few to be sure of an identifier or of free text; other sites may know better."""
    counter: bool = False
    """Whole numbers that hardly repeat, under a name such as `No`."""
    coded: bool = False
    """A category of numbers and codes such as `V57`. A site that has only the numbers names no levels."""
    date: bool = False
    """A time that has a day."""
    clock: bool = False
    """A time that has an hour."""
    date_order: str | None = None
    """How dates such as 01/02/2024 are written, if there are any."""
    duration: bool = False
    """Numbers that are lengths of time, in seconds."""
    binary: bool = False
    """A target of 0 and 1 only."""
    few: bool = False
    """A target of whole numbers, with few distinct ones."""
    repeats: bool = False
    """A target whose few values recur, as classes do, or are declared to be classes, or are -1 and 1."""
    counts: bool = False
    """A target of whole numbers, none of them negative."""
    scale: tuple[float, float] | None = None
    """Of a number that begins to vary in a stream: a rough centre, less any earlier constant, and spread."""


@dataclass(frozen=True)
class Description:
    columns: tuple[Column, ...]
    """In order of name, whatever their order in the file."""
    sparse: bool = False
    """The format omits columns of zeros, as LIBSVM does."""
    restricted: bool = False
    """The site's rules list the columns that it may describe, so it may have others."""
    doubts: tuple[Doubt, ...] = ()
    """Without their details."""
    waiting: bool = False
    """Some new rows are left out, until more like them have come."""
