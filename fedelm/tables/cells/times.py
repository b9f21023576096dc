"""Dates and times of day: reading them, and the calendar features that they yield."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Array, Mask
from fedelm.tables.cells.conversions import floats, mask, matches

DAY = 86_400.0
YEAR = 365.2425 * DAY
TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
ORDERS = ("dmy", "mdy", "hms")
"""The readings of three numbers. With `hms`, 10.03.04 is a time of day."""

CYCLES = {"season": YEAR, "weekday": 7 * DAY, "hour": DAY}
DATE_PARTS = ("year", "season sine", "season cosine", "weekday sine", "weekday cosine")
CLOCK_PARTS = ("hour sine", "hour cosine")

_MONTHS = pa.array(["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"])
MONTH = "(?:" + "|".join(_MONTHS.to_pylist()) + ")[a-z]*"
_CANDIDATE = rf"^(\d{{1,4}}(st|nd|rd|th)?[-/.: ]|{MONTH}\.? )"
_MOMENT = (
    rf"^(?:(?P<a>\d{{1,4}}|{MONTH})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    rf"(?P<b>\d{{1,2}}|{MONTH})(?:st|nd|rd|th)?(?:(?:[-/.,] ?| )(?P<c>\d{{1,4}}))?(?:$|t|,? ))?"
    r"(?:(?P<hour>\d\d?)(?::|(?P<dot>\.))(?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?$"
)
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_ZONE = r"((utc|gmt) ?([+-][\d:]+)?( \(.*\))?|[a-z]{1,3}[sd]?t|msk|[a-z]+/[a-z_/]+)"
_OTHER_FORM = rf"{_WEEKDAY}|^\d\d?{MONTH}\d\d|^\d{{8}}[t _]\d|^{MONTH}[-/]\d{{4}}$|^\d\d?h\d\d$"
_REWRITES = (
    (_WEEKDAY, ""),
    (rf"^({MONTH} \d\d?) (\d\d?:\d\d:\d\d)(?: \S+)? (\d{{4}})$", r"\1 \3 \2"),
    (rf"^(\d\d?)({MONTH})(\d{{4}}|\d\d)(?:[: ]|$)", r"\1-\2-\3 "),
    (r"^(\d{4})(\d\d)(\d\d)[t _](\d\d):?(\d\d):?(\d\d)?", r"\1-\2-\3 \4:\5:\6"),
    (rf"^({MONTH})[-/ ](\d{{4}})$", r"1 \1 \2"),
    (r"(^| )(\d\d?)h(\d\d)$", r"\1\2:\3"),
    (r"(\d[:.]\d\d[:.]\d\d)[,:]\d{1,9}", r"\1"),
    (rf"(\d[:.]\d\d(?:\.\d+)?(?: ?[ap]m)?)(?: ?[+-]\d\d:?\d\d)?(?: {_ZONE}|\[.*\])$", r"\1"),
    (r"[: ]$", ""),
)
"""From the forms of SAS, C, Java and others to those of `_MOMENT`."""
EARLIEST_COMPACT, LATEST_COMPACT = 1900_00_00, 2100_00_00
LAST_YEAR = 2068
"""The latest year that two digits stand for, as in POSIX."""


@dataclass(frozen=True)
class Times:
    seconds: Array
    """On the local clock, since 1970 or, with no date, since midnight. NaN where there is no time."""
    dated: Mask
    latest_guess: float = 0
    """The latest of the years that were written with two digits."""
    reversed: bool = False
    """Whether those years run like the days of a month, and vary more than the supposed days."""

    def take(self, codes: np.ndarray) -> "Times":
        return Times(self.seconds[codes], self.dated[codes], self.latest_guess, self.reversed)


def calendar(seconds: Array, part: str) -> Array:
    """One calendar feature. A cycle is a sine and a cosine, so that December lies next to January."""
    if part == "year":
        return 1970 + seconds / YEAR
    cycle, wave = part.split()
    if cycle != "hour":
        seconds = np.floor(seconds / DAY) * DAY
    angle = 2 * np.pi * (seconds % CYCLES[cycle]) / CYCLES[cycle]
    # Rounded, or a column whose sines are all zero in theory would be noise, and be scaled up.
    return np.asarray(np.round(np.sin(angle) if wave == "sine" else np.cos(angle), 12))


def typed_times(values: pa.Array) -> Times:
    """Arrow's own dates, times and timestamps, to the second."""
    dated = not pa.types.is_time(values.type)
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    elif dated and values.type.tz:
        values = pc.local_timestamp(values)
    ticks = values.view(pa.int32() if values.type.bit_width == 32 else pa.int64()).fill_null(0).to_numpy()
    seconds = ticks // TICKS_PER_SECOND[values.type.unit]
    valid = mask(values.is_valid())
    return Times(np.where(valid, seconds, np.nan), valid & dated)


def compact_times(numbers: Array) -> Array:
    """The seconds of numbers such as 20240105, 202401051015 and 20240105101500, and NaN for all others."""
    seconds = np.full(len(numbers), np.nan)
    for digits in (0, 4, 6):
        fits = (numbers > EARLIEST_COMPACT * 10**digits) & (numbers < LATEST_COMPACT * 10**digits)
        fits &= numbers == np.floor(numbers)
        day, clock = np.divmod(numbers[fits] * 10 ** (6 - digits), 1e6)
        seconds[fits] = _midnight(day // 1e4, day // 100 % 100, day % 100) + _clock(
            clock // 1e4, clock // 100 % 100, clock % 100
        )
    return seconds


def readings(texts: pa.Array, last_year: int = LAST_YEAR) -> dict[str, Times] | None:
    """Trimmed lower-case texts under each of `ORDERS`, or None if none begins as a time does."""
    if not (candidates := matches(texts, f"{_CANDIDATE}|{_OTHER_FORM}")).any():
        return None
    if (others := candidates & ~matches(texts, _MOMENT)).any():
        rewritten = texts.filter(others)
        for pattern, replacement in _REWRITES:
            rewritten = pc.replace_substring_regex(rewritten, pattern, replacement)
        texts = pc.replace_with_mask(texts, pa.array(others), rewritten)
    found = pc.extract_regex(texts, _MOMENT)
    fields = {
        field.name: values.fill_null("") for field, values in zip(found.type, found.flatten(), strict=True)
    }
    size = {name: pc.binary_length(values).to_numpy() for name, values in fields.items()}
    named = {name: mask(pc.ascii_is_alpha(fields[name])) for name in "ab"}
    a, b, c, hour, minute, second = (_value(fields[name]) for name in (*"abc", "hour", "minute", "second"))
    dated, timed = size["a"] > 0, size["hour"] > 0

    half = size["half"] > 0
    hour = np.where(half & (hour <= 12), hour % 12 + 12 * mask(pc.equal(fields["half"], "pm")), hour)
    clock = np.where(timed, _clock(hour, minute, np.floor(np.nan_to_num(second))), np.where(dated, 0, np.nan))
    clock[~dated & (size["dot"] > 0) & (size["second"] == 0)] = np.nan

    year = np.select([size["c"] == 4, size["c"] == 2], [c, last_year - (last_year - c) % 100], np.nan)
    dotted = mask(pc.equal(fields["mark"], "."))
    spaced = mask(pc.equal(fields["mark"], " ")) & ~named["a"] & ~named["b"]
    year_first = (size["a"] == 4) & ~named["a"]
    iso = _midnight(a, b, np.where((size["c"] == 0) & ~dotted & (size["b"] > 1), 1, c))

    def read(month_first: Mask) -> Array:
        day = _midnight(year, np.where(month_first, a, b), np.where(month_first, b, a))
        day = np.where(spaced, np.nan, np.where(year_first, iso, day))
        return np.asarray(np.where(dated, day, 0) + clock)

    day_first = read(named["a"])
    hours = dotted & ~timed & ~named["b"] & (size["a"] <= 2) & (size["b"] == 2) & (size["c"] == 2)
    short = (size["c"] == 2) & ~year_first
    latest, days = float(year[short].max(initial=0)), c[short & ~named["a"] & ~named["b"]]
    backwards = bool(28 <= days.max(initial=0) <= 31 and days.min() and np.ptp(a[short]) < np.ptp(days))
    return {
        "dmy": Times(day_first, dated, latest, backwards),
        "mdy": Times(read(named["a"] | ~(named["b"] | dotted)), dated, latest),
        "hms": Times(np.where(hours, _clock(a, b, c), day_first), dated & ~hours),
    }


def differ(options: Iterable[Times]) -> Mask:
    """Which cells are read in more than one way."""
    first, *others = (np.nan_to_num(times.seconds, nan=np.inf) for times in options)
    return np.asarray(np.any([other != first for other in others], axis=0))


def settle_order(batches: Iterable[dict[str, Times] | None]) -> str | None:
    """The order under which most of a column is valid, reading no further than it takes to tell."""
    orders, doubt = list(ORDERS), set()
    for options in filter(None, batches):
        valid = {order: np.isfinite(options[order].seconds).sum() for order in orders}
        orders = [order for order in orders if valid[order] == max(valid.values())]
        doubt |= {order for order in ORDERS if differ([options["dmy"], options[order]]).any()}
        if len(orders) == 1 or ("mdy" in doubt and "mdy" not in orders and "hms" not in doubt):
            return orders[0]
    return None if doubt.intersection(orders[1:]) else orders[0]


def _value(field: pa.Array) -> Array:
    """Digits or a month's name as a number; NaN if empty."""
    month = floats(pc.index_in(pc.binary_slice(field.cast(pa.binary()), 0, 3), _MONTHS.cast(pa.binary()))) + 1
    digits = pc.and_(pc.not_equal(field, ""), pc.invert(pc.ascii_is_alpha(field)))
    return np.fmax(month, floats(pc.if_else(digits, field, None)))


def _clock(hour: Array, minute: Array, second: Array) -> Array:
    seconds = 3600 * hour + 60 * minute + second
    return np.where((seconds <= DAY) & (minute < 60) & (second <= 60), seconds, np.nan)


def _midnight(year: Array, month: Array, day: Array) -> Array:
    valid = (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, 12 * (year - 1970) + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    start, end = (edge.astype("datetime64[D]").astype(np.int64) for edge in (months, months + 1))
    return np.where(valid & (day <= end - start), (start + day - 1) * DAY, np.nan)
