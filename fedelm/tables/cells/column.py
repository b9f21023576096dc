"""One column of one batch, read as numbers, labels or times. The survey and the parser both read here."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cached_property
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Array, Indices, Mask
from fedelm.tables.cells.conversions import floats, mask, matches
from fedelm.tables.cells.durations import read_durations
from fedelm.tables.cells.numerals import Notation, cast_plain
from fedelm.tables.cells.times import (
    LAST_YEAR,
    ORDERS,
    TICKS_PER_SECOND,
    YEAR,
    Times,
    compact_times,
    differ,
    readings,
    settle_order,
    typed_times,
)
from fedelm.tables.cells.words import MISSING_WORDS, Words, given
from fedelm.tables.dictionary import UNDECLARED, Field, is_dated, seconds_by
from fedelm.tables.doubts import Doubt
from fedelm.tables.names import canonical
from fedelm.tables.table import Chunk, Fault

CENSORED = r"^([<>≤≥]=?|=[<>]) ?([+-]?\d[\d.,]*)$"
"""A reading beyond what an instrument can measure, such as `<0.5`."""
_DRESSED = r"^\s*([+-]?)(?:\pL+\.|[^\d.,+\-\x{2212}])*([+\-\x{2212}]?[.,]?\d(?:.*\d)?)\D*$"
_FORMULA = re.compile(r"x(?=.)(?:([*/])(-?(?=[0.]*[1-9])\d*\.?\d+(?:e[+-]?\d\d?)?))?([+-]\d+(?:\.\d+)?)?")
"""As in `--recode 'temperature:x=x*1.8+32'`."""
FEW_CELLS = 2**16
"""Reading so few costs more to start than to do, so a later pass takes over what the last one found."""
NEAR_FUTURE = 5
"""A date with a two-digit year is doubted if it lies more years ahead than this."""


def _simplified(values: pa.Array) -> pa.Array:
    """The values as plain numbers, times or strings, where their type allows it."""
    kind = values.type
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind == pa.string():
        return values
    if pa.types.is_dictionary(kind):
        return _simplified(values.dictionary).take(values.indices)
    if pa.types.is_duration(kind):
        return pa.array(floats(values.view(pa.int64())) / TICKS_PER_SECOND[kind.unit])
    textual = (pa.large_string(), pa.string_view(), pa.bool_(), pa.null())
    return values.cast(pa.string()) if kind in textual or pa.types.is_decimal(kind) else values


def _undressed(texts: pa.Array, field: Field) -> pa.Array:
    """Numbers without the mark between their digits, and the text around them, that the field declares."""
    bare = pc.replace_substring(texts, field.grouping, "") if field.grouping else texts
    bare = bare if field.bare else pc.replace_substring_regex(bare, _DRESSED, r"\1\2")
    return pc.if_else(pc.is_in(texts, pa.array(field.missing, pa.string())), texts, bare)


def time_of(text: str) -> Times | None:
    """Of an option's value, if that can be read in one way only."""
    words = given((text,))
    found = None if np.isfinite(words.numbers[0]) else readings(words.lower)
    if found is None or differ(found.values()).any():
        return None
    return next((time for time in found.values() if not np.isnan(time.seconds[0])), None)


class Cells:
    """Text is read once for each distinct value, into `words`; `index` spreads the result over the rows."""

    def __init__(
        self, chunk: Chunk, name: str, field: Field = UNDECLARED, labelled: bool | None = None
    ) -> None:
        """Where the file gives its codes labels, `labelled` asks for those or for the codes."""
        self.chunk, self.name, self.field, self.codes = chunk, name, field, field.missing
        table, raw, key = chunk.table, chunk.batch.column(name), canonical(name)
        self.declared_category = table.declares_categories and pa.types.is_dictionary(raw.type)
        self.values = _simplified(raw)
        self.typed_duration = pa.types.is_duration(raw.type)
        self.notation = table.notations.get(key, table.notation)
        if field.decimal and key not in table.notations and not table.options.decimal:
            self.notation = Notation.declared(field.decimal)
        if pa.types.is_decimal(raw.type) or self.values.type != pa.string():
            self.notation = Notation.PLAIN
        if (labels := table.value_labels.get(key)) and labelled == (not self.declared_category):
            self.values = self._recoded(labels if labelled else {text: code for code, text in labels.items()})
        formula = None
        if key in table.recodes:
            recoding = dict(table.recodes[key])
            formula = recoding.pop("x") if _FORMULA.fullmatch(recoding.get("x", "")) else None
            self.values = self._recoded(recoding) if recoding else self.values
        if field.true or field.false:
            # The codes for a missing cell are those of the file, not the 0 and 1 that truths become.
            truths = {"true": "1", "false": "0"} | dict.fromkeys(self.codes, "")
            truths |= dict.fromkeys(field.true, "1") | dict.fromkeys(field.false, "0")
            self.values, self.codes = self._recoded(truths), ()
        if self.values.type == pa.string() and (field.grouping or not field.bare):
            self.values = _undressed(self.values, field)
        if formula and not pa.types.is_nested(self.values.type):
            self.values, self.codes, self.notation = self._converted(formula), (), Notation.PLAIN
        kind = self.values.type
        self.numeric = pa.types.is_floating(kind) or pa.types.is_integer(kind)
        self.temporal = not self.numeric and pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
        self.supported = self.numeric or self.temporal or kind == pa.string()
        if table.cells is not None and chunk.batch.num_rows * chunk.batch.num_columns <= FEW_CELLS:
            earlier, table.cells[name, field] = table.cells.get((name, field)), self
            if earlier and (earlier.notation, earlier.codes, earlier.values) == (
                self.notation,
                self.codes,
                self.values,
            ):
                vars(self).update(vars(earlier) | vars(self))

    def _recoded(self, recoding: dict[str, str]) -> pa.Array:
        """All at once, so that `1=0` and `2=1` do not chain. An exact match wins over another spelling."""
        if pa.types.is_nested(self.values.type):
            return self.values
        encoded = pc.dictionary_encode(self.values.cast(pa.string()), null_encoding="encode")
        words = Words.read(encoded.dictionary, self.notation).declared(self.field)
        old = given(tuple(recoding), self.field)
        found = pc.coalesce(pc.index_in(words.texts, old.texts), pc.index_in(words.keys, old.keys))
        return pc.coalesce(pa.array(list(recoding.values())).take(found), words.texts).take(encoded.indices)

    def _converted(self, formula: str) -> pa.Array:
        """The numbers in another unit. The codes for a missing cell are those of the file."""
        operator, factor, shift = cast(re.Match[str], _FORMULA.fullmatch(formula)).groups()
        encoded = pc.dictionary_encode(self.values.cast(pa.string()), null_encoding="encode")
        words = Words.read(encoded.dictionary, self.notation)
        numbers = words.numbers / float(factor) if operator == "/" else words.numbers * float(factor or 1)
        converted = pa.array(numbers + float(shift or 0)).cast(pa.string())
        texts = pc.if_else(np.isnan(numbers), words.texts, converted)
        return pc.if_else(pc.is_in(words.keys, given(self.codes).keys), "", texts).take(encoded.indices)

    @cached_property
    def plain(self) -> Array | None:
        """The numbers, if the column holds nothing else but missing cells and needs no close reading."""
        if self.numeric:
            numbers: Array | None = floats(self.values)
        elif self.values.type != pa.string():
            return None
        elif (numbers := cast_plain(self.values, self.notation)) is None:
            texts = pc.utf8_trim_whitespace(self.values)
            absent = pc.is_in(texts, MISSING_WORDS) if self.field.usual_missing else pc.equal(texts, "")
            numbers = cast_plain(pc.if_else(absent, None, texts), self.notation)
        if numbers is None or not self.codes:
            return numbers
        codes = given(self.codes).numbers
        if self.values.type == pa.float32():
            codes = floats(pa.array(codes).cast(pa.float32()))
        return np.where(np.isin(numbers, codes), np.nan, numbers)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        if not self.supported:
            problem = "lists, records and bytes cannot be used. Export it as numbers or text."
            raise self.chunk.table.error(f"column {self.name!r}: {problem}")
        values = floats(self.values) if self.values.type == pa.float16() else self.values
        return pc.dictionary_encode(values, null_encoding="encode")

    @cached_property
    def index(self) -> Indices:
        """Each row's place in `words`."""
        return np.asarray(self._encoded.indices.to_numpy(), dtype=np.intp)

    @cached_property
    def words(self) -> Words:
        return Words.read(self._encoded.dictionary.cast(pa.string()), self.notation).declared(self.field)

    @cached_property
    def absent(self) -> Mask:
        """Which of `words` stand for a missing cell."""
        words, field = self.words, self.field
        absent = words.absent
        if not field.usual_missing:
            absent = mask(pc.equal(words.lower, "")) | (self.numeric & absent)
        if field.levels:
            absent = absent & ~self.among(field.levels)
        if self.codes:
            absent = absent | (self.among(self.codes) & ~words.truths)
            absent |= mask(pc.is_in(words.lower, given(self.codes).lower)) & (not words.cased)
        return absent

    @cached_property
    def present(self) -> Mask:
        """Which rows have a value."""
        return ~self.absent[self.index]

    def spread(self, values: Array | Mask, missing: float = np.nan) -> Array:
        """From a value for each of `words` to one for each row."""
        return np.where(self.absent, missing, values)[self.index]

    def places(self, labels: tuple[str, ...], other: float, missing: float = np.nan) -> Array:
        """Each row's place among the labels."""
        found = floats(pc.index_in(self.words.keys, given(labels, self.field).keys))
        return self.spread(np.nan_to_num(found, nan=other), missing)

    def labels(self) -> Iterator[tuple[str, str, int]]:
        """The key, the spelling and the number of rows of each of `words` that is not missing."""
        kept, words = ~self.absent, self.words
        counts = np.bincount(self.index, minlength=len(kept))[kept].tolist()
        keys, spellings = (texts.filter(kept).to_pylist() for texts in (words.keys, words.spellings))
        return zip(keys, spellings, counts, strict=True)

    def among(self, labels: tuple[str, ...]) -> Mask:
        """Which of `words` are one of the labels, however spelled."""
        return mask(pc.is_in(self.words.keys, given(labels, self.field).keys))

    @cached_property
    def durations(self) -> Array:
        """The seconds in each of `words` that is written as a length of time."""
        return read_durations(self.words.lower)

    def quantities(self, durations: bool = False) -> Array:
        """The numbers, and NaN for all other cells."""
        return self.written(durations) if self.plain is None else self.plain

    def written(self, durations: bool) -> Array:
        """The same, from the text of each cell alone."""
        return self.spread(np.fmax(self.words.numbers, self.durations) if durations else self.words.numbers)

    def numbers(self, durations: bool = False) -> Array:
        """Finite numbers, and NaN for missing cells. Anything else is an error."""
        numbers = self.quantities(durations)
        if self.plain is None:
            self.refuse(np.isnan(numbers) & self.present, "a number")
        self.refuse(np.isinf(numbers), "finite")
        return numbers

    def weights(self) -> Array:
        weights = self.numbers()
        problem = "a weight is missing or negative. Correct it; a weight of 0 leaves a row out."
        self.forbid(~(weights >= 0), problem)
        return weights

    def follow_ups(self) -> Array:
        durations = self.numbers(durations=True)
        problem = "a duration cannot be negative. Correct it, or declare a code with --missing."
        self.forbid(durations < 0, problem)
        return durations

    def times(self, fallback: str | None = None) -> Times:
        """The times, with NaN for all other cells. `fallback` is the order if the file does not show one."""
        if self.temporal:
            times = typed_times(self.values)
            if self.codes:
                times.seconds[self.absent[self.index]] = np.nan
            return times
        if (options := self._readings) is None:
            return Times(np.full(len(self.values), np.nan), np.zeros(len(self.values), dtype=bool))
        times, now = options[self.date_order or fallback or "dmy"], date.today().year
        if not self.chunk.table.options.last_year:
            if times.latest_guess > now + NEAR_FUTURE:
                remedy = f"If they lie in the past, as births do, pass --last-year {now}."
                self.doubt("century", f"two-digit years are read as far in the future. {remedy}")
            elif times.reversed:
                remedy = "give a `format` such as %y-%m-%d in a --dictionary; if not, pass --last-year."
                self.doubt("century", f"dates are read with the year last. If it comes first, {remedy}")
        return times.take(self.index)

    def moments(self, fallback: str | None = None) -> Times:
        """As `times`, for a column that is known to hold them, so that 20240105 is a date too."""
        times = self.times(fallback)
        if self.temporal or not (np.isnan(times.seconds) & self.present).any():
            return times
        compact = compact_times(self.quantities())
        return Times(np.fmax(times.seconds, compact), times.dated | ~np.isnan(compact))

    def sure_moments(self, fallback: str | None = None) -> Times:
        """As `moments`, but a date that can be read in two ways is an error."""
        if not fallback and (fault := self.unordered()):
            raise fault.error()
        return self.moments(fallback)

    def unordered(self) -> Fault | None:
        """The first date that could be read in two ways, if nothing settles it."""
        if self.temporal or self._readings is None or self.date_order:
            return None
        problem = (
            "no date in the column shows whether the day or the month comes first. "
            "Pass --date-order dmy or --date-order mdy, or --ignore the column."
        )
        return self.first(differ(self._readings.values())[self.index], problem)

    @cached_property
    def _readings(self) -> dict[str, Times] | None:
        if pattern := self.field.format:
            seconds = np.where(self.absent, np.nan, self.formatted)
            latest = 1970 + np.nanmax(seconds, initial=0) // YEAR if "%y" in pattern else 0
            return dict.fromkeys(ORDERS, Times(seconds, np.full(len(seconds), is_dated(pattern)), latest))
        unread = pc.if_else(np.isnan(self.words.numbers) & ~self.absent, self.words.lower, "")
        return readings(unread, self.chunk.table.options.last_year or LAST_YEAR)

    @property
    def formatted(self) -> Array:
        """The seconds of each of `words`, in the field's format. A workbook's own dates come as ISO 8601."""
        table, texts = self.chunk.table, self.words.texts.to_pylist()
        seconds = np.array([seconds_by(self.field.format, t, table.options.last_year) for t in texts], float)
        for at in np.flatnonzero(np.isnan(seconds) & np.isnan(self.words.numbers) & table.typed_cells):
            seconds[at] = seconds_by("", texts[at])
        return seconds

    @property
    def date_order(self) -> str | None:
        """The order of day and month, if these cells need one and the file or the user gives it."""
        if self.temporal or self._readings is None or not differ(self._readings.values()).any():
            return None
        table, name = self.chunk.table, self.name
        if name not in table.date_orders:
            table.date_orders[name] = settle_order(
                Cells(chunk, name, self.field)._readings for chunk in table.chunks()
            )
        return table.date_orders[name] or table.options.date_order

    def doubt(self, topic: str, problem: str, detail: str = "") -> None:
        text = f"{self.chunk.table.name}, column {self.name!r}: {problem}"
        self.chunk.table.account.doubts[f"{topic} in {self.name}"] = Doubt(self.name, text, detail)

    def first(self, wrong: Mask, problem: str) -> Fault | None:
        return self.chunk.fault(int(wrong.argmax()), self.name, problem) if wrong.any() else None

    def forbid(self, wrong: Mask, problem: str) -> None:
        if fault := self.first(wrong, problem):
            raise fault.error()

    def refuse(self, wrong: Mask, expected: str) -> None:
        """Raise an error about the first of the cells that are not as expected, if there is one."""
        if wrong.any():
            raise self.fault(int(wrong.argmax()), expected, settled=True).error()

    def fault(self, row: int, expected: str, settled: bool = False) -> Fault:
        """Once the columns are `settled`, as they are for prediction, no option on them is a remedy."""
        plain = self.plain
        number = self.words.numbers[self.index[row]] if plain is None else plain[row]
        hint = ""
        way = "empty it" if settled else f"pass --missing '{self.name}=VALUE'"
        code = f"Correct it, or {way} if it stands for a missing cell"
        if plain is None and self.words.unsettled[self.index[row]]:
            remedy = "Pass --decimal . or --decimal ,"
            if self.chunk.table.options.decimal:
                remedy = "Others in the column contradict --decimal: correct them, or leave the option out."
            problem = f"the mark in this number may be decimal or group thousands. {remedy}"
        elif plain is None and matches(text := self.words.texts.slice(self.index[row], 1), CENSORED)[0]:
            problem = (
                "the cell gives a limit, not a number. Say which number stands for it, with "
                f"--recode '{self.name}:OLD=NEW' here and in prediction"
                + ("." if settled else "; or pass --categorical if the column holds labels.")
            )
            limit = pc.replace_substring_regex(text, CENSORED, r"\2")
            hint = f"To use the limit itself: --recode {f'{self.name}:{text[0]}={limit[0]}'!r}"
        elif np.isinf(number):
            problem = f"the value is infinite. {code}."
        else:
            labels = "; --recode replaces it; train with --categorical if the column holds labels"
            problem = f"the cell is not {expected}, as the column's others are. {code}"
            problem += "." if settled else f"{labels}."
        return self.chunk.fault(row, self.name, problem, hint)
