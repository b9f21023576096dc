"""Each input's pooled distribution, from histograms, and the ramps that a grown layer can make of it.

Every edge of a histogram is a round number, and every knot is an edge. So no knot is a cell's value, and a
wild cell moves none.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fedelm.arrays import Array, ratio
from fedelm.features.encoding import Input
from fedelm.features.pooled import QUANTILES, Distributions
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.growth import CountValues, ValueCounts
from fedelm.federation.protocol.limits import MAX_EDGES
from fedelm.forest.binning import EDGES, padded
from fedelm.forest.splitting import FEWEST_ROWS
from fedelm.forest.steps import CELLS
from fedelm.tables.schema import Schema

KNOTS = 32
"""A column has at most this many steps."""
PASSES = 5
"""The most exchanges that the histograms take. Each splits the bins that still hold too much."""
WIDEST = 25
"""No input spans more spreads than this, though nearly all its rows may share one value."""
TAIL_ROWS, TAILS = 5, (0.002, 0.1)
"""The outermost knots have this many rows beyond them, but a share within these limits."""
FIRST_EDGES = np.array([float(f"{digit}e{power}") for power in range(-2, 5) for digit in (1, 2, 5)])
DECADES = np.array(
    [float(f"1e{power}") for power in (-30, -20, -12, -9, -6, -4, -3, 5, 6, 7, 9, 12, 20, 30, 40)]
)
"""The first pass knows nothing of a column, so its edges span every unit that a table may use."""
MANY_LEVELS = 64
"""A category with more has a shrunken effect for each level, in place of a neuron."""
JUST_ABOVE = 1e-9
"""A value may equal an edge, and must fall below it on any processor."""
MANY_CASES = 200
"""Above this, the hashes' estimate of the distinct rows is poor, and the rows themselves are counted.
So they are where a hash stands for a unit: growth follows the rows, and its standard errors the units."""


@dataclass
class _Histogram:
    edges: Array
    below: Array
    at: Array
    """Shares of the column's filled cells."""

    def add(self, other: "_Histogram") -> None:
        self.edges, first = np.unique(np.append(self.edges, other.edges), return_index=True)
        self.below, self.at = np.append(self.below, other.below)[first], np.append(self.at, other.at)[first]

    @property
    def between(self) -> Array:
        """The share strictly between each edge and the next."""
        return (self.below - self.at)[1:] - self.below[:-1]

    def finer(self, tail: float, count: int) -> Array:
        """Up to `count` round numbers that split the bins which hold too much. Tails need smaller bins."""
        to_end = np.minimum(self.below[1:], 1 - self.below[:-1])
        heavy = np.flatnonzero(self.between > np.maximum(np.minimum(to_end, 1 / KNOTS) / 2, tail) + 1e-9)
        shares = self.between[heavy] / self.between[heavy].sum()
        parts = [
            _round_numbers(self.edges[at], self.edges[at + 1], int(3 + share * (count - 3 * len(heavy))))
            for at, share in zip(heavy, shares.round(9), strict=True)
        ]
        return np.concatenate([np.empty(0), *parts])[:count]

    def knots(self, levels: Array, most: float = np.inf) -> Array:
        """The edges at these shares. A value that fills many rows counts for this share at the `most`."""
        below = self.below - np.cumsum(np.maximum(self.at - most, 0))
        return self.edges.take(np.searchsorted(below / below[-1], levels - 1e-9), mode="clip")


def measure(
    federation: Federation, schema: Schema, inputs: dict[int, Input], present: Array, rows: int, coding: bool
) -> tuple[dict[int, Input], Distributions]:
    """The inputs worth keeping, centred on their medians, and their distributions.

    The keys of `inputs`, and the places in `present`, count all the inputs that the schema could give.
    """
    filled = present[: 2 * len(schema.numbers) : 2]
    histograms, first, cases = _histograms(federation, schema, filled, present[-1], rows)
    kept: dict[int, Input] = {}
    quantiles, warp, steps, links, edges = [], [], [], [], []
    coded = set[int]()
    for index, item in inputs.items():
        named = len(schema.categories[item.column].levels) if item.role == "level" else 0
        if coding and named > MANY_LEVELS:
            if item.column in coded:
                continue
            coded.add(item.column)
            item, stepped, common = Input("code", item.column, named), False, False
            knots, ends, values, cuts = np.zeros(2), np.zeros(2), 0 * QUANTILES, np.empty(0)
        elif item.role == "number":
            histogram, known = histograms[item.column], cases * filled[item.column] / present[-1]
            tail = _tail(known)
            knots, values = _knots(histogram, known), histogram.knots(QUANTILES.clip(tail, 1 - tail))
            if len(knots) < 2:
                continue
            median = float(histogram.knots(np.array([0.5]))[0])
            ends = _ends(knots, values, tail)
            spread = float(f"{max(values.clip(*ends).std(), (ends[1] - ends[0]) / WIDEST):.2g}")
            item = replace(item, mean=median, centre=median, spread=spread)
            cuts = (_cuts(histogram, knots, known) - median) / spread + JUST_ABOVE
            knots, values, ends = ((x - median) / spread for x in (knots, values.clip(*ends), ends))
            stepped = known > 2 * FEWEST_ROWS - 0.5
            common = stepped or known > cases / 2
        else:
            count = first.indicators[index]
            others = round(present[index] / present[-1] * rows) - count
            stepped = common = min(count, others) >= FEWEST_ROWS
            if not common and rows > FEWEST_ROWS / TAILS[1] ** 2 / 2:
                continue  # In a small table the dense neurons may still use it.
            knots = ends = np.array([0.0, 1.0]) - item.centre
            values, cuts = np.where(item.mean > 1 - QUANTILES, 1.0, 0.0) - item.centre, ends[:1] + 0.5
        place, kept[index] = len(kept), item
        quantiles.append(values)
        edges.append(padded(cuts if stepped else cuts[:0]))
        warp.append(
            _warp(values, knots, ends)
            if item.role == "number"
            else np.column_stack([np.linspace(ends[0], ends[1], KNOTS // 2 + 3)] * 2)
        )
        if stepped:
            steps += [(place, start, end) for start, end in pairwise(knots)]
        if common:
            links.append((place, *ends))
    tables = np.reshape(quantiles, (-1, len(QUANTILES))), np.reshape(warp, (-1, KNOTS // 2 + 3, 2))
    ramps = np.reshape(steps, (-1, 3)), np.reshape(links, (-1, 3))
    return kept, Distributions(*tables, *ramps, cases, np.reshape(edges, (-1, EDGES)))


def _histograms(
    federation: Federation, schema: Schema, filled: Array, mass: float, rows: int
) -> tuple[list[_Histogram], ValueCounts, float]:
    def counted(edges: Array, first: bool = False) -> tuple[list[_Histogram], ValueCounts]:
        sums = federation.total(CountValues(schema, edges, first))
        below, at = (ratio(counts, filled[:, None] + 0 * counts) for counts in (sums.below, sums.at))
        return list(map(_Histogram, edges, below, at)), sums

    sizes = np.union1d(FIRST_EDGES, DECADES)
    histograms, first = counted(np.tile([*-sizes[::-1], 0, *sizes], (len(filled), 1)), first=True)
    distinct = float(round(first.cases.sum() ** 2 / np.sum(first.cases**2), 6))
    cases = rows if distinct > MANY_CASES or schema.split != "inputs" else distinct
    for _ in range(PASSES - 1):
        wanted = [
            histogram.finer(_tail(known), int(np.clip(known, KNOTS, MAX_EDGES)))
            for histogram, known in zip(histograms, cases * filled / mass, strict=True)
        ]
        if not (count := max(map(len, wanted), default=0)):
            break
        more, _ = counted(np.array([np.pad(edges, (0, count - len(edges))) for edges in wanted]))
        for histogram, other in zip(histograms, more, strict=True):
            histogram.add(other)
    return histograms, first, cases


def _tail(cases: float) -> float:
    return float(np.clip(TAIL_ROWS / max(cases, 1), *TAILS))


def _round_numbers(low: float, high: float, most: int) -> Array:
    """At most so many, strictly between two others."""
    if low * high > 0 and not 0.09 < low / high < 11:
        powers = np.linspace(round(math.log10(abs(low))), round(math.log10(abs(high))), most)
        return np.copysign([float(f"1e{power:.0f}") for power in powers], low)
    power = math.floor(math.log10((high - low) / max(most, 2)))
    digit = next(digit for digit in (1, 2, 5, 10) if digit * 10.0**power * (most + 1) >= high - low)
    steps = range(math.floor(low / (digit * 10.0**power)) + 1, math.ceil(high / (digit * 10.0**power)))
    return np.array([float(f"{step * digit}e{power}") for step in steps])


def _knots(histogram: _Histogram, known: float) -> Array:
    """`known` counts the cases that fill the column."""
    tail = _tail(known)
    top = histogram.knots(np.array([1 - tail]))[0]
    within_tail = int(np.searchsorted(histogram.below - histogram.at, tail + 1e-9, "right"))
    bottom = histogram.edges[max(within_tail - 1, 0)]
    count = int(np.clip(known / FEWEST_ROWS + 1e-6, 2, KNOTS))
    inner = histogram.knots(np.arange(1, count) / count, most=1 / KNOTS)
    return np.unique(np.clip([bottom, *inner, top], min(bottom, top), top))


def _cuts(histogram: _Histogram, knots: Array, known: float) -> Array:
    """The edges of a forest's bins. A frequent value repeats its edge, so that cells end there more often."""
    count = int(np.clip(known / FEWEST_ROWS, 2, EDGES))
    cuts = histogram.knots(np.arange(1, count) / count, most=1 / CELLS).clip(knots[0], knots[-1])
    cuts = cuts[np.interp(cuts, histogram.edges, histogram.below) < 1 - 1e-9]
    return np.unique(cuts) if len(np.unique(cuts)) <= KNOTS else cuts


def _ends(knots: Array, values: Array, tail: float) -> Array:
    """Where a column is clipped: well beyond its outer knots, unless those are wild themselves."""
    if len(knots) == 2:
        return knots
    low, high = np.quantile(values, [0.1, 0.9])
    reach, limit = (0.35 + 8 * tail) * (knots[-1] - knots[0]), 8 * (high - low) or np.inf
    return np.array([max(knots[0] - reach, low - limit), min(knots[-1] + reach, high + limit)])


def _warp(values: Array, knots: Array, ends: Array) -> Array:
    """Half the clipped value and half its rank, with a mean of 0 and a spread of 1."""
    points = np.array(
        [ends[0], *knots[np.linspace(0, len(knots) - 1, KNOTS // 2 + 1).round().astype(int)], ends[1]]
    ).clip(*ends)
    ranks = sum(np.searchsorted(values, points, side) for side in ("left", "right")) / (2 * len(values))
    line = points + 12**0.5 * ranks
    seen = np.interp(values, points, line)
    return np.column_stack([points, (line - seen.mean()) / max(seen.std(), (line[-1] - line[0]) / WIDEST)])
