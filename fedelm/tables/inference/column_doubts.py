"""What a column's tally leaves in doubt, though it can be read. These warnings stay at the site."""

import re
from collections.abc import Iterator

import numpy as np

from fedelm.tables.cells.conversions import matches
from fedelm.tables.cells.times import MONTH
from fedelm.tables.cells.words import given
from fedelm.tables.description import Column
from fedelm.tables.inference.outcomes import marks_of_missing
from fedelm.tables.inference.tally import FEW, MEASURE, SCATTERED, Tally
from fedelm.tables.names import listing

_DATE_LIKE = rf"(^|\D)(19|20)\d\d\D+\d|\d\D+(19|20)\d\d($|\D)|\d:\d\d|^{MONTH}\W\d"
_FIGURES = r"^[^\pL\pN]{0,2}\pN{1,3}([.,]\pN+)?([^\pL\pN]{1,3}\pN{1,3}([.,]\pN+)?){0,2}[^\pL\pN]?$"
"""Such as `'54`, `120/80`, `38+2` and `5 1/2`."""


def about_feature(tally: Tally, column: Column) -> Iterator[str]:
    if tally.role != "feature" or tally.declared or tally.field.type != "any" or tally.field.levels:
        return
    name = tally.name
    if column.kind == "number" and not column.counter and not tally.in_memory:
        if tally.serial and (tally.date_name or tally.numbers > FEW):
            yield (
                f"Column {name!r} is used as a quantity, though it may hold a spreadsheet's numbers for "
                "dates. If so, format it as dates there and save it again; a --dictionary confirms a number."
            )
        elif tally.subject_name and tally.whole and len(tally.keys) > 2:
            yield (
                f"Column {name!r} is used as a quantity, though its name suggests that it numbers the "
                f"subjects. If so, pass --ignore {name!r} --group {name!r}."
            )
        elif (
            tally.consecutive
            and tally.numbers > FEW
            and tally.numbers == tally.rows
            and tally.first in (0, 1)
        ):
            yield f"Column {name!r} is used as a quantity, though it counts the rows. --ignore leaves it out."
    if column.kind == "time" and not column.date and tally.small_hours and not tally.evening:
        yield (
            f"Column {name!r} is read as times of day, though cells such as 1:20 may be lengths of time or "
            "ratios. Give its type in a --dictionary: time, duration or string."
        )
    if column.kind not in ("category", "identifier", "text") or tally.id_name:
        return
    words = given(tuple(tally.keys))
    if 2 * matches(words.lower, _DATE_LIKE).sum() > len(tally.keys) > SCATTERED:
        yield (
            f"Column {name!r} seems to hold dates or times in a form that is not known, so it is read as "
            "words. Give its `format` in a --dictionary."
        )
        return
    figures = matches(words.lower, _FIGURES) & np.isnan(words.numbers)
    if column.kind == "identifier" and not tally.counter_name and 2 * figures.sum() > len(tally.keys):
        yield (
            f"Column {name!r} seems to hold quantities in a form that is not known, so it is read as words. "
            "Write one plain number in each cell, with a column for each part."
        )
        return
    if len(tally.keys) == 1 < len(tally.spellings):
        yield (
            f"Column {name!r} has one level, since {listing(sorted(text for _, text in tally.spellings))} "
            "are read alike. If they differ, list them as its levels in a --dictionary."
        )
    varied = (
        np.isfinite(words.numbers).sum() >= SCATTERED or matches(words.lower, MEASURE).sum() > 2 * SCATTERED
    )
    if varied and (column.kind == "category" or tally.numbers > tally.words / 4):
        yield (
            f"Column {name!r} mixes numbers with words, so it is read as words and not as a quantity. "
            "--missing or --recode turns the words into gaps or numbers; --categorical confirms labels."
        )


def about_classes(tally: Tally) -> Iterator[str]:
    name, field = tally.name, tally.field
    if field.levels:
        return
    if marks := marks_of_missing(tally.keys):
        yield (
            f"The target {name!r} has the class {listing(marks)}, which may stand for a missing outcome. "
            f"If so, pass --missing '{name}=VALUE'."
        )
    if tally.not_available and any(re.fullmatch("[A-Z]{2}", text) for _, text in tally.spellings):
        yield (
            f"In the target {name!r}, 'NA' is read as missing, and its rows are skipped. "
            "If it is a class, list the classes in a --dictionary."
        )
