"""Appendix G's tests. Scores come as data sets x methods, and lower is better."""

from dataclasses import dataclass

import pandas as pd
import scikit_posthocs
from matplotlib.axes import Axes
from scipy import stats

LEVEL = 0.05


@dataclass(frozen=True)
class Friedman:
    ranks: pd.Series
    """Each method's mean rank."""
    chi_squared: float
    F: float
    """Iman and Davenport's statistic (Equation G.2), from which the p-value comes."""
    p: float
    critical_difference: float
    """Nemenyi's (Equation G.3)."""


def friedman(scores: pd.DataFrame) -> Friedman:
    D, k = scores.shape
    chi_squared = stats.friedmanchisquare(*scores.to_numpy().T).statistic
    F = (D - 1) * chi_squared / (D * (k - 1) - chi_squared)
    q = stats.studentized_range.isf(LEVEL, k, float("inf")) / 2**0.5
    p = stats.f.sf(F, k - 1, (k - 1) * (D - 1))
    return Friedman(scores.rank(axis=1).mean(), chi_squared, F, p, q * (k * (k + 1) / (6 * D)) ** 0.5)


def draw_nemenyi(scores: pd.DataFrame, axes: Axes) -> None:
    """A bar joins the methods that Nemenyi's test does not tell apart."""
    p_values = scikit_posthocs.posthoc_nemenyi_friedman(scores)
    scikit_posthocs.critical_difference_diagram(friedman(scores).ranks, p_values, ax=axes, alpha=LEVEL)
