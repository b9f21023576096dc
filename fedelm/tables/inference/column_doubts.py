"""What a column's tally leaves in doubt, though it can be read. A plain text is a notice of no harm."""

import re
from collections.abc import Iterator

import numpy as np

from fedelm.tables.cells.conversions import matches
from fedelm.tables.cells.times import MONTH
from fedelm.tables.cells.words import given
from fedelm.tables.description import Column
from fedelm.tables.doubts import Doubt
from fedelm.tables.inference.tally import FEW, MEASURE, SCATTERED, Tally

_DATE_LIKE = rf"(^|\D)(19|20)\d\d\D+\d|\d\D+(19|20)\d\d($|\D)|\d:\d\d|^{MONTH}\W\d"
_FIGURES = r"^[^\pL\pN]{0,2}\pN{1,3}([.,]\pN+)?([^\pL\pN]{1,3}\pN{1,3}([.,]\pN+)?){0,2}[^\pL\pN]?$"
"""Such as `'54`, `120/80`, `38+2` and `5 1/2`."""


def about_feature(tally: Tally, column: Column, in_order: bool) -> Iterator[Doubt | str]:
    """`in_order` says whether the rows are sorted by their class."""
    name = tally.name
    if column.kind == "category" and not tally.field.levels and tally.exceeds:
        yield Doubt(
            name,
            f"Column {name!r} has more levels than the site's rule `max_levels` lets it name, so the model "
            f"would lose them. Raise the rule, list them in a --dictionary, or pass --ignore {name!r}.",
        )
    if tally.role != "feature" or tally.declared or tally.field.type != "any" or tally.field.levels:
        return
    if column.kind == "number" and not column.counter and not tally.in_memory:
        if tally.serial and (tally.date_name or tally.numbers > FEW):
            problem = f"Column {name!r} seems to hold a spreadsheet's dates as numbers."
            yield Doubt(name, f"{problem} Format it as dates there, and save it again.")
        elif in_order and tally.consecutive and FEW < tally.numbers == tally.rows:
            problem = "counts the rows, which are sorted by their class, and so gives the class away"
            yield Doubt(name, f"Column {name!r} {problem}. Pass --ignore {name!r}.")
    if column.kind == "time" and not column.date and tally.small_hours and not tally.evening:
        yield Doubt(
            name,
            f"Column {name!r} would be read as times of day, though its cells may be lengths of time or "
            "ratios. Give its type in a --dictionary: time, duration or string.",
        )
    if column.kind in ("category", "identifier", "text") and not (tally.id_name or tally.of_codes):
        yield from _about_words(tally, lost=column.kind != "category")


def _about_words(tally: Tally, lost: bool) -> Iterator[Doubt | str]:
    name, words, half = tally.name, given(tuple(tally.keys)), len(tally.keys) / 2
    numbers = np.isfinite(words.numbers)
    readings = numbers | matches(words.lower, MEASURE)
    figures = matches(words.lower, _FIGURES) & ~numbers
    if matches(words.lower, _DATE_LIKE).sum() > half > SCATTERED / 2:
        text = f"Column {name!r} seems to hold times in a form that is not known."
        text += " Give its --dictionary format."
        yield Doubt(name, text) if lost else text
    elif lost and not tally.counter_name and figures.sum() > half > SCATTERED:
        yield Doubt(
            name,
            f"Column {name!r} seems to hold quantities in a form that is not known, and would be left out. "
            f"Write one plain number in each cell, or pass --ignore {name!r}.",
        )
    elif len(tally.keys) == 1 < len(tally.spellings):
        text = f"Column {name!r} has one level, since its spellings are read alike."
        remedy = "If they differ, list them as its levels in a --dictionary."
        yield Doubt(name, f"{text} {remedy}") if len(tally.spellings) > 2 else text
    elif tally.numbers and numbers.sum() > FEW / 2 and (~readings).sum() <= min(FEW, half):
        others = (text for text in tally.levels(every=True) if np.isnan(given((text,)).numbers[0]))
        flags = [f"--missing {f'{name}={text}'!r}" for text in others]
        yield Doubt(
            name,
            f"Column {name!r} holds readings beside a few words, and so would be read as labels. Pass "
            f"--missing '{name}=WORD' for each word that stands for no value, or --categorical {name!r}.",
            f"To empty the words of {name!r}: {' '.join(flags[:FEW])}.",
        )
    elif not lost and (numbers.sum() >= SCATTERED or readings.sum() > 2 * SCATTERED):
        yield f"Column {name!r} mixes numbers with words, so it is read as labels."


def about_classes(tally: Tally) -> Iterator[Doubt]:
    codes = [text for _, text in tally.spellings if re.fullmatch("[A-Z]{2}", text)]
    if tally.not_available and codes and not tally.field.levels:
        yield Doubt(
            tally.name,
            f"The target {tally.name!r} holds codes of two letters, yet NA would be read as missing. If it "
            "is a class, list the classes in a --dictionary.",
        )
