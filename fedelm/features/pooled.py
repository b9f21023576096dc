"""What the sites' sums tell of the encoded inputs. A layer is built from no more than this."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array
from fedelm.features.encoding import Encoding

QUANTILES = (np.arange(128) + 0.5) / 128


@dataclass(frozen=True)
class Distributions:
    """All in the units of the encoded inputs."""

    quantiles: Array
    """Inputs x `QUANTILES`."""
    warp: Array
    steps: Array
    """Ramps from each knot to the next, and for each level or flag that enough rows have."""
    links: Array
    """One ramp over all of each input."""
    cases: float
    """The number of rows, with those that repeat counted once."""
    edges: Array | None = None
    """Inputs x the edges of a forest's bins."""


@dataclass(frozen=True, kw_only=True)
class InputStatistics:
    encoding: Encoding
    means: Array
    variances: Array
    input_factors: Array | None = None
    """The factor on each input's hidden weights, by its relevance."""
    distributions: Distributions | None = None
    """For a layer that grows."""
