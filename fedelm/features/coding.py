"""A site compares its columns with the other sites': another unit, another zero, shifted or swapped codes.

It knows the others only by the pooled figures, less its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, ratio
from fedelm.features.conversions import Contrast
from fedelm.features.statistics import ColumnStatistics, Quantity
from fedelm.tables.doubts import Doubt, recoding
from fedelm.tables.names import listing

FEWEST_ROWS, FEWEST_OF_A_CODE, MOST_CODES = 10, 5, 11
ALIKE, PECULIAR = 0.8, 1.5
"""Distances between the means here and elsewhere, in standard deviations, beyond what chance gives."""
SURE_FACTOR = 30.0
"""Beyond this a conversion counts even at a site that holds one class, or is otherwise peculiar."""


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
    directions: Array | None = None
    """The sites at which it clearly rises with the target, less those at which it clearly falls."""


@dataclass(frozen=True)
class Question:
    """What one site suspects of a column, and only the others can confirm.

    With `codes`: that it has so many from 0, as the asker's become once converted. With `sites`: that it is
    like the rest, once so many are converted. With neither: that the site's features are like the others'.
    """

    column: str
    codes: int = 0
    factor: float = 1.0
    shift: float = 0.0
    sites: int = 0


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
        # If it is not known, it is this site's share, or what another mean suggests for codes.
        self._lower = np.where(pooled.zeros < 0, np.abs(own.means - self._means) / MOST_CODES, self._zeros)
        self._zeros = np.where(pooled.zeros < 0, ratio(own.zeros, own.filled).clip(0, 0.999), self._zeros)
        # Without the sites' magnitudes, the others count as one site.
        as_one = np.log(np.maximum(np.hypot(self._means, self._deviations), 1e-300)), mass > 0
        self._magnitudes = np.where(pooled.magnitudes[1] > 0, pooled.magnitudes - own.magnitudes, as_one)
        self._directions = 0 * mass if pooled.directions is None else pooled.directions - own.directions
        self._known = np.minimum(self._rows, self._other_rows) >= FEWEST_ROWS
        self._error = np.sqrt(1 / np.maximum(self._rows, 1) + 1 / np.maximum(self._other_rows, 1))
        self._luck = np.sqrt(2 * np.log(len(mass) + 1))
        self._quantities = [column for column in own.quantities() if self._known[column.place]]
        self._contrasts = {
            c.name: self._contrast(c) for c in self._quantities if self._magnitudes[1, c.place]
        }
        self._conversions = {c: found for c in self._quantities if (found := self._conversion(c))}

        # A level that only some sites have, like a constant, marks the site and says nothing of its rows.
        spread = np.sqrt((own.deviations**2 + self._deviations**2) / 2)
        distances = ratio(np.abs(own.means - self._means), spread)
        distances -= self._luck * self._error
        explained = [
            c.place for c, found in self._conversions.items() if not c.target or self._sure(c, *found[:2])
        ]
        distances[explained] = 0
        shared = own.comparable & self._known & (own.deviations > 0) & (self._deviations > 0)
        self._distance = distances[: own.inputs][shared[: own.inputs]].max(initial=0)
        narrow = (2 * own.deviations < self._deviations) | (own.deviations > 3 * self._deviations)
        narrow[explained] = False
        self._stretch = bool(((distances > ALIKE) | narrow)[own.inputs :].any())
        """Whether the site holds one class, or one stretch of the target. Its columns then differ too."""

    def confirms(self, question: Question) -> bool:
        if question.codes:
            return np.array_equal(self._codes().get(question.column, ()), range(question.codes))
        if not question.sites:
            return bool(self._known.any() and self._distance < ALIKE)
        contrast = self._contrasts.get(question.column)
        return not (contrast and any(contrast.here)) or contrast.allows(
            question.factor, question.shift, question.sites
        )

    def questions(self) -> Iterator[Question]:
        # Where all amounts are larger or smaller, as in a larger town, one may be so by a round factor.
        rest = [
            each.apart
            for name, each in self._contrasts.items()
            if name not in {c.name for c in self._conversions}
        ]
        larger = len(rest) > 2 and abs(np.median(rest)) > 0.4
        for column, (factor, shift, sites) in self._conversions.items():
            dealt = self._contrasts[column.name].is_cut(factor) if column.target else self._stretch
            if self._sure(column, factor, shift) or not (dealt or larger or self._distance > PECULIAR):
                yield Question(column.name, 0, factor, shift, sites)
        # A site may lack the code 0 by chance, unless the others have it often.
        expected = {c.name: self._lower[c.place] * self._own.people[c.place] for c in self._quantities}
        for name, codes in () if self._stretch else self._codes().items():
            first, step = float(codes[0]), float(codes[1] - codes[0])
            if (first, step) != (0, 1) and expected.get(name, 0) >= FEWEST_OF_A_CODE:
                yield Question(name, len(codes), 1 / step, -first / step)

    def notes(self) -> Iterator[str]:
        if empty := [column.name for column in self._own.quantities() if self._empty[column.place]]:
            yield f"Unlike other sites, this one has no value of {listing(empty)}."

    def doubts(self) -> Iterator[Doubt]:
        yield from self._zeros_for_gaps()
        yield from self._swaps()

    def _codes(self) -> dict[str, Array]:
        """The columns whose values are a few codes near 0, each with those. Others may number its wards."""
        found = {}
        for column in self._own.quantities(classes=True):
            codes, rows = np.unique(column.sample, return_counts=True)
            if not 2 <= len(codes) <= MOST_CODES or min(rows[0], rows[-1]) < FEWEST_OF_A_CODE:
                continue
            step = 2 if codes[1] - codes[0] == 2 else 1  # As from -1 to 1.
            even = (codes == np.floor(codes[0]) + step * np.arange(len(codes))).all()
            if even and abs(codes[0]) < len(codes) and np.isin(column.tails, codes).all():
                found[column.name] = codes
        return found

    def _contrast(self, column: Quantity) -> Contrast:
        at, own = column.place, self._own
        total, sites = self._magnitudes[:, at]
        here, there = (own.means[at], own.deviations[at]), (self._means[at], self._deviations[at])
        apart = total / sites - np.log(np.hypot(*here) or 1)
        return Contrast(
            column.name, column.sample, here, there, round(sites), apart, self._error[at], self._luck
        )

    def _conversion(self, column: Quantity) -> tuple[float, float, int] | None:
        """No factor turns a 0 into anything else."""
        here, there = (
            1 - self._own.zeros[column.place] / self._rows[column.place],
            1 - self._zeros[column.place],
        )
        contrast = self._contrasts.get(column.name)
        return contrast.conversion() if contrast and 2 * here < 3 * there < 4.5 * here else None

    def _sure(self, column: Quantity, factor: float, shift: float) -> bool:
        mean, deviation = self._contrasts[column.name].here
        return (
            abs((factor - 1) * mean + shift) / deviation if shift else max(factor, 1 / factor)
        ) > SURE_FACTOR

    def _zeros_for_gaps(self) -> Iterator[Doubt]:
        for column in self._quantities:
            at, name, theirs = column.place, column.name, self._zeros[column.place]
            if column.target or self._own.zeros[at] < max(
                FEWEST_OF_A_CODE, (0.05 + 2.5 * theirs) * self._rows[at]
            ):
                continue
            mean = self._means[at] / (1 - theirs)
            variance = (self._deviations[at] ** 2 + self._means[at] ** 2) / (1 - theirs) - mean**2
            if len(rest := column.sample[column.sample != 0]) and self._stretch:
                continue
            if mean > FEWEST_ROWS and 1e-3 < variance / mean**2 < 1 / 9 and (rest > mean / 4).all():
                yield Doubt(
                    name,
                    f"Column {name!r} is often 0, and elsewhere far from it, so 0 seems to stand "
                    f"for a missing cell. Pass --missing {f'{name}=0'!r}.",
                )

    def _swaps(self) -> Iterator[Doubt]:
        """Codes whose relation to the target is the reverse of that at most other sites."""
        own, sites = self._own, self._magnitudes[1, -1]
        agreed = (
            own.directions * self._directions * (np.abs(self._directions) >= max(min(sites, 2), sites / 2))
        )
        if not (agreed < 0).any() or self._distance > PECULIAR:
            return
        coded = self._codes()
        *features, target = own.quantities(classes=True)
        swapped = [column for column in features if agreed[column.place] < 0 and column.name in coded]
        if (agreed < 0).sum() > max(5 * (agreed > 0).sum(), len(swapped) == 1):
            swapped = [target] * (target.name in coded)
        for column in swapped if not self._stretch or swapped == [target] else ():
            codes = (
                own.labels
                if column.target and own.labels
                else [f"{code:g}" for code in np.unique(column.sample)]
            )
            flags = recoding(self._file, column.name, dict(zip(codes, codes[::-1], strict=True)))
            yield Doubt(
                column.name,
                f"Column {column.name!r} goes with the others in reverse to other sites, so its codes seem "
                f"swapped. Turn them round with --recode{', at one of the two sites' * int(sites == 1)}.",
                f"To turn {column.name!r} round here: {flags}.",
            )
