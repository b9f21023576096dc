"""What a stream's model remembers of the updates before it."""

from dataclasses import dataclass

KEPT_UPDATES = 500
"""A model's file stays the same size, however long its stream runs."""


@dataclass(frozen=True, kw_only=True)
class Entry:
    number: int
    time: str
    """In UTC, as ISO 8601."""
    published: int
    """The update whose model stands after this one. It is an earlier one if this one was held back."""
    rows: int
    """The stream's training rows so far, at the sites that took part."""
    new_rows: int = 0
    score: float | None = None
    """`Metrics.followed` of the model before, on the new rows."""
    drifted: tuple[str, ...] = ()
    held_back: str | None = None
    """Why, if it was."""
    alert: str | None = None
    """What is wrong, while the published model is lastingly worse on new rows."""
    renewed_from: int | None = None
    """If a model of only the rows since some update has just taken its place, that update."""
    woken: tuple[str, ...] = ()
    """The columns that have begun to vary or have a new level, and enter the model with this update."""
    set_aside: int | None = None
    """The bad rows so far, at the sites that took part."""
    stalled: int | None = None
    """The sites at which some file's rows could not be taken. Both are None where they were not asked for."""
    left: tuple[str, ...] = ()
    joined: tuple[str, ...] = ()
