"""A site compares its columns with the other sites': another unit, another zero, shifted or swapped codes.

It knows the others only by the pooled figures, less its own. Sites may differ in any way, so a difference
counts only if one conversion explains it in full: the mean, the spread and the sites' magnitudes together.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, ratio
from fedelm.features.statistics import ColumnStatistics, Quantity
from fedelm.tables.doubts import Doubt
from fedelm.tables.names import listing

FEWEST_ROWS, FEWEST_OF_A_CODE, MOST_CODES = 10, 5, 11
ALIKE, PECULIAR = 0.8, 1.5
"""Distances between the means here and elsewhere, in standard deviations, beyond what chance gives."""
ANY_FACTOR, SURE_FACTOR = 8.0, 30.0
"""A factor under the first must be that of a known unit. One over the second counts at any kind of site."""
_FACTORS = (1.609, 2.2046, 2.54, 3.281, 3.785, 4.184, 7.5)
"""Miles, pounds, inches, feet, gallons, calories and mmHg."""
_ZEROS = ((1.8, 32.0), (1.0, 273.15), (1.8, -459.67), (1.0, 1900.0), (1.0, 2000.0))
"""Between Celsius, Fahrenheit and Kelvin, and to a year of four digits."""
_ROUND = (10, 12, 17.1, 18.02, 24, 38.67, 52.18, 60, 88.4, 100, 365.25, 1e3, 3600, 1e4, 1e6)
_AGES = (12, 52.18, 365.25)
_AGE = re.compile(r"(?i)(\b|_)(age|alter|edad)(\b|_)")


@dataclass(frozen=True)
class Pooled:
    """Over all sites, for each possible input and then each target. Of a column without mass, nothing."""

    mass: Array
    means: Array
    deviations: Array
    zeros: Array
    """The share of the values that are 0, or -1 if that is not known."""
    magnitudes: Array
    """Two rows: the sum of the logarithms of the sites' root mean squares, and how many sites have one."""
    directions: Array
    """The sites at which it clearly rises with the target, less those at which it clearly falls."""


class Comparison:
    """One site beside all the others. `file` is what its flags name."""

    def __init__(self, own: ColumnStatistics, pooled: Pooled, file: str) -> None:
        self._own, self._file = own, file
        mass = np.maximum(pooled.mass - own.present, 0)
        self._rows, self._other_rows = own.filled, mass * ratio(own.filled, own.present)
        self._empty = (own.present == 0) & (mass > 0)
        self._means = ratio(pooled.mass * pooled.means - own.present * own.means, mass)
        squares = pooled.mass * pooled.deviations**2 - own.squares_about(pooled.means)
        variances = ratio(squares, mass) - (self._means - pooled.means) ** 2
        self._deviations = np.sqrt(np.maximum(variances, 0))
        self._zeros = ratio(
            pooled.zeros * (self._rows + self._other_rows) - own.zeros, self._other_rows
        ).clip(0, 0.999)
        self._zeros = np.where(pooled.zeros < 0, ratio(own.zeros, own.filled).clip(0, 0.999), self._zeros)
        # Without the sites' magnitudes, the others count as one site.
        as_one = np.log(np.maximum(np.hypot(self._means, self._deviations), 1e-300)), mass > 0
        self._magnitudes = np.where(pooled.magnitudes[1] > 0, pooled.magnitudes - own.magnitudes, as_one)
        self._directions = pooled.directions - own.directions
        self._known = np.minimum(self._rows, self._other_rows) >= FEWEST_ROWS
        self._error = np.sqrt(1 / np.maximum(self._rows, 1) + 1 / np.maximum(self._other_rows, 1))
        self._quantities = [column for column in own.quantities() if self._known[column.place]]
        self._conversions = {c: found for c in self._quantities if (found := self._conversion(c))}

        # A level that only some sites have, like a constant, marks the site and says nothing of its rows.
        spread = np.sqrt((own.deviations**2 + self._deviations**2) / 2)
        distances = ratio(np.abs(own.means - self._means), spread)
        distances -= np.sqrt(2 * np.log(len(mass) + 1)) * self._error
        distances[[column.place for column in self._conversions]] = 0
        shared = own.comparable & self._known & (own.deviations > 0) & (self._deviations > 0)
        self._distance = distances[: own.inputs][shared[: own.inputs]].max(initial=0)
        narrow = 2 * own.deviations < self._deviations
        narrow[[column.place for column in self._conversions]] = False
        self._stretch = bool(((distances > ALIKE) | narrow)[own.inputs :].any())
        """Whether the site holds one class, or one stretch of the target. Its columns then differ too."""

    @property
    def alike(self) -> bool:
        """Whether its features are like the others', as they would not be if it held other classes."""
        return bool(self._known.any() and self._distance < ALIKE)

    def notes(self) -> Iterator[str]:
        if empty := [column.name for column in self._own.quantities() if self._empty[column.place]]:
            yield f"Unlike other sites, this one has no value of {listing(empty)}."

    def doubts(self) -> Iterator[Doubt]:
        yield from self._units()
        yield from self._zeros_for_gaps()
        yield from self._swaps()

    def codes(self, first: int) -> dict[str, int]:
        """The columns whose values are a few codes in a row, from 0 or else not, each with their number."""
        found = {}
        for column in self._own.quantities(classes=True):
            codes, rows = np.unique(column.sample, return_counts=True)
            if not 2 <= len(codes) <= MOST_CODES or min(rows[0], rows[-1]) < FEWEST_OF_A_CODE:
                continue
            signs = first and codes.tolist() == [-1, 1]
            in_a_row = (codes == first + np.arange(len(codes))).all() and np.isin(column.tails, codes).all()
            if signs or in_a_row:
                found[column.name] = len(codes)
        return found

    def without_zero(self) -> dict[str, int]:
        """Its codes from 1, where other sites have a 0 that would have turned up here too."""
        expected = {c.name: self._zeros[c.place] * self._rows[c.place] for c in self._quantities}
        found = {} if self._stretch else self.codes(1)
        return {name: count for name, count in found.items() if expected.get(name, 0) >= FEWEST_OF_A_CODE}

    def _conversion(self, column: Quantity) -> tuple[float, float] | None:
        """The factor and the shift that take this site's values to those of most others, if there are any."""
        at, own = column.place, self._own
        mean, deviation, (total, sites) = own.means[at], own.deviations[at], self._magnitudes[:, at]
        logs = np.log(np.abs(column.sample[column.sample != 0]))
        if not deviation or sites < 1 or len(logs) < FEWEST_ROWS:
            return None
        apart, size = total / sites - own.magnitudes[0, at], np.hypot(mean, deviation)
        filling = (1 - self._zeros[at]) / (1 - own.zeros[at] / self._rows[at])
        if abs(apart) < 0.2 or not 2 / 3 < filling < 3 / 2:
            return None
        # The standard error of the logarithm of a deviation.
        noise = np.sqrt(max(np.mean(((column.sample - mean) / deviation) ** 4) - 1, 1)) / 2 * self._error[at]
        for like in range((int(sites) + 1) // 2):  # The other sites that have this site's unit.
            seen = apart * sites / (sites - like)
            slack = (
                0.04
                + 0.03 * abs(seen)
                + 2 * deviation / size * max(self._error[at], noise * deviation / size)
            )
            for factor, shift in _candidates(column.name, seen):
                theirs, spread = factor * mean + shift, factor * deviation
                if shift:  # Temperatures differ by more than a share of their size.
                    distinct = abs(theirs - mean) > 2.2 * max(spread, deviation) and noise < 0.25
                    off = (
                        abs(np.log(np.hypot(theirs, spread) / size) - seen)
                        - spread / np.hypot(theirs, spread) / 2
                    )
                else:
                    needed = 2.2 * logs.std() if abs(seen) > np.log(ANY_FACTOR) else 3 * deviation / size
                    distinct, off = abs(seen) > max(needed, 5 * noise), abs(np.log(factor) - seen)
                if (
                    distinct
                    and off < slack
                    and self._explains(at, theirs, spread, like / sites, 0.1 * abs(seen) + 2 * noise)
                ):
                    return factor, shift
        return None

    def _explains(self, at: int, theirs: float, spread: float, like: float, slack: float) -> bool:
        """Whether the others' rows could be a mixture of this site's and of ones with that mean and spread.

        `like` is the share of the sites with the first, and their share of the rows is within thrice that.
        """
        mean, deviation = self._own.means[at], self._own.deviations[at]
        shares = np.minimum(like * np.geomspace(1 / 3, 3, 200), 0.9)
        means = shares * mean + (1 - shares) * theirs
        within = shares * deviation**2 + (1 - shares) * spread**2
        spreads = np.sqrt(within + shares * (1 - shares) * (theirs - mean) ** 2)
        centred = np.abs(means - self._means[at]) < 0.75 * np.sqrt(within) + slack * np.abs(means) / 2
        return bool((centred & (np.abs(np.log(self._deviations[at] / spreads + 1e-9)) < 0.2 + slack)).any())

    def _units(self) -> Iterator[Doubt]:
        for column, (factor, shift) in self._conversions.items():
            at, name = column.place, column.name
            mean, deviation = self._own.means[at], self._own.deviations[at]
            far = abs((factor - 1) * mean + shift) > SURE_FACTOR * deviation
            sure = far if shift else max(factor, 1 / factor) > SURE_FACTOR
            unusual = self._stretch or self._distance > PECULIAR
            if sure or not (unusual or (column.target and _is_cut(column.sample, factor))):
                formula = f"x*{factor:.6g}" if factor >= 1 else f"x/{1 / factor:.6g}"
                yield self._recoding(
                    name,
                    "seems to have another unit than at other sites",
                    formula + f"{shift:+.6g}" * bool(shift),
                )

    def _zeros_for_gaps(self) -> Iterator[Doubt]:
        for column in self._quantities:
            at, name, theirs = column.place, column.name, self._zeros[column.place]
            if column.target or self._own.zeros[at] < max(
                FEWEST_OF_A_CODE, (0.05 + 4 * theirs) * self._rows[at]
            ):
                continue
            mean = self._means[at] / (1 - theirs)
            variance = (self._deviations[at] ** 2 + self._means[at] ** 2) / (1 - theirs) - mean**2
            rest = column.sample[column.sample != 0]
            if mean > FEWEST_ROWS and 1e-3 < variance / mean**2 < 1 / 9 and (rest > mean / 4).all():
                yield Doubt(
                    name,
                    f"Column {name!r} is often 0, and elsewhere far from it, so 0 seems to stand "
                    f"for a missing cell. Pass --missing {f'{name}=0'!r}.",
                )

    def _swaps(self) -> Iterator[Doubt]:
        """Codes whose relation to the target is the reverse of that at most other sites."""
        own, sites = self._own, self._magnitudes[1, -1]
        agreed = own.directions * self._directions * (2 * np.abs(self._directions) >= sites)
        if not (agreed < 0).any() or self._distance > PECULIAR:
            return
        codes = self.codes(0) | self.codes(1)
        *features, target = own.quantities(classes=True)
        swapped = [column for column in features if agreed[column.place] < 0 and column.name in codes]
        if (agreed < 0).sum() > max(5 * (agreed > 0).sum(), len(swapped) == 1):
            swapped = [target] * (target.name in codes)
        for column in swapped if not self._stretch or swapped == [target] else ():
            problem = "goes with the other columns in reverse to other sites, so its codes seem swapped"
            ends = column.sample.min() + column.sample.max()
            yield self._recoding(column.name, problem, f"x*-1{ends:+g}", own.labels if column.target else ())

    def _recoding(self, name: str, problem: str, formula: str, classes: tuple[str, ...] = ()) -> Doubt:
        changes = [f"{old}={new}" for old, new in zip(classes, classes[::-1], strict=True)] or [
            f"x={formula}"
        ]
        flags = " ".join(f"--recode {f'{self._file}:{name}:{change}'!r}" for change in changes)
        text = f"Column {name!r} {problem}. Make the sites alike with --recode, as the site is shown."
        return Doubt(name, text, f"To make {name!r} here like the others, if they stay as they are: {flags}.")


def _candidates(name: str, seen: float) -> Iterator[tuple[float, float]]:
    """Factors and shifts, for values whose magnitude differs by `seen` in logarithms. Ages come in groups."""
    age = _AGE.search(name)
    for factor in sorted(
        _AGES if age else _FACTORS + _ROUND, key=lambda known: abs(np.log(known) - abs(seen))
    )[:1]:
        yield factor if seen > 0 else 1 / factor, 0.0
    if not age:
        if abs(seen) > np.log(ANY_FACTOR):
            yield float(f"{np.exp(seen):.2g}"), 0.0
        for factor, shift in _ZEROS:
            yield from ((factor, shift), (1 / factor, -shift / factor))


def _is_cut(sample: Array, factor: float) -> bool:
    """Whether the values end abruptly about where the others' would begin, as if dealt out in order."""
    positive = sample[sample > 0]
    if len(positive) < FEWEST_ROWS:
        return True
    edge, near, middle = np.quantile(np.log(positive), [1, 0.9, 0.5] if factor > 1 else [0, 0.1, 0.5])
    reach = factor * (sample.mean() + (-2 if factor > 1 else 3) * sample.std())
    return bool(abs(edge - near) <= abs(near - middle) / 2 and (reach < np.exp(edge)) == (factor > 1))
