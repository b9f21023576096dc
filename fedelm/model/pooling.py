"""A random-effects summary of the sites' scores: how a model does at a typical site, and at a new one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array

FEWEST_SITES = 3
"""A prediction interval has two degrees of freedom fewer than there are sites."""
NORMAL_95 = 1.959963984540054


@dataclass(frozen=True)
class Summarised:
    sites: int
    mean: float
    low: float
    high: float
    """The 95% interval of the mean."""
    new_low: float
    new_high: float
    """The 95% prediction interval of the score at a new site."""


def across(sites: Iterable[object]) -> dict[str, Summarised]:
    """Given each site's `Scores`. Those with an interval are pooled, on the scale where each is normal."""
    found, sites, logit, expit = {}, list(sites), scipy.special.logit, scipy.special.expit
    scales: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
        "c_index": (logit, expit),
        "auc": (logit, expit),
        "calibration_slope": (np.array, np.array),
        "calibration_intercept": (np.array, np.array),
        "observed_over_expected": (np.log, np.exp),
    }
    for name, (there, back) in scales.items():
        figures = [[getattr(site, name + end) for site in sites] for end in ("", "_low", "_high")]
        value, low, high = np.array(figures, float)
        with np.errstate(divide="ignore", invalid="ignore"):
            # A share's interval is even about it, unless it was cut at 0 or 1.
            margins = np.maximum(value - low, high - value) / (value * (1 - value))
            errors = (margins if there is logit else (there(high) - there(low)) / 2) / NORMAL_95
            known = np.isfinite(there(value)) & np.isfinite(errors) & (errors > 0)
        if known.sum() >= FEWEST_SITES:
            ends = back(random_effects(there(value[known]), errors[known] ** 2))
            found[name] = Summarised(int(known.sum()), *ends.tolist())
    return found


def random_effects(values: Array, variances: Array) -> Array:
    """The mean, its interval, and the prediction interval.

    The variance between sites is Paule and Mandel's: the one at which Cochran's Q has its expected value.
    """
    sites = len(values)

    def excess(between: float) -> float:
        weights = 1 / (variances + between)
        return float(weights @ (values - np.average(values, weights=weights)) ** 2) - (sites - 1)

    between = scipy.optimize.brentq(excess, 0, 2 * values.var(ddof=1)) if excess(0) > 0 else 0.0
    weights = 1 / (variances + between)
    mean, variance = np.average(values, weights=weights), 1 / weights.sum()
    sure, new = scipy.special.stdtrit([sites - 1, sites - 2], 0.975) * np.sqrt([variance, variance + between])
    return np.asarray(mean + np.array([0, -sure, sure, -new, new]))
