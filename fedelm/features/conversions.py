"""Whether another unit or another zero explains how a site's column differs from the other sites'.

Sites may differ in any way, so a conversion must explain the mean, the spread and the sites' magnitudes
together. A magnitude is the logarithm of a root mean square.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fedelm.arrays import Array

ANY_FACTOR = 8.0
"""A smaller factor must be that of a known unit."""
_FACTORS = (1.609, 2.2046, 2.54, 3.281, 3.785, 4.184, 7.5)
"""Miles, pounds, inches, feet, gallons, calories and mmHg."""
_FACTORS_OF_LABS = (17.1, 18.02, 38.67, 59.48, 88.4)
"""Bilirubin, glucose, cholesterol, uric acid and creatinine, between mg/dL and moles."""
_AGES = (12, 52.18, 365.25)
_KNOWN = (*_FACTORS, *_FACTORS_OF_LABS, *_AGES, 24, 60, 3600, *(10.0**power for power in range(1, 10)))
_ZEROS = ((1.8, 32.0), (1.0, 273.15), (1.8, -459.67), (1.0, 1900.0), (1.0, 2000.0))
"""Between Celsius, Fahrenheit and Kelvin, and to a year of four digits."""
WIDEST = 30.0
"""The deviation of temperatures or years."""
_AGE = re.compile(r"(?i)(\b|_)(age|alter|edad)(\b|_)")


@dataclass(frozen=True)
class Contrast:
    """One column: some of its values here, and its mean and deviation here and over the other sites."""

    name: str
    sample: Array
    here: tuple[float, float]
    there: tuple[float, float]
    sites: int
    apart: float
    """The other sites' mean magnitude, less this site's."""
    error: float
    """The standard error of the difference of the means, in deviations."""
    luck: float
    """The standard errors by which one of so many columns may differ by chance."""

    def conversion(self) -> tuple[float, float, int] | None:
        """The factor and the shift that take these values to most sites', and how many sites need them."""
        if abs(self.apart) < 0.2 or not self.here[1] or np.count_nonzero(self.sample) < 10:
            return None
        # The other sites that have this site's unit. Among many, a fiftieth more or less tells nothing.
        for like in range(0, (self.sites + 1) // 2, 1 + self.sites // 50):
            seen = self.apart * self.sites / (self.sites - like)
            told = (found for found in self._candidates(seen) if self._tells(*found, seen))
            fits = [(self._misfit(*found, like / self.sites), *found) for found in told]
            if fits and min(fits)[0] < np.inf:
                return *min(fits)[1:], like + 1
        return None

    def allows(self, factor: float, shift: float, converted: int) -> bool:
        """Whether this site is like the rest, once so many sites are converted. It may be one of them."""
        up, down, everyone = (
            self._step(factor, shift),
            self._step(1 / factor, -shift / factor),
            self.sites + 1,
        )
        # The mean magnitude of all sites, less this one's, if it is among the converted and if it is not.
        expected = np.array([(everyone - converted) * up, converted * down]) / everyone
        off = np.abs(self.apart * self.sites / everyone - expected).min()
        step = max(abs(up), abs(down))
        return bool(off < min(step / 7, 0.5) + 3 * self._chance and (shift or step > 1.5 * self._width))

    def is_cut(self, factor: float) -> bool:
        """Whether the values end abruptly about where the others' would begin, as if dealt out in order."""
        if len(logs := np.log(self.sample[self.sample > 0])) < 10:
            return True
        edge, near, middle = np.quantile(logs, [1, 0.9, 0.5] if factor > 1 else [0, 0.1, 0.5])
        reach = factor * (self.here[0] + (-2 if factor > 1 else 3) * self.here[1])
        return bool(abs(edge - near) <= abs(near - middle) / 2 and (reach < np.exp(edge)) == (factor > 1))

    @cached_property
    def _noise(self) -> float:
        """The standard error of the logarithm of a deviation."""
        kurtosis = np.mean(((self.sample - self.here[0]) / (self.here[1] or 1)) ** 4)
        return float(np.sqrt(max(kurtosis - 1, 1)) / 2 * self.error)

    @cached_property
    def _width(self) -> float:
        """The spread of the logarithms. A magnitude that a few rows make up says nothing of the unit."""
        if not len(logs := np.log(np.abs(self.sample[self.sample != 0]))):
            return 0.0
        return float(max(logs.std(), np.log(np.hypot(*self.here)) - logs.mean()))

    @cached_property
    def _chance(self) -> float:
        """That of a magnitude."""
        share = self.here[1] / (np.hypot(*self.here) or 1)
        return float(share * max(self.error, share * self._noise))

    def _step(self, factor: float, shift: float) -> float:
        """What a conversion adds to this site's magnitude."""
        mean, deviation = self.here
        return float(np.log(np.hypot(factor * mean + shift, factor * deviation) / np.hypot(mean, deviation)))

    def _candidates(self, seen: float) -> Iterator[tuple[float, float]]:
        """Sites may hold age groups, so a small factor on an age must be one between units of time."""
        age, sign = _AGE.search(self.name), 1 if seen > 0 else -1
        known = min(_AGES if age else _KNOWN, key=lambda known: abs(np.log(known) - abs(seen)))
        yield known**sign, 0.0
        if abs(seen) > np.log(ANY_FACTOR * (10 if age else 1)) and abs(np.log(known) - abs(seen)) > 0.18:
            yield float(f"{np.exp(abs(seen)):.1g}") ** sign, 0.0
        for factor, shift in () if age else _ZEROS:
            yield from ((factor, shift), (1 / factor, -shift / factor))

    def _tells(self, factor: float, shift: float, seen: float) -> bool:
        """Whether the conversion takes the values well clear of themselves, and as far as was seen."""
        (mean, deviation), step = self.here, self._step(factor, shift)
        slack = 0.04 + 0.03 * abs(seen) + 2 * self._chance
        if shift:
            theirs, spread = factor * mean + shift, max(factor, 1) * deviation
            near = abs(step - seen) < slack + spread / np.hypot(theirs, spread) / 2
            clear = abs(theirs - mean) > 2 * spread * (1 + 3 * self.luck * self._noise)
            near &= (self.there[0] - mean) / (theirs - mean or 1) > 0.2  # A magnitude has no sign.
            return bool(near and clear and spread < WIDEST and self._noise < 1.5 * self.error)
        large = abs(step) > np.log(ANY_FACTOR)
        needed = 2.2 * self._width if large else 3 * deviation / np.hypot(mean, deviation)
        return bool(abs(step - seen) < slack and abs(step) > max(needed, 3 * self.luck * self._noise))

    def _misfit(self, factor: float, shift: float, like: float) -> float:
        """How far the others' rows are from a mixture of this site's and converted ones, or else infinity.

        `like` is the share of the sites with the first, and their share of the rows is within thrice that.
        """
        (mean, deviation), slack = self.here, 0.1 * abs(np.log(factor)) + 2 * self._noise
        theirs, shares = factor * mean + shift, np.minimum(like * np.geomspace(1 / 3, 3, 200), 0.9)
        means = shares * mean + (1 - shares) * theirs
        within = (shares + (1 - shares) * factor**2) * deviation**2
        spreads = np.sqrt(within + shares * (1 - shares) * (theirs - mean) ** 2)
        off, wider = np.abs(means - self.there[0]), np.abs(np.log(self.there[1] / spreads + 1e-9))
        fits = (off < 0.75 * np.sqrt(within) + slack * np.abs(means - shift) / 2) & (wider < 0.2 + slack)
        return float((wider + off / spreads)[fits].min(initial=np.inf))
