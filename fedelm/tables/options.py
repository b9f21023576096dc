"""What a user says about a table: how its file is written, and what its columns mean."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from fedelm.errors import require
from fedelm.tables.dictionary import UNDECLARED, Dictionary, Field
from fedelm.tables.names import canonical, splits

Task = Literal["classification", "multilabel", "regression"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    """How one site's files are written. These stay at the site."""

    encoding: str = "utf-8"
    decimal: DecimalMark | None = None
    header: bool = True
    sheet: str | None = None
    date_order: DateOrder | None = None
    """How to read 01/02/2024, in a column where no date shows it."""
    last_year: int | None = None
    """The latest year that two digits may stand for; by default 2068."""
    skip_rows: tuple[str, ...] = ()
    """Lines that are no part of the table, each value as `[FILE:]2` or `[FILE:]1,3-4`."""
    rename: tuple[str, ...] = ()
    """Each `[FILE:]OLD=NEW`."""
    recode: tuple[str, ...] = ()
    """Each `[FILE:]COLUMN:OLD=NEW`."""

    def __post_init__(self) -> None:
        require(1100 <= (self.last_year or 2000) <= 9999, "--last-year has four digits, like 2025.")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions:
    """What the columns mean. All sites share these, and the model stores them."""

    target: tuple[str, ...]
    task: Task | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    """Codes for a missing cell, each `VALUE` or `COLUMN=VALUE`."""
    positive: tuple[str, ...] = ()
    """Labels that become class 1 of a two-class target; all others become class 0."""
    weight: str | None = None
    group: tuple[str, ...] = ()
    """The columns whose values place a row in the holdout or a fold. By default, all features."""
    dictionary: Dictionary | None = None
    missing_flags: bool = True
    """Whether a column with gaps gets an input that marks them, beside the value that fills them."""

    def field(self, column: str) -> Field:
        """All that the dictionary and `missing` say about a column."""
        declared = self.dictionary.field(column) if self.dictionary else UNDECLARED
        readings = (reading for code in self.missing for reading in split_code(code))
        codes = (value for name, value in readings if canonical(name) in ("", canonical(column)))
        return replace(declared, missing=(*codes, *declared.missing)) if self.missing else declared

    def missing_codes(self, column: str) -> tuple[str, ...]:
        return self.field(column).missing


def split_code(code: str) -> Iterator[tuple[str, str]]:
    """The ways to read `[COLUMN=]VALUE`, since either side may hold an equals sign itself."""
    if "=" not in code:
        yield "", code
    yield from splits(code, "=")


@dataclass(frozen=True, kw_only=True)
class Disclosure:
    """What a site is willing to name when it describes its table. The defaults hold nothing back."""

    min_level_count: int = 1
    """A level or class is named only if this many rows have it."""
    max_levels: int | None = None
    """A column with more distinct values than this names none of them."""
    columns: tuple[str, ...] | None = None
    """The only columns that may be described or used."""
