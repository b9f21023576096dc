"""A table's order in time, and the blocks into which that falls."""

from collections.abc import Iterable, Sequence
from itertools import takewhile

import numpy as np

from fedelm.arrays import Array
from fedelm.tables.cells.times import compact_times
from fedelm.tables.hints import BIRTH, CALENDAR, CLOCK, TIME, is_named, words_of
from fedelm.tables.units.values import Sample, Values

FEWEST_TIMES, MOST_BLOCKS, BLOCK_ROWS = 8, 160, 10
DRIFTING, LINGERING = 0.8, 0.2
"""The correlation of each row with the next, from which a column drifts, and a regression's error does."""
EPOCH = 5e8
"""Seconds since 1970, or smaller ticks, count beyond this."""


def time_columns(sample: Sample, names: Sequence[str], target: Sequence[str]) -> tuple[str, ...]:
    """A date, its parts, or a count of time. Any counter is one if the readings or the target drift."""
    full = {name: own for name in names if np.isfinite((own := sample.columns[name]).numbers).mean() > 0.9}
    varied = {name: own for name, own in full.items() if own.variety >= FEWEST_TIMES}
    rising = {name: np.mean(np.diff(own.numbers) >= 0) for name, own in varied.items()}
    if dates := [name for name, own in varied.items() if _holds_dates(name, own)]:
        return (max(dates, key=lambda name: rising[name] * (rising[name] > 0.9)),)
    if parts := _date_parts(sample, full):
        return parts
    counters = [name for name in varied if rising[name] == 1 and _regular(sample.steps(full[name].numbers))]
    if named := [name for name in counters if is_named(name, TIME)]:
        return (named[0],)
    for name, own in varied.items():
        named_time = is_named(name, CLOCK) or (rising[name] == 1 and is_named(name, TIME))
        counting = name in counters and np.median(sample.steps(own.numbers)) == 1 and len(full) > 1
        if (counting or (named_time and _steady(own))) and _wanders(sample, name, full, target):
            return (name,)
    others = [own for name, own in sample.columns.items() if name not in counters]
    return (counters[0],) if counters and _drift(sample, others) else ()


def _steady(values: Values) -> bool:
    """Whether the rows came at an even rate, for longer than an hour's minutes or a year's weeks."""
    times = np.sort(values.numbers[np.isfinite(values.numbers)])
    evenly = np.linspace(times[0], times[-1], len(times))
    return bool(values.variety > 60 and np.abs(times - evenly).max() < 0.08 * np.ptp(times))


def _wanders(sample: Sample, name: str, inputs: dict[str, Values], target: Sequence[str]) -> bool:
    """Whether the error of a regression on the other columns lingers from one time to the next."""
    if not target or len(sample) < 200:
        return False
    others = [sample.columns[target[0]], *(own for other, own in inputs.items() if other != name)]
    R = np.array([own.ranks for own in others]).T[np.argsort(inputs[name].numbers, kind="stable")]
    R = np.nan_to_num(R, nan=0.5)
    R -= R.mean(axis=0)
    # A file that is sorted by the target, or by anything but a time, would imitate that.
    steps = np.diff(R, axis=0)
    sorted_by = np.abs(np.sign(steps).sum(axis=0)) > 0.8 * np.count_nonzero(steps, axis=0)
    if sorted_by[0] or np.count_nonzero(steps[:, 0]) < 50 or (sorted_by.any() and not is_named(name, TIME)):
        return False
    left = R[:, 0] - R[:, 1:] @ np.linalg.lstsq(R[:, 1:], R[:, 0])[0]
    return bool(left[1:] @ left[:-1] > max(LINGERING, 4 / len(left) ** 0.5) * (left @ left))


def _holds_dates(name: str, values: Values) -> bool:
    numbers = values.numbers[np.isfinite(values.numbers)]
    counted = (is_named(name, TIME) and numbers.min() > EPOCH) or not np.isnan(compact_times(numbers)).any()
    return bool(values.dated.mean() > 0.9 or counted) and not is_named(name, BIRTH)


def _date_parts(sample: Sample, names: Iterable[str]) -> tuple[str, ...]:
    """Columns for the year, the month and so on. They may lack the year if the file is in their order."""
    by_words = {words_of(name): name for name in names}
    wanted = CALENDAR if "year" in by_words else CALENDAR[1:]
    parts = tuple(by_words[part] for part in takewhile(by_words.__contains__, wanted))
    if len(parts) < 2:
        return ()
    times = instants([sample.columns[name] for name in parts])
    ordered = "year" in by_words or np.mean(sample.steps(times) >= 0) > 0.99
    return parts if ordered and len(np.unique(times)) >= FEWEST_TIMES else ()


def _regular(steps: Array) -> bool:
    """Unlike a quantity by which the file is merely sorted."""
    steps = steps[steps > 0]
    return bool(len(steps) and np.mean(np.isclose(steps, np.median(steps), rtol=0.01)) > 0.8)


def _drift(sample: Sample, columns: Sequence[Values]) -> bool:
    """Whether a third of the measurements wander from row to row. Sorting the file would imitate that."""
    measured = [own.numbers for own in columns if own.is_measured]
    drifting = 0
    for numbers in measured:
        steps = sample.steps(np.searchsorted(np.sort(numbers), numbers) / len(numbers))
        if 1 - 6 * np.mean(steps**2) > DRIFTING and np.mean(steps != 0) > 0.5:
            if not 0.1 < np.mean(steps[steps != 0] > 0) < 0.9:
                return False
            drifting += 1
    return len(sample) >= 200 and drifting >= max(len(measured) / 3, 2)


def instants(columns: Sequence[Values]) -> Array:
    """A number that rises with time. No part of a date but the first reaches 64."""
    return np.asarray(np.polyval([values.numbers for values in columns], 64))


def blocks(times: Array) -> tuple[Array, Array]:
    """Where each block begins, and the share of the rows that lie later than its middle.

    The blocks are as wide as a power of two. So new rows move a cut by whole blocks, and never by a few rows.
    """
    times = np.sort(times[np.isfinite(times)])
    if len(times) < 2 or times[0] == times[-1]:
        return np.zeros(0), np.zeros(0)
    width = 2.0 ** np.floor(np.log2(np.diff(np.unique(times)).min()))
    most = np.clip(len(times) // BLOCK_ROWS, 2 * FEWEST_TIMES, MOST_BLOCKS)
    while np.count_nonzero(np.diff(times // width)) >= most:
        width *= 2
    starts, counts = np.unique(times // width * width, return_counts=True)
    return starts, 1 - (np.cumsum(counts) - counts / 2) / len(times)
