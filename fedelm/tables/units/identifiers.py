"""An identifier that recurs, in words or in numbers, as a patient's does over several visits.

A category recurs too, but later rows share its levels. What tells them apart is a subject's name, a column
that numbers each value's rows, as `cycle` does for each engine, or rows alike in most readings.
"""

from collections.abc import Sequence

import numpy as np

from fedelm.tables import hashing
from fedelm.tables.hints import IDENTIFIER, PERSON, STEP, THING, is_named
from fedelm.tables.units.values import Sample, repeats

FEWEST_SUBJECTS, FEWEST_CODES = 7.5, 20
"""Fewer values are a category. Under a name that only says `id`, it takes more."""
REPEATS = 0.02
"""A smaller share of repeated rows cannot flatter a score by much."""
ALIKE = 0.6
"""Rows are alike in a column if they differ by less than this share of the squares by which others do."""


def identifier(sample: Sample, names: Sequence[str], target: Sequence[str]) -> tuple[str | None, bool]:
    """The likeliest among these columns, and whether its name says so."""
    ranked = [(rank, name) for name in names if any(rank := _evidence(sample, name, target))]
    (personal, named, *_), name = max(ranked, default=((False, False), None))
    return name, bool(personal or named)


def _evidence(sample: Sample, name: str, target: Sequence[str]) -> tuple[float, ...]:
    values = sample.columns[name]
    filled, distinct, numbers = int(values.present.sum()), len(values.counts), values.numbers[values.present]
    if (
        2 * filled < len(sample)
        or filled - distinct < max(REPEATS * sample.share * filled, 2)
        or values.variety < FEWEST_SUBJECTS
        or values.dated.any()
        or np.any(numbers > np.floor(numbers))
        or is_named(name, STEP)
    ):
        return ()
    in_runs = np.count_nonzero(sample.steps(sample.keys(name))) < 1.1 * distinct < 0.8 * filled
    serial = values.coded.sum() >= 0.95 * filled or np.ptp(numbers) < 2 * distinct / sample.share
    personal = is_named(name, PERSON)
    named = is_named(name, IDENTIFIER) and values.variety > FEWEST_CODES
    named |= is_named(name, THING) and bool(in_runs or serial)
    if personal or named or _numbered(sample, name, bool(in_runs)) or _alike(sample, name, target):
        return personal, named, filled >= 2 * distinct, distinct
    return ()


def _alike(sample: Sample, name: str, target: Sequence[str]) -> bool:
    """Whether a value's rows are alike in the target and most readings, and unlike the next value's."""
    values = sample.columns[name]
    readings = [own for at, own in sample.columns.items() if at not in (name, *target) and own.is_measured]
    # A category's levels differ far more in size than subjects do.
    even = values.variety > max(FEWEST_CODES, len(values.counts) / 2) and np.median(values.counts) > 1
    if not (even and target and len(readings) > 1):
        return False
    order = np.lexsort([sample.keys(*sample.columns), values.ranks])
    ranks = np.array([own.ranks for own in (sample.columns[target[0]], *readings)])[:, order]
    squares, same = np.nan_to_num(np.diff(ranks)) ** 2, np.diff(values.ranks[order]) == 0
    within, across = squares[:, same].mean(axis=1), squares[:, ~same].mean(axis=1)
    alike = (within < ALIKE * across) & (across > np.nanvar(ranks, axis=1))
    return bool(alike[0] and alike[1:].mean() >= 0.5)


def _numbered(sample: Sample, name: str, in_runs: bool) -> bool:
    """Whether another column never repeats within a value of this one, though by chance it often would."""
    own = sample.columns[name].tokens
    for other, values in sample.columns.items():
        stepping = values.dated.any() or is_named(other, STEP)
        counting = in_runs and np.mean(sample.steps(values.numbers) > 0) > 0.5
        if other != name and (stepping or counting):
            by_chance = repeats(hashing.draw([np.random.default_rng(0).permutation(own), values.tokens]))
            if by_chance > 20 * max(repeats(sample.keys(name, other)), 1):
                return True
    return False
