"""How much of a neuron's input each column supplies, when a classifier has many.

A random neuron that listens equally to thousands of inputs hears mostly noise. So an input's hidden weights
grow with F, the ratio of its variance between the classes to what chance would give:

    strength = 1 + max(F - the least F that counts as a discovery, 0)

The validation rows help to set F, so an input that stood out by chance would flatter their scores. That is
why only discoveries count.
"""

import numpy as np
from scipy.special import chdtri

from fedelm.arrays import Array, Indices, ratio
from fedelm.features.encoding import Encoding
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.columns import CountCases, SumClasses
from fedelm.noise import Blur

EVEN_COLUMNS = 20
"""This many columns' worth of variance is spread evenly, because an input may matter without moving any
class's mean. So a table with no more columns than this is left alone."""
FEWEST_CASES = 10
"""The sites sum no rarer class on its own, since the total would show its rows."""
FALSE_DISCOVERIES = 0.1
"""Their expected share, in Benjamini and Hochberg's procedure."""


def input_factors(
    federation: Federation,
    encoding: Encoding,
    variances: Array,
    unclipped: Array | None = None,
    blur: Blur | None = None,
    limits: Array | None = None,
) -> Array | None:
    """A factor for each centred input that leaves their total variance as it is, or None for all alike.

    Where the layer clips its inputs, F needs their `unclipped` variances. The classes' means include any wild
    cell, which would otherwise pass for a discovery.
    """
    if encoding.schema.task != "classification" or _columns(encoding) <= EVEN_COLUMNS:
        return None
    histograms = federation.total(CountCases(len(encoding.schema.classes))).histograms
    sizes = _cases(histograms).round()
    common = sizes >= FEWEST_CASES
    if np.count_nonzero(common) < 2:
        return None
    # The rare classes join the smallest of the others.
    groups: Indices = np.where(common, np.cumsum(common) - 1, sizes[common].argmin())
    histograms = (groups == np.arange(np.count_nonzero(common))[:, None]) @ histograms
    totals = federation.total(SumClasses(encoding, tuple(groups.tolist()), blur, limits)).totals

    means = totals / histograms.sum(axis=1, keepdims=True)
    cases, weights = _cases(histograms), histograms.sum(axis=1)
    noise = blur.sizes**2 * np.max(cases / weights**2) if blur else 0
    F = _variance_ratios(means, cases, noise + (variances if unclipped is None else unclipped))
    # Which cells are missing says more of a site's habits than of its rows, and carries over to no other.
    F *= [item.role in ("number", "level") for item in encoding.inputs]
    return evened(encoding, variances, strengths(F, len(totals) - 1) ** 2)


def strengths(F: Array, freedom: int) -> Array:
    return np.asarray(1 + np.maximum(F - _least_discovery(F, freedom), 0))


def evened(encoding: Encoding, variances: Array, shares: Array) -> Array:
    """Factors that divide the inputs' variance by these shares, but for the part that is spread evenly."""
    shares = shares / np.average(shares, weights=variances)
    return np.asarray(np.sqrt(shares + (1 - shares) * min(EVEN_COLUMNS / _columns(encoding), 1)))


def _columns(encoding: Encoding) -> int:
    return len({(item.of_numbers, item.column) for item in encoding.inputs})


def _cases(histograms: Array) -> Array:
    """Kish's effective number of rows, over bins of the rows' hashes.

    Copies of a row share a bin. So a weight of 2 is a repeated row, neither is further evidence, and the
    weights' unit does not matter. The count levels off at the number of bins, where evidence is ample.
    """
    return ratio(histograms.sum(axis=1) ** 2, (histograms**2).sum(axis=1))


def _variance_ratios(means: Array, cases: Array, variances: Array) -> Array:
    """F. The variance is padded, or a rare level would stand out whenever its few rows shared a class."""
    between: Array = cases @ (means - np.average(means, axis=0, weights=cases)) ** 2 / (len(cases) - 1)
    return between / (variances + 1 / float(cases.min()))


def _least_discovery(F: Array, freedom: int) -> float:
    """The lowest bar that the k-th largest F clears. By chance alone, freedom * F is about chi-squared."""
    bars = chdtri(freedom, FALSE_DISCOVERIES * np.arange(1, len(F) + 1) / len(F)) / freedom
    return float(bars[np.sort(F)[::-1] >= bars].min(initial=np.inf))
