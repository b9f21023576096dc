"""What became of a file's rows, and what was doubtful in it. It may quote cells, so it stays at the site."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby

from fedelm.tables.doubts import Doubt
from fedelm.tables.names import listing


@dataclass
class Account:
    """A reader fills it in as it goes, and it is complete after one pass."""

    rows: int = 0
    titles: list[int] = field(default_factory=list)
    """The lines above the header."""
    skipped: set[int] = field(default_factory=set)
    """The lines that `--skip-rows` took out."""
    empty: int = 0
    """Rows of empty cells."""
    sheets: list[str] = field(default_factory=list)
    """A workbook's hidden sheets and those of one column, if the user chose none."""
    doubts: dict[str, Doubt] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    """The first doubt, and the first notice of something harmless, on each topic."""
    labels: dict[str, set[str]] = field(default_factory=dict)
    """The first few of each column whose labels an expression tests."""

    def omissions(self) -> list[str]:
        parts = (
            self.titles and f"{lines(self.titles)} above the header",
            self.skipped and f"{lines(self.skipped)} on request",
            self.empty and counted(self.empty, "empty row"),
            self.sheets and f"{counted(len(self.sheets), 'hidden or narrow sheet')} ({listing(self.sheets)})",
        )
        return [part for part in parts if isinstance(part, str)]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def spans(numbers: Iterable[int]) -> str:
    """As `--skip-rows` takes them.

    >>> spans([4, 1, 3])
    '1,3-4'
    """
    runs = ([n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda at: at[1] - at[0]))
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def skipping(name: str, numbers: Iterable[int]) -> str:
    """The option that skips these lines of this file, and of no other."""
    return f"--skip-rows {f'{name}:{spans(numbers)}'!r}"


def lines(numbers: list[int] | set[int]) -> str:
    return f"line{'s' * (len(numbers) > 1)} {spans(numbers)}"
