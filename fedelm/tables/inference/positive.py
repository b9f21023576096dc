"""Checks on `--positive`, which would otherwise turn labels that are written another way into class 0."""

import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pyarrow.compute as pc

from fedelm.errors import InputError, require
from fedelm.tables.cells.conversions import mask
from fedelm.tables.cells.words import given, in_order, keyed, keys_of
from fedelm.tables.derived import cells_of
from fedelm.tables.dictionary import Field
from fedelm.tables.hints import SYNONYMS, marks_of_missing
from fedelm.tables.names import listing
from fedelm.tables.options import ColumnOptions
from fedelm.tables.table import Chunk

RARE = 5
"""A misspelling occurs at most once for this many rows with the right spelling."""
_GRADE = re.compile(r"\d+|[<>+-]$|(?<=\w\W)(?:\w|[ivx]+)$")
"""What sets `stage 2`, `ER+` and `type b` apart from their siblings on purpose."""


def negatives(labels: Mapping[str, tuple[str, ...]], options: ColumnOptions) -> tuple[str, ...]:
    """Of each target's labels, those that become class 0."""
    found: dict[str, str] = {}
    for target, own in labels.items() if options.positive else ():
        positive = keys_of(options.positive, field := options.field(target))
        found |= {key: text for key, text in keyed(own, field).items() if key not in positive}
    return in_order(found.items())


def check_matches(
    targets: list[str], labels: tuple[str, ...], positive: tuple[str, ...], field: Field
) -> None:
    """The labels of all sites together must make two classes."""
    keys = set(keys_of(labels, field))
    hits = keys.intersection(keys_of(positive, field))
    remedy = "Choose among"
    if not hits and any("," in label for label in positive):
        remedy = "In Python or a settings file, pass several labels as a list, not as one text. Choose among"
    require(
        hits and hits != keys,
        f"--positive matches {'every' if hits else 'no'} label of {listing(targets)}, which leaves one "
        f"class. {remedy} the labels that the sites name: {listing(labels) or 'none'}.",
    )


def check_sites(target: str, labels: Mapping[str, tuple[str, ...]], positive: tuple[str, ...]) -> None:
    """Refuse a site whose labels nobody else knows, unless it may simply hold one class."""
    keys = {site: set(keys_of(own)) for site, own in labels.items()}
    for site, own in keys.items():
        known = set(keys_of(positive)).union(*(theirs for other, theirs in keys.items() if other != site))
        # Numbers of its own are simply other classes. Several words may be other spellings of the same ones.
        words = np.isnan(given(labels[site]).numbers).sum()
        if own and not own & known and (words > 1 or _contrast(own, positive)):
            raise InputError(
                f"Site {site}, column {target!r}: neither --positive nor another site names any of its "
                f"labels ({listing(labels[site])}), so every row would be class 0. "
                "Write them as the other sites do with --recode, or add those that mean 1 to --positive."
            )


def check_table(table: str, target: str, labels: Collection[str], positive: tuple[str, ...]) -> None:
    """As `check_sites`, for a table on its own, which only the kind of its labels can give away."""
    if len(labels) > 1 and (contrast := _contrast(labels, positive)):
        raise InputError(
            f"{table}, column {target!r}: {contrast}, so every row would be class 0. "
            f"Write or --recode the labels so that class 1 is {listing(positive)}."
        )


def _contrast(labels: Collection[str], positive: tuple[str, ...]) -> str | None:
    words, wanted = np.isnan(given(tuple(labels)).numbers), np.isnan(given(positive).numbers)
    if words.all() and not wanted.any():
        return "the labels are words but --positive lists numbers"
    if wanted.all() and not words.any():
        return "the labels are numbers but --positive lists words"
    return None


def check_negatives(
    chunks: Iterable[Chunk], column: str, counts: Mapping[str, int], options: ColumnOptions, *known: str
) -> None:
    """Stop at a label that would become class 0 by accident, unless it is `known`. `chunks` hold its cell."""
    field = options.field(column)
    ones = [key for key in keys_of(options.positive, field) if key in counts]
    settled = set(keys_of((*options.positive, *known, *field.levels), field))
    marks, several = marks_of_missing({*settled, *counts}), len(counts.keys() - ones) > 1
    for key in (key for key in counts if key not in settled):
        misspelt = several and any(RARE * counts[key] <= counts[one] and _resembles(key, one) for one in ones)
        if key in marks:
            problem = f"looks like a mark for a missing outcome. If it is, pass --missing '{column}=VALUE'"
        elif misspelt or any({key, one} <= same for same in SYNONYMS for one in ones):
            problem = "resembles one that --positive names. If it means the same, add it there"
        else:
            continue
        for cells in (cells_of(chunk, column, options) for chunk in chunks):
            if fault := cells.first(mask(pc.equal(cells.words.keys, key))[cells.index], ""):
                raise fault.discreet_error(
                    f"a label would be class 0, but it {problem}. --recode can also empty it, or replace it "
                    "by a label of either class; a --dictionary that lists it confirms it."
                )


def _resembles(key: str, label: str) -> bool:
    """Whether one label is the start of the other, or a letter away from it."""
    if _GRADE.findall(key) != _GRADE.findall(label) or not re.search(r"[^\W\d]{3}", f"{key} {label}"):
        return False
    own, other = (re.sub(r"[\W_]", "", text) for text in (key, label))

    def shortened(text: str) -> set[str]:
        return {text, *(text[:at] + text[at + 1 :] for at in range(len(text)))}

    return bool(own and (other.startswith(own) or own.startswith(other) or shortened(own) & shortened(other)))
