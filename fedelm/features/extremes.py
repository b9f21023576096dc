"""Values that are no measurements: a code such as -9999 for a missing cell, or a slip by many digits."""

import re

import numpy as np

from fedelm.arrays import Array
from fedelm.tables.doubts import Doubt

STANDS_OUT = 4.0
"""A value such as 999 is taken for a code if it lies this many ordinary deviations from all the others."""
WILD_TARGET, WILD_FEATURE = 30.0, 300.0
"""Any value is doubted this many times as large as all but a few. A long tail has no such gap."""
TAIL = 8
"""The values that are kept from each end of a column."""

_CODE = re.compile(r"-?(9+|99+\.9+|99+[78]|888+|777+)|8")


def extreme_value(
    name: str, sample: Array, tails: Array, *, target: bool, training: bool = True
) -> Doubt | None:
    """From some evenly spaced values of a column, and its lowest and highest."""

    def emptying(value: str) -> str:
        """Only `training` takes --missing."""
        return f"--missing {f'{name}={value}'!r}" if training else f"--recode {f'{name}:{value}='!r}"

    if len(distinct := np.unique(np.append(sample, tails))) < 3:
        return None
    if codes := _codes(distinct, sample) or _codes(distinct[::-1], sample):
        flags = " ".join(emptying(repr(code).removesuffix(".0")) for code in codes)
        return Doubt(
            name,
            f"Column {name!r} has a value apart from all others, like a code for a missing cell. "
            f"Pass {emptying('VALUE')}.",
            f"To empty the code in {name!r}: {flags}.",
        )
    sizes = np.unique(np.abs(distinct[distinct != 0]))[::-1]
    furthest = sizes[: 1 + min(TAIL, len(sizes) // 5)]
    if (furthest[:-1] > (WILD_TARGET if target else WILD_FEATURE) * furthest[1:]).any():
        robust = ", or train with --loss l21" * (target and training)
        return Doubt(
            name,
            f"Column {name!r} has a few values so far out that they hide the differences between the others. "
            f"Correct them, or pass {emptying('VALUE')}{robust}.",
            f"The most extreme value of {name!r} is {float(distinct[np.abs(distinct).argmax()])!r}.",
        )
    return None


def _codes(ordered: Array, sample: Array) -> list[float]:
    """Those with which the distinct values begin."""
    values = ordered.tolist()
    count = next((at for at, value in enumerate(values[:4]) if not _CODE.fullmatch(f"{value:.12g}")), 4)
    # The only negative value of a quantity may be any code, as -200 is in a sensor's log.
    negative = values[0] < 0 <= values[1] and values[0] % 1 == 0
    count = 1 if negative else count
    if not count or len(rest := ordered[count:]) < 2:
        return []
    code, rows = values[count - 1], np.isin(sample, values[:count]).sum()
    gap, usual = abs(code - rest[0]), 1.4826 * np.median(np.abs(rest - np.median(rest)))
    if negative and rows > 2 and (code <= -9 or (gap > max(usual, 2) and 2 * rows < len(sample))):
        found = True
    elif abs(code) < 10:  # As 9 is beside the answers 1 to 5.
        answers = rest[-1] in (0, 1) and (np.diff(rest) == -1).all() and np.sum(sample == rest[0]) >= 5
        found = values[0] == 9 and answers and gap >= 4 and 2 < rows < len(sample) / 3
    elif 2 * np.sum(sample == 0) > len(sample) and len(rest) > 2:
        found = abs(code) > 100 * abs(rest[0])  # An amount that most rows lack has a long tail, and a cap.
    else:
        found = (
            gap > STANDS_OUT * usual
            and (rows > 1 or abs(code) > 900)
            and bool(_CODE.fullmatch(f"{code:.12g}"))
        )
    return values[:count] if found else []
