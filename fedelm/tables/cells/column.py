"""One column of one batch, read as numbers, labels or times. The survey and the parser both read here."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Array, Indices, Mask
from fedelm.tables.cells.conversions import floats, mask
from fedelm.tables.cells.numerals import Notation, cast_plain
from fedelm.tables.cells.times import TICKS_PER_SECOND, Times, differ, readings, settle_order, typed_times
from fedelm.tables.cells.words import MISSING_WORDS, Words, given
from fedelm.tables.table import Chunk, Fault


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


class Cells:
    """Text is read once for each distinct value, into `words`; `index` spreads the result over the rows."""

    def __init__(self, chunk: Chunk, name: str, codes: tuple[str, ...] = ()) -> None:
        self.chunk, self.name, self.codes = chunk, name, codes
        raw = chunk.batch.column(name)
        self.declared_category = chunk.table.declares_categories and pa.types.is_dictionary(raw.type)
        self.values = _simplified(raw)
        kind = self.values.type
        self.numeric = pa.types.is_floating(kind) or pa.types.is_integer(kind)
        self.temporal = not self.numeric and pa.types.is_temporal(kind) and not pa.types.is_interval(kind)
        self.supported = self.numeric or self.temporal or kind == pa.string()
        self.notation = (
            Notation.PLAIN if self.numeric or pa.types.is_decimal(raw.type) else chunk.table.notation
        )

    @cached_property
    def plain(self) -> Array | None:
        """The numbers, if the column holds nothing else but missing cells and needs no close reading."""
        if self.numeric:
            numbers: Array | None = floats(self.values)
        elif self.values.type != pa.string():
            return None
        elif (numbers := cast_plain(self.values, self.notation)) is None:
            texts = pc.utf8_trim_whitespace(self.values)
            numbers = cast_plain(pc.if_else(pc.is_in(texts, MISSING_WORDS), None, texts), self.notation)
        if numbers is None or not self.codes:
            return numbers
        codes = given(self.codes).numbers
        if self.values.type == pa.float32():
            codes = floats(pa.array(codes).cast(pa.float32()))
        return np.where(np.isin(numbers, codes), np.nan, numbers)

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        if not self.supported:
            raise self.chunk.table.error(
                f"column {self.name!r}: lists, records and bytes cannot be used. "
                "Export it as numbers or text."
            )
        values = floats(self.values) if self.values.type == pa.float16() else self.values
        return pc.dictionary_encode(values, null_encoding="encode")

    @cached_property
    def index(self) -> Indices:
        """Each row's place in `words`."""
        return np.asarray(self._encoded.indices.to_numpy(), dtype=np.intp)

    @cached_property
    def words(self) -> Words:
        return Words.read(self._encoded.dictionary.cast(pa.string()), self.notation)

    @cached_property
    def absent(self) -> Mask:
        """Which of `words` stand for a missing cell."""
        if not self.codes:
            return self.words.absent
        codes = given(self.codes)
        typed = mask(pc.is_in(self.words.lower, codes.lower))
        return self.words.absent | typed | mask(pc.is_in(self.words.keys, codes.keys))

    def numbers(self) -> Array:
        """Finite numbers, and NaN for missing cells. Anything else is an error."""
        if (numbers := self.plain) is None:
            numbers = np.where(self.absent, np.nan, self.words.numbers)[self.index]
            self.refuse(np.isnan(numbers) & ~self.absent[self.index], "a number")
        if np.isinf(numbers).any():
            self.refuse(np.isinf(numbers), "finite")
        return numbers

    def weights(self) -> Array:
        weights = self.numbers()
        if (wrong := ~(weights >= 0)).any():
            problem = "a weight is missing or negative. Correct it; a weight of 0 leaves a row out."
            raise self.chunk.fault(int(wrong.argmax()), self.name, problem).error()
        return weights

    def times(self, fallback: str | None = None) -> Times:
        """The times, with NaN for all other cells. `fallback` is the order if the file does not show one."""
        if self.temporal:
            times = typed_times(self.values)
            if self.codes:
                times.seconds[self.absent[self.index]] = np.nan
            return times
        if (options := self._readings) is None:
            return Times(np.full(len(self.values), np.nan), np.zeros(len(self.values), dtype=bool))
        return options[self.date_order or fallback or "dmy"].take(self.index)

    def unordered(self) -> Fault | None:
        """The first date that could be read in two ways, if nothing settles it."""
        if self.temporal or self._readings is None or self.date_order:
            return None
        doubt = differ(self._readings.values())[self.index]
        problem = (
            "no date in the column shows whether the day or the month comes first. "
            "Pass --date-order dmy or --date-order mdy, or --ignore the column."
        )
        return self.chunk.fault(int(doubt.argmax()), self.name, problem) if doubt.any() else None

    @cached_property
    def _readings(self) -> dict[str, Times] | None:
        unread = np.isnan(self.words.numbers) & ~self.absent
        return readings(pc.if_else(unread, self.words.lower, ""))

    @property
    def date_order(self) -> str | None:
        """The order of day and month, if these cells need one and the file or the user gives it."""
        if self.temporal or self._readings is None or not differ(self._readings.values()).any():
            return None
        table, name = self.chunk.table, self.name
        if name not in table.date_orders:
            table.date_orders[name] = settle_order(
                Cells(chunk, name, self.codes)._readings for chunk in table.chunks()
            )
        return table.date_orders[name] or table.date_order

    def refuse(self, wrong: Mask, expected: str) -> None:
        """Raise an error about the first of the cells that are not as expected, if there is one."""
        if wrong.any():
            raise self.fault(int(wrong.argmax()), expected, settled=True).error()

    def fault(self, row: int, expected: str, settled: bool = False) -> Fault:
        """Once the columns are `settled`, as they are for prediction, no option on them is a remedy."""
        plain = self.plain
        number = self.words.numbers[self.index[row]] if plain is None else plain[row]
        way = "empty it" if settled else f"pass --missing '{self.name}=VALUE'"
        code = f"Correct it, or {way} if it stands for a missing cell"
        if plain is None and self.words.unsettled[self.index[row]]:
            problem = (
                "the mark in this number may be decimal or group thousands. Pass --decimal . or --decimal ,"
            )
        elif np.isinf(number):
            problem = f"the value is infinite. {code}."
        else:
            labels = "" if settled else "; train with --categorical if the column holds labels"
            problem = f"the cell is not {expected}, as the column's others are. {code}{labels}."
        return self.chunk.fault(row, self.name, problem)
