"""What one pass learns about one column, in bounded memory, and the kind of column that follows."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from fedelm.arrays import Array, Mask
from fedelm.tables.cells.column import CENSORED, Cells
from fedelm.tables.cells.conversions import mask, matches
from fedelm.tables.cells.durations import SURELY
from fedelm.tables.cells.numerals import Notation
from fedelm.tables.cells.times import DAY, EARLIEST_COMPACT, compact_times
from fedelm.tables.cells.words import given, in_order
from fedelm.tables.description import Column
from fedelm.tables.dictionary import NUMBER_TYPES, TIME_TYPES, Field
from fedelm.tables.hashing import Tokens
from fedelm.tables.hints import COUNTER, DATE, IDENTIFYING, SUBJECT, is_named
from fedelm.tables.limits import MAX_CLASSES, MAX_LEVEL_LENGTH, MAX_LEVELS
from fedelm.tables.options import Disclosure
from fedelm.tables.table import Fault

Role = Literal["feature", "category", "target"]

FEW = 20
"""Up to this many distinct whole numbers may be classes; more than this many are measurements."""
GRADES = 10
"""More whole numbers than this are a quantity, if they show an order."""
SCATTERED = 3
"""From this many distinct numbers that hardly recur, beside a few words, a column holds measurements."""
SURE = 100
"""With more distinct values than this, a site needs no second opinion on an identifier."""
NEARLY_ALL = 0.9
"""The share of distinct values in an identifier, which a few repeat visits do not spoil."""
SERIAL_DAYS = (3_654, 36_526, 51_136)
"""A spreadsheet's numbers for the first days of 1910, 2000 and 2040."""
EVENING = 0.75 * DAY
SENTENCE = 4
"""The number of words from which a value that occurs once reads as free text."""

_EXPECTED = {"number": "a number", "time": "a date or time", "duration": "a length of time"}
_R_COUNTER = re.compile(r"X(\.?\d+)?|\.\.\.\d+|V1")
"""What R calls a column of row names. The name alone proves nothing."""
_LETTERED = r"^[A-HJ-NP-Z]\d{2,3}(\.\d+)?$"
_ANSWERS = {"0", "1", "yes", "no", "y", "n", "none"}
"""Under a name such as `telephone` or `has_id`, these say whether there is one."""
MEASURE = r"^([<>~(]=?|[a-z]{1,3} |r\$)? ?[+-]?\d+([.,]\d+)* ?([-)*]|°?[a-zµ]{1,4}(/[a-z]{1,3})?)?$"
"""A number with a unit or a qualifier, such as `12 kg` or `<5`."""


def _could_be_list(text: str) -> bool:
    match = re.fullmatch(r"\s*([1-9]\d?),([1-9]\d?)\s*", text)
    return bool(match and int(match[1]) < int(match[2]))


class Tally:
    """Counts a column's numbers, times and words, batch by batch."""

    def __init__(self, name: str, role: Role, in_memory: bool, field: Field, rules: Disclosure) -> None:
        self.name, self.role, self.in_memory, self.field = name, role, in_memory, field
        self.rules, self.counter_name = rules, is_named(name, COUNTER)
        self.date_name, self.id_name = is_named(name, DATE), is_named(name, IDENTIFYING)
        self.suspect = (self.id_name or self.counter_name) and not in_memory and field.type != "number"
        """Whether the name is such that whole numbers under it may be no measurement."""
        self.numbers = self.truths = self.times = self.words = self.measures = 0
        self.lettered = 0
        """The words such as `V57`, which stand among numbers in a classification of diseases."""
        self.changes = 0
        """How often a target's label differs from the one above it."""
        self.rows = self.compact = self.durations = 0
        """`compact` counts numbers such as 20240105, and `durations` texts such as 1:30:00."""
        self.lengthy = self.censored = self.not_available = self.typed_duration = False
        """Whether some cell is a duration and no time of day, is like `<5`, or is `NA`; and Arrow's word."""
        self.small_hours = self.evening = False
        """Whether some cell is written like `1:20`, and whether some time lies after 18:00."""
        self.consecutive, self.first = not in_memory, np.nan
        """Whether the numbers rise in steps of 1, and from where."""
        self.serial = not in_memory
        """Whether all the numbers could be a spreadsheet's count of days."""
        self.lists: set[str] | None = set()
        """Cells such as `1,3`, as long as every cell with a mark could be a list of ticked boxes."""
        self.among_points = False
        self.whole = self.supported = self.unsigned = True
        self.date = self.clock = self.crowded = self.declared = False
        self.bare = False
        """Whether some number other than 0 has no percent sign."""
        self.date_order: str | None = None
        self.spellings: Counter[tuple[str, str]] = Counter()
        """Rows by a label's key and spelling, until there are too many and the column is `crowded`."""
        self.keys: Counter[str] = Counter()
        self.groups: dict[str, set[int]] | None = None
        """Where rows are grouped, enough of the groups that have each key."""
        self.numerals: Counter[float] = Counter()
        """Some values of batches that held only numbers. They are labels if other batches hold words."""
        self.faults: dict[str, Fault] = {}
        """The first cell that would be wrong in a column of each kind."""

    def add(self, cells: Cells) -> Array | None:
        """Returns the numbers among the cells, unless they are all taken as words."""
        self.declared |= cells.declared_category
        self.typed_duration |= cells.typed_duration
        self.rows += len(cells.values)
        kind = self.field.type
        worded = self.field.levels or kind == "string" or (kind == "any" and cells.declared_category)
        if self.role == "feature" and not cells.supported:
            self.supported = False
            return None
        if self.role == "category" or (self.role == "feature" and worded):
            self.words += int(cells.present.sum())
            self._add_labels(cells)
            return None
        if (numbers := cells.plain) is None:
            numbers = self._add_mixture(cells)
        else:
            self.bare = self.bare or bool((np.abs(numbers) > 0).any())
            if not (cells.numeric and self.in_memory) or kind in TIME_TYPES:
                self._note("time", cells, ~np.isnan(numbers) & ~self._add_compact(numbers))
        self._add_numbers(cells, numbers)
        self._add_lists(cells, numbers)
        if self.role == "target" and not self.whole and not self.crowded:
            # Too many values for classes. Counting them as labels would take longer than training.
            self.crowded = np.unique(numbers).size > MAX_CLASSES + 1
        if self.role == "target" or self.words or self._may_be_serial_numbers:
            self._add_labels(cells)
        elif not cells.numeric and len(self.numerals) <= SURE:
            values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
            self.numerals.update(dict(zip(values[: SURE + 1].tolist(), counts.tolist(), strict=False)))
        return numbers

    def _add_compact(self, numbers: Array) -> Mask:
        if not (large := numbers > EARLIEST_COMPACT).any():
            return large
        seconds = compact_times(numbers)
        if (dates := ~np.isnan(seconds)).any():
            self.compact += int(dates.sum())
            self.date, self.clock = True, self.clock or bool((seconds[dates] % DAY).any())
        return dates

    def _add_lists(self, cells: Cells, numbers: Array) -> None:
        if self.lists is None or not (fractions := numbers > np.floor(numbers)).any():
            return
        table = cells.chunk.table
        settled = cells.numeric or cells.field.decimal or table.options.decimal == ","
        if settled or not _could_be_list(cells.values[int(fractions.argmax())].as_py()):
            self.lists = None
            return
        self.lists.update(cells.values.filter(fractions).unique().to_pylist())
        if not all(map(_could_be_list, self.lists)):
            self.lists = None
        self.among_points |= Notation.POINT in (table.notation, *table.notations.values())
        problem = (
            "this cell may be a list of choices, or a number with a decimal comma. Pass --categorical "
            f"{self.name!r} for lists, or --decimal , for numbers."
        )
        self.faults.setdefault("list", cells.chunk.fault(int(fractions.argmax()), self.name, problem))

    @property
    def _holds_lists(self) -> bool:
        """With no decimal point in the file, it takes several lists whose choices also stand alone."""
        if not self.lists:
            return False
        ends = {float(text.partition(",")[2]) for text in self.lists}
        return self.among_points or (len(self.lists) > 2 and len(ends) > 1 and ends <= self.numerals.keys())

    def _add_numbers(self, cells: Cells, numbers: Array) -> None:
        if self.serial:
            first = SERIAL_DAYS[0] if self.date_name else SERIAL_DAYS[1]
            self.serial = not ((numbers < first) | (numbers > SERIAL_DAYS[2])).any()
        if self.consecutive:
            self.first = self.first if self.numbers else float(numbers[0])
            self.consecutive = bool((numbers - np.arange(len(numbers)) == self.first + self.numbers).all())
        self.numbers += len(numbers) - int(np.count_nonzero(np.isnan(numbers)))
        self._note("number", cells, np.isinf(numbers))
        if self.whole and (self.suspect or self.role == "target"):
            self.whole = not (numbers > np.floor(numbers)).any()
            self.unsigned &= not (numbers < 0).any()

    def _add_mixture(self, cells: Cells) -> Array:
        """Count the cells that are not plain numbers, and return the numbers among them."""
        times = cells.times()
        timed = ~np.isnan(times.seconds)
        self.times += int(timed.sum())
        if timed.any():
            self.date |= bool(times.dated[timed].any())
            self.clock |= bool((times.seconds[timed] % DAY).any() or not times.dated[timed].all())
            self.evening |= bool((times.seconds[timed] > EVENING).any())
            self.date_order = self.date_order or cells.date_order
            if fault := cells.unordered():
                self.faults.setdefault("time", fault)
        if cells.temporal:
            self._note("number", cells, timed)
            return np.full(len(timed), np.nan)
        words, index, present = cells.words, cells.index, cells.present
        numbers = np.where(present, words.numbers[index], np.nan)
        unread = present & np.isnan(numbers)
        unsettled = present & words.unsettled[index]
        self._note("number", cells, unread)
        dates = self._add_compact(numbers) | (timed & (times.dated | (not self.date)))
        self._note("time", cells, present & ~dates)
        self._add_durations(cells)
        self.censored = self.censored or bool((matches(words.lower, CENSORED) & ~cells.absent).any())
        if self.role == "target":
            self.not_available |= bool((cells.absent & mask(pc.equal(words.texts, "NA"))).any())
        self.numbers += int(unsettled.sum())
        self.truths += int((present & words.truths[index]).sum())
        self.words += int((unread & ~timed & ~unsettled).sum())
        self.measures += int((unread & ~unsettled & matches(words.lower, MEASURE)[index]).sum())
        self.lettered += int((unread & matches(words.texts, _LETTERED)[index]).sum())
        self._add_percents(cells, np.abs(numbers) > 0)
        return numbers

    def _add_durations(self, cells: Cells) -> None:
        if self.date or ("duration" in self.faults and not self.durations):
            return
        lengths = ~np.isnan(cells.durations) & ~cells.absent
        self.durations += int(lengths[cells.index].sum())
        if lengths.any():
            texts = cells.words.lower.filter(lengths)
            self.lengthy |= bool(matches(texts, SURELY).any())
            self.small_hours |= bool(matches(texts, r"^[0-5]:").any())
        self._note("duration", cells, cells.present & ~lengths[cells.index])

    def _add_percents(self, cells: Cells, nonzero: Mask) -> None:
        signed = nonzero & matches(cells.words.lower, "%$")[cells.index]
        self.bare |= bool((nonzero & ~signed).any())
        problem = "this number has a percent sign, which divides it by 100, and others in the column have"
        if fault := cells.first(signed, f"{problem} none. Write them all the same way."):
            self.faults.setdefault("percent", fault)

    def _add_labels(self, cells: Cells) -> None:
        if not self.crowded:
            self._count(cells.labels())
            self.changes += int(np.count_nonzero(np.diff(cells.index)))

    def add_groups(self, cells: Cells, groups: Tokens) -> None:
        """Given each row's group."""
        if self.keys and not self.crowded:
            self.groups, keys = self.groups or {}, cells.words.keys.to_pylist()
            for place, group in set(zip(cells.index.tolist(), groups.tolist(), strict=True)):
                if len(known := self.groups.setdefault(keys[place], set())) < self.rules.min_level_count:
                    known.add(group)

    def _count(self, labels: Iterable[tuple[str, str, int]]) -> None:
        for key, spelling, count in labels:
            self.spellings[key, spelling] += count
            self.keys[key] += count
            if len(spelling) > MAX_LEVEL_LENGTH or len(self.keys) > MAX_LEVELS:
                self.crowded = True
                return

    def _note(self, kind: str, cells: Cells, wrong: Mask) -> None:
        if kind not in self.faults and wrong.any():
            self.faults[kind] = cells.fault(int(wrong.argmax()), _EXPECTED[kind])

    @property
    def mostly_numbers(self) -> bool:
        """Most cells are numbers, or measurements stand beside a few words such as `not done`."""
        others = self.words + self.times
        if not others or self.numbers - self.truths > others:
            return self.numbers > 0
        numerals = sum(key.lstrip("-")[:1].isdigit() for key in self.keys)
        if self.times or not self.numbers or len(self.keys) - numerals > 3:
            return False
        distinct = int(np.isfinite(given(tuple(self.keys)).numbers).sum())
        return min(self.numbers, numerals) > FEW or (distinct >= SCATTERED and 2 * distinct > self.numbers)

    @property
    def exceeds(self) -> bool:
        """Whether it has more labels than the site's rules let it name."""
        return self.rules.max_levels is not None and len(self.keys) > self.rules.max_levels

    @property
    def graded(self) -> bool:
        """Whether whole numbers are many, and as frequent as their neighbours but not all alike."""
        if len(self.keys) <= GRADES:
            return False
        counts = np.array([self.keys[key] for key in sorted(self.keys, key=float)], float)
        excess = counts - counts.mean()
        return bool(excess @ excess > 3 * counts.sum() and excess[1:] @ excess[:-1] > excess @ excess / 2)

    def levels(self, every: bool = False) -> tuple[str, ...]:
        """The labels that may be named, or `every` one, each in its commonest spelling."""
        if self.crowded or (self.exceeds and not every):
            return ()
        ranked = sorted(self.spellings, key=lambda label: (self.spellings[label], label))
        people = self.keys if self.groups is None else {key: len(own) for key, own in self.groups.items()}
        least = 1 if every else self.rules.min_level_count
        return in_order({key: text for key, text in ranked if people.get(key, 0) >= least}.items())

    def feature(self) -> Column:
        """Describe the column as a feature, or raise an error about a cell that does not fit it."""
        name, field, filled = self.name, self.field, self.numbers + self.times + self.words
        inferred = field.type == "any"
        if not self.supported:
            return Column(name, "unsupported")
        if field.unique and self.role != "category":
            return Column(name, "identifier")
        if field.levels:
            return Column(name, "category")
        typed = self.declared and self.in_memory and not self.crowded and inferred
        if self.keys and (self.role == "category" or typed):
            return Column(name, "category", self.levels())
        if not filled:
            return Column(name, "empty")
        if inferred and self.lengthy and not self.date and 2 * self.durations > filled:
            self.check("duration")
            return Column(name, "number", duration=True)
        if field.type == "duration":
            return Column(name, "number", duration=True)
        coded = (self.words and field.type not in TIME_TYPES) or self._may_be_serial_numbers
        if self.id_name and coded and not self.keys.keys() <= _ANSWERS:
            return Column(name, "identifier")
        dates = self.times + self.compact * (not coded)
        if field.type in TIME_TYPES or (inferred and self.compact and dates > NEARLY_ALL * filled):
            return self._time()
        if self.words and self.numerals:
            keys = given(tuple(map(repr, self.numerals))).keys.to_pylist()
            self._count(zip(keys, keys, self.numerals.values(), strict=True))
            self.numerals.clear()
        if self.of_codes and inferred and not self.crowded and not self.looks_unique:
            return Column(name, "category", self.levels(), coded=True)
        if self.lone_code:  # Unless other sites have more such, parsing stops at it.
            return Column(name, "number")
        if self.mostly_numbers or field.type in NUMBER_TYPES:
            self.check("number")
            numbered = self.looks_unique or (is_named(name, SUBJECT) and self._varied(FEW))
            named = bool(coded) and self.counter_name and numbered
            counter = named or (self.consecutive and inferred and bool(_R_COUNTER.fullmatch(name)))
            return Column(name, "number", counter=counter, duration=self.typed_duration)
        if self.times > self.words + self.numbers:
            return self._time()
        if self.measures + self.numbers > NEARLY_ALL * (self.words + self.numbers) and self._varied(FEW):
            self.check("number")
        if self.censored and np.isfinite(given(tuple(self.keys)).numbers).sum() >= SCATTERED:
            self.check("number")
        tentative = not self._varied(SURE)
        prose = sum(count == 1 and key.count(" ") + 1 >= SENTENCE for key, count in self.keys.items())
        if self.keys and 2 * prose >= len(self.keys):
            return Column(name, "text", tentative=tentative)
        scattered = self.counter_name or 2 * len(self.keys) > self.keys.total()
        if self.looks_unique or (scattered and self._varied(FEW)):
            return Column(name, "identifier", tentative=tentative)
        return Column(name, "category", self.levels())

    def _time(self) -> Column:
        self.check("time")
        return Column(self.name, "time", date=self.date, clock=self.clock, date_order=self.date_order)

    def check(self, kind: str) -> None:
        if kind in self.faults:
            raise self.faults[kind].error()
        if kind == "number" and self.bare:
            self.check("percent")
        if kind == "number" and self.field.type == "any" and self._holds_lists:
            self.check("list")

    @property
    def of_codes(self) -> bool:
        return 1 < self.lettered == self.words and self.numbers > 0

    @property
    def lone_code(self) -> bool:
        return 1 == self.lettered == self.words < self.numbers and self.field.type == "any" and not self.times

    @property
    def _may_be_serial_numbers(self) -> bool:
        return self.suspect and self.whole and not self.times

    def _varied(self, count: int) -> bool:
        return self.crowded or len(self.keys) > count

    @property
    def looks_unique(self) -> bool:
        return self.crowded or len(self.keys) >= NEARLY_ALL * self.keys.total()
