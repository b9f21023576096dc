"""Labels of a target that may be no class: a mark for a missing value, or a slip of the pen."""

import re
from collections.abc import Mapping

import pyarrow.compute as pc

from fedelm.tables.cells.conversions import mask
from fedelm.tables.cells.words import keys_of
from fedelm.tables.derived import cells_of
from fedelm.tables.inference.meanings import SYNONYMS, marks_of_missing
from fedelm.tables.options import ColumnOptions
from fedelm.tables.readers.sources import Source
from fedelm.tables.table import Fault

RARE = 5
"""A misspelling occurs at most once for this many rows with the right spelling."""

_GRADE = re.compile(r"\d+|[<>+-]$|(?<=\w\W)(?:\w|[ivx]+)$")
"""What sets `stage 2`, `ER+` and `type b` apart from their siblings on purpose."""


def _resembles(key: str, label: str) -> bool:
    """Whether one label is the start of the other, or a letter away from it."""
    if _GRADE.findall(key) != _GRADE.findall(label) or not re.search(r"[^\W\d]{3}", f"{key} {label}"):
        return False
    own, other = (re.sub(r"[\W_]", "", text) for text in (key, label))

    def shortened(text: str) -> set[str]:
        return {text, *(text[:at] + text[at + 1 :] for at in range(len(text)))}

    return bool(own and (other.startswith(own) or own.startswith(other) or shortened(own) & shortened(other)))


def check_negatives(
    source: Source,
    column: str,
    counts: Mapping[str, int],
    options: ColumnOptions,
    known: tuple[str, ...] = (),
) -> None:
    """Under `--positive`, stop at a label that would become class 0 by accident, unless it is `known`."""
    field = options.field(column)
    positive = keys_of(options.positive, field)
    settled = {*positive, *keys_of((*known, *field.levels), field)}
    negatives = [key for key in counts if key not in positive]
    marks = marks_of_missing(dict.fromkeys(settled, 0) | dict(counts))
    for key in (key for key in negatives if key not in settled):
        if key in marks:
            problem = f"looks like a mark for a missing outcome. If it is, pass --missing '{column}=VALUE'"
        elif any({key, label} <= same for same in SYNONYMS for label in positive if label in counts) or (
            len(negatives) > 1
            and any(
                RARE * counts[key] <= counts.get(label, 0) and _resembles(key, label) for label in positive
            )
        ):
            problem = "resembles one that --positive names. If it means the same, add it there"
        else:
            continue
        raise _first(source, column, options, key).discreet_error(
            f"a label would be class 0, but it {problem}. --recode can also empty it, or replace it by a "
            "label of either class; a --dictionary that lists it confirms it."
        )


def _first(source: Source, column: str, options: ColumnOptions, key: str) -> Fault:
    columns = (cells_of(chunk, column, options) for chunk in source.chunks())
    found = ((cells, mask(pc.equal(cells.words.keys, key))[cells.index]) for cells in columns)
    return next(cells.chunk.fault(int(rows.argmax()), column, "") for cells, rows in found if rows.any())
