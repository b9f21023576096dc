"""What a user says about a table: how its file is written, and what its columns mean."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from fedelm.errors import require
from fedelm.options.definition import Options, option
from fedelm.tables.dictionary import UNDECLARED, Dictionary, Field, read_dictionary
from fedelm.tables.expressions import Derived, read_derived
from fedelm.tables.names import canonical, find_column, splits

Task = Literal["classification", "multilabel", "regression"]
DecimalMark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy"]


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options, section="How the files are written"):
    """These stay at the site."""

    encoding: str = option("utf-8", "The encoding of text files, such as cp1252 or utf-16.", "NAME")
    decimal: DecimalMark | None = option(None, "The decimal mark, where a file leaves it in doubt.")
    header: bool = option(True, "Without a header, the columns are called column1, column2, ...")
    sheet: str | None = option(None, "The sheet to read from a workbook.", "NAME")
    query: str | None = option(None, "The rows to read from a database.", "SQL", shown="its only table")
    date_order: DateOrder | None = option(None, "How to read 01/02/2024, where a file leaves it in doubt.")
    last_year: int | None = option(
        None,
        "The latest year that two digits may stand for.",
        "YEAR",
        rule=(lambda year: 1100 <= year <= 9999, "has four digits, like 2025"),
        shown="2068",
    )
    skip_rows: tuple[str, ...] = option((), "Leave out these lines, as in 2 or 1,3-4.", "[FILE:]LINES")
    rename: tuple[str, ...] = option((), "Read a column under another name.", "[FILE:]OLD=NEW")
    recode: tuple[str, ...] = option((), "Read a cell as another value.", "[FILE:]COL:OLD=NEW")


@dataclass(frozen=True, kw_only=True)
class ColumnOptions(Options, section="What the columns mean"):
    """All sites share these, and the model stores them."""

    target: tuple[str, ...] = option((), "The column to predict.", "COL")
    task: Task | None = option(None, "By default it is inferred from the target, and printed.")
    columns: tuple[str, ...] = option((), "Take only these columns as inputs.", "COL,...", commas=True)
    derive: tuple[Derived, ...] = option(
        (), "Compute a column, like 'bmi=weight/height**2'.", "NAME=EXPRESSION", load=read_derived
    )
    ignore: tuple[str, ...] = option((), "Leave this column out.", "COL")
    categorical: tuple[str, ...] = option((), "Read this column as labels.", "COL")
    missing: tuple[str, ...] = option(
        (), "A code for a missing cell, in one column or in all.", "[COL=]VALUE"
    )
    positive: tuple[str, ...] = option(
        (), "Make two classes: these labels become 1, and all others 0.", "LABEL,...", commas=True
    )
    duration: str | None = option(
        None, "The time until the event or the end of follow-up. The target says which it was.", "COL"
    )
    weight: str | None = option(None, "The column that holds each row's weight.", "COL")
    group: tuple[str, ...] = option(
        (),
        "Treat rows that agree in these columns as one, in the holdout, the folds and differential privacy.",
        "COL,...",
        commas=True,
    )
    time: str | None = option(
        None, "The column by which the latest rows are held out.", "COL", shown="a date that the site finds"
    )
    independent_rows: bool = option(False, "Infer no groups, twins or order in time.")
    dictionary: Dictionary | None = option(
        None, "A Frictionless Table Schema in JSON, which every site must meet.", "FILE", load=read_dictionary
    )
    accept: tuple[str, ...] = option((), "This column is as it should be: stop at no doubt about it.", "COL")
    missing_flags: bool = option(
        True, "Let the model see which cells were missing, beside the values that fill them."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.time and self.independent_rows), "Give --time or --independent-rows, and not both.")
        for name in filter(None, (*self.group, self.time)):
            require(not self.derived(name), f"--group and --time cannot take {name!r}, which is derived.")
        for name in self.columns:
            require(not find_column(name, self.ignore), f"--columns and --ignore both name {name!r}.")

    def derived(self, column: str) -> Derived | None:
        return next((each for each in self.derive if canonical(each.name) == canonical(column)), None)

    def sources(self, column: str) -> tuple[str, ...]:
        """The table's own columns that reading this one takes."""
        return derived.sources if (derived := self.derived(column)) else (column,)

    def why_unread(self, column: str) -> str | None:
        """Why it can be no input. What an outcome is derived from would give that outcome away."""
        if find_column(column, self.ignore):
            return "--ignore names it"
        if self.columns:
            return None if find_column(column, self.columns) else "--columns does not name it"
        for name in filter(None, (*self.target, self.duration) if self.derive else ()):
            theirs, own = ({*map(canonical, self.sources(each))} for each in (name, column))
            if self.derived(name) and (own <= theirs or theirs <= own):
                return f"it could give away {name}, which is derived; --columns keeps it"
        return None

    def field(self, column: str) -> Field:
        """All that the dictionary and `missing` say about a column."""
        if derived := self.derived(column):
            return Field(type="string" if derived.expression.bands else "number")
        declared = self.dictionary.field(column) if self.dictionary else UNDECLARED
        readings = (reading for code in self.missing for reading in split_code(code))
        codes = (value for name, value in readings if canonical(name) in ("", canonical(column)))
        return replace(declared, missing=(*codes, *declared.missing)) if self.missing else declared


def split_code(code: str) -> Iterator[tuple[str, str]]:
    """The ways to read `[COLUMN=]VALUE`, since either side may hold an equals sign itself."""
    if "=" not in code:
        yield "", code
    yield from splits(code, "=")


@dataclass(frozen=True, kw_only=True)
class Disclosure:
    """What a site is willing to name when it describes its table. The defaults hold nothing back."""

    min_level_count: int = 1
    """A level or class is named only if this many people have it."""
    max_levels: int | None = None
    """A column with more distinct values than this names none of them."""
    columns: tuple[str, ...] | None = None
    """The only columns that may be described or used."""
