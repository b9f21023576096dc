"""Costs in zero-concentrated differential privacy (zCDP), which add up, and the noise that they buy.

A sum that one row moves by at most D, with Gaussian noise of deviation s, costs rho = D^2 / (2 s^2).
OpenDP draws the noise, from the system's randomness, and converts rho to epsilon.
"""

import math
from functools import lru_cache
from typing import Any

from fedelm.errors import InputError
from fedelm.federation.protocol.masking import NEIGHBOURS

LEAST_RHO, MOST_RHO = 1e-14, 1e3
"""Between these, noise neither overflows nor comes near the integers' own step."""
ROUNDING = 1 + 1e-7
"""Two machines may convert one epsilon a little differently. This lets a run begin, and pays for nothing."""
_MARGIN = 1e-9
"""Far more than the rounding of any arithmetic on costs."""


def deviation(rho: float, shares: int = 1) -> float:
    """That of each of so many shares of noise, which together hide a change of length 1 at this cost."""
    return (1 + _MARGIN) / math.sqrt(2 * rho * shares)


def can_share(honest: int, masking: int) -> bool:
    """Whether, of so many sites under one set of masks, any so many honest ones show only their total."""
    return honest == 1 or 0 <= masking - honest < NEIGHBOURS


def gaussian(scale: float) -> Any:
    """The discrete Gaussian mechanism on a list of integers."""
    try:
        from opendp import domains, measurements, metrics, mod
    except ImportError:
        raise InputError("Differential privacy needs OpenDP: pip install 'fedelm[private]'.") from None
    mod.enable_features("contrib")
    integers = domains.vector_domain(domains.atom_domain(T="i64"))
    return measurements.make_gaussian(integers, metrics.l2_distance(T="f64"), scale)


def epsilon_of(rho: float, delta: float) -> float:
    mechanism = gaussian(1.0)
    from opendp.combinators import make_zCDP_to_approxDP

    return float(make_zCDP_to_approxDP(mechanism).map(math.sqrt(2 * max(rho, 0))).epsilon(delta))


@lru_cache
def rho_of(epsilon: float, delta: float) -> float:
    """The most that may be spent within this guarantee."""
    from scipy.optimize import brentq

    root = brentq(lambda root: epsilon_of(root**2, delta) - epsilon, 0, math.sqrt(MOST_RHO), xtol=1e-15)
    return float(root**2 * (1 - _MARGIN))
