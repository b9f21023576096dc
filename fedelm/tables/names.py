"""Column names, matched whatever their letter case or spacing."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from fedelm.errors import InputError, require
from fedelm.tables.limits import MAX_CELLS, MAX_COLUMNS

LISTED = 12
"""How many names a message lists before it trails off."""


@lru_cache(maxsize=2 * MAX_COLUMNS)
def canonical(name: str) -> str:
    """The form in which two spellings of one name are equal, and by which names are ordered."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """The column that a user means by `name`, as the table spells it."""
    key = canonical(name)
    return next((column for column in columns if canonical(column) == key), None)


def free_name(name: str, taken: Sequence[str], suffix: str = "_") -> str:
    """The name, with the suffix as often as it takes to match none of the taken ones."""
    return name if find_column(name, taken) is None else free_name(name + suffix, taken, suffix)


def require_column(name: str, columns: Sequence[str], where: str, option: str, otherwise: str = "") -> str:
    """As `find_column`, but a name that matches nothing is an error that blames `option`."""
    if (found := find_column(name, columns)) is None:
        hint = suggest(name, columns, otherwise)
        raise InputError(f"{where} has no column {name!r}, which {option} names. {hint}")
    return found


def suggest(name: str, columns: Sequence[str], otherwise: str = "", *, noun: str = "columns") -> str:
    """A sentence that offers the nearest name, or else one that lists the names, and then `otherwise`."""
    spelled = {canonical(column): column for column in columns}
    if "," in name and all(canonical(part) in spelled for part in name.split(",")):
        return "Repeat the option for each column."
    near = difflib.get_close_matches(canonical(name), spelled, n=1, cutoff=0.7)
    if near:
        return f"Did you mean {spelled[near[0]]!r}?"
    return f"The {noun} are {listing(columns)}. {otherwise}".rstrip()


def listing(names: Sequence[str]) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown if len(shown) <= LISTED else [*shown[: LISTED - 2], "...", shown[-1]])


def check_width(columns: int, where: str) -> None:
    require(
        columns <= MAX_COLUMNS,
        f"{where} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Export fewer columns.",
    )


def check_cells(rows: int, columns: int, where: str) -> None:
    require(
        rows * columns <= MAX_CELLS,
        f"{where} spans {rows:,} rows by {columns:,} columns, and the limit for its format is {MAX_CELLS:,} "
        "cells. Delete any stray cell far from the table, or save it as CSV.",
    )


def splits(text: str, mark: str) -> Iterator[tuple[str, str]]:
    """The ways to cut an option's value in two at a mark, which either side may hold itself."""
    return ((text[:at], text[at + 1 :]) for at, letter in enumerate(text) if letter == mark)


def tidy(header: Sequence[str], where: str) -> tuple[str, ...]:
    """A header's names, trimmed and distinct: `unnamed1` for a blank one, `x (repeat 1)` for a second `x`."""
    check_width(len(header), where)
    return _tidy(tuple(header))


@lru_cache(maxsize=16)
def _tidy(header: tuple[str, ...]) -> tuple[str, ...]:
    blanks, seen = iter(range(1, len(header) + 1)), Counter[str]()
    names = []
    for name in (" ".join(name.split()) or f"unnamed{next(blanks)}" for name in header):
        names.append(f"{name} (repeat {count})" if (count := seen[canonical(name)]) else name)
        seen[canonical(name)] += 1
    return tuple(names)


def repeats(columns: Sequence[str]) -> dict[str, str]:
    """The columns that `tidy` had to number, each with the first of its name."""
    first = {canonical(column): column for column in columns}
    found = (re.fullmatch(r"(.*) \(repeat \d+\)", column) for column in columns)
    return {match[0]: first[canonical(match[1])] for match in found if match and canonical(match[1]) in first}


def same_name(where: str, columns: Sequence[str], first: str, again: str) -> InputError:
    return InputError(
        f"{where}: columns {columns.index(first) + 1} and {columns.index(again) + 1} have the same name, "
        "letter case aside. Leave both out with --ignore, give one another name with --rename, or pass "
        "--no-header if the file has no row of names.",
        detail=f"The name is {first!r}, and the later column answers to {again!r}.",
    )
