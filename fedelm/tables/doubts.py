"""The one rule for doubts: where the evidence is strong and the result would be wrong, the run stops."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from fedelm.errors import InputError
from fedelm.tables.names import canonical

WARN_ONLY = "*"
"""Given to `--accept`, it turns every stop into a warning."""
SHOWN = 30


@dataclass(frozen=True)
class Doubt:
    subject: str
    """The column, or else the file, that `--accept` names."""
    text: str
    """The cause and the flag that mends it. It may travel, so it holds no cell's value."""
    detail: str = ""
    """A sentence that may hold one, and stays at the site."""

    def __str__(self) -> str:
        return f"{self.text} {self.detail}".strip()


def recoding(file: str, column: str, changes: Mapping[str, str]) -> str:
    return " ".join(f"--recode {f'{file}:{column}:{old}={new}'!r}" for old, new in changes.items())


def unaccepted(doubts: Iterable[Doubt], accept: Iterable[str]) -> list[Doubt]:
    accepted = set(map(canonical, accept))
    return [doubt for doubt in dict.fromkeys(doubts) if canonical(doubt.subject) not in accepted]


def stop_at(doubts: Iterable[Doubt], accept: tuple[str, ...]) -> tuple[str, ...]:
    """Raise one error that lists all that are not accepted. Under `WARN_ONLY`, return them as warnings."""
    left = unaccepted(doubts, accept)
    if WARN_ONLY in accept or not left:
        return tuple(map(str, left))
    lines = [f"- {doubt.text} If it is as it should be, pass --accept {doubt.subject!r}." for doubt in left]
    lines[SHOWN:] = [f"- And {len(left) - SHOWN:,} more."] * (len(left) > SHOWN)
    count = f"{len(left):,} doubts" if left[1:] else "a doubt"
    detail = " ".join(doubt.detail for doubt in left[:SHOWN]).strip()
    raise InputError("\n".join([f"Stopped at {count} that would change the result:", *lines]), detail)
