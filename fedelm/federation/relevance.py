"""How much of a neuron's input each column supplies, when a classifier has many.

A random neuron that listens equally to thousands of inputs hears mostly noise. So an input's hidden weights
grow with F, the ratio of its variance between the classes to what chance would give:

    strength = 1 + max(F - the least F that counts as a discovery, 0)

The validation rows help to set F, so an input that stood out by chance would flatter their scores. That is
why only discoveries count.
"""

import numpy as np
from scipy.special import chdtri

from fedelm.arrays import Array, Indices
from fedelm.federation.messages import SumClasses
from fedelm.federation.primitive import Federation
from fedelm.tables.encoding import Encoding

EVEN_INPUTS = 20
"""This many inputs' worth of variance is spread evenly, because an input may matter without moving any
class's mean. So a table with no more inputs than this is left alone."""
SMALLEST_GROUP = 10
"""The sites sum over no fewer rows than this, since a rarer class would show its rows. They count by
their weights, so that a weight of 2 stays the same as a repeated row."""
FALSE_DISCOVERIES = 0.1
"""Their expected share, in Benjamini and Hochberg's procedure."""


def relevance(federation: Federation, encoding: Encoding, variances: Array, masses: Array) -> Array | None:
    """A factor for each input that leaves their total variance as it is, or None where all are 1.

    `variances` are those of the centred inputs, and `masses` the weights of the classes.
    """
    if len(variances) <= EVEN_INPUTS or np.count_nonzero(masses >= SMALLEST_GROUP) < 2:
        return None
    groups = _groups(masses)
    totals = federation.total(SumClasses(encoding, tuple(groups.tolist()))).totals
    freedom = len(totals) - 1
    F = (1 / np.bincount(groups, masses)) @ totals**2 / variances / freedom
    shares = (1 + np.maximum(F - _least_discovery(F, freedom), 0)) ** 2
    shares /= np.average(shares, weights=variances)
    factors: Array = np.sqrt(shares + (1 - shares) * EVEN_INPUTS / len(F))
    return factors


def _groups(masses: Array) -> Indices:
    """Each class's group. The rare classes join the smallest of the others."""
    common = masses >= SMALLEST_GROUP
    return np.where(common, np.cumsum(common) - 1, masses[common].argmin())


def _least_discovery(F: Array, freedom: int) -> float:
    """The lowest bar that the k-th largest F clears. By chance alone, freedom * F is about chi-squared."""
    bars = chdtri(freedom, FALSE_DISCOVERIES * np.arange(1, len(F) + 1) / len(F)) / freedom
    return float(bars[np.sort(F)[::-1] >= bars].min(initial=np.inf))
