"""An identifier that recurs, in words or in numbers, as a patient's does over several visits.

A category recurs too, but later rows share its levels. What tells them apart is a subject's name, or a column
that numbers each value's rows, as `cycle` does for each engine.
"""

from collections.abc import Iterable

import numpy as np

from fedelm.tables import hashing
from fedelm.tables.units.names import IDENTIFIER, PERSON, STEP, THING, is_named
from fedelm.tables.units.values import Sample, repeats

FEWEST_SUBJECTS, FEWEST_CODES = 7.5, 20
"""Fewer values are a category. Under a name that only says `id`, it takes more."""
REPEATS = 0.02
"""A smaller share of repeated rows cannot flatter a score by much."""


def identifier(sample: Sample, names: Iterable[str]) -> tuple[str | None, bool]:
    """The likeliest among these columns, and whether its name says so."""
    ranked = [(rank, name) for name in names if any(rank := _evidence(sample, name))]
    (personal, named, *_), name = max(ranked, default=((False, False), None))
    return name, bool(personal or named)


def _evidence(sample: Sample, name: str) -> tuple[float, ...]:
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
    if personal or named or _numbered(sample, name, bool(in_runs)):
        return personal, named, filled >= 2 * distinct, distinct
    return ()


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
