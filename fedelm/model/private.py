"""A guarantee of differential privacy, as it is asked for and as a result states it."""

from dataclasses import MISSING, dataclass

from fedelm.errors import require
from fedelm.options.definition import Options, at_least, option

LEAST_EPSILON, MOST_EPSILON = 0.01, 1_000.0
LEAST_DELTA, MOST_DELTA = 1e-15, 0.01
DELTA = 1e-6

Interval = tuple[float, float]
"""Where a figure would lie without the noise, 19 times in 20."""


@dataclass(frozen=True, kw_only=True)
class PrivacyOptions(Options, section="Differential privacy"):
    epsilon: float = option(
        MISSING, "Have the sites add noise for this guarantee, like 1. Lower is safer.", "X"
    )
    delta: float = option(DELTA, "Keep it well below 1 over the number of rows.", "X")
    honest_sites: int | None = option(
        None,
        "The sites whose noise together must be enough. With 1, each site's own is.",
        "K",
        rule=at_least(1),
        shown="all but one, or as the sites' budgets ask",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        check_guarantee(self.epsilon, self.delta, "--")


@dataclass(frozen=True, kw_only=True)
class Guarantee:
    epsilon: float
    delta: float
    rho: float
    """The same in zCDP, in which the costs of several runs add up."""
    unit: tuple[str, ...]
    """What is added or removed: one row or, at one site, all the rows that agree in these columns."""
    honest_sites: int
    sites: int


def check_guarantee(epsilon: float, delta: float, prefix: str) -> None:
    """The prefix makes `epsilon` and `delta` the names of options, or of rules."""
    require(
        LEAST_EPSILON <= epsilon <= MOST_EPSILON,
        f"{prefix}epsilon must lie between {LEAST_EPSILON:g} and {MOST_EPSILON:g}, like 1.",
    )
    require(
        LEAST_DELTA <= delta <= MOST_DELTA,
        f"{prefix}delta must lie between {LEAST_DELTA:g} and {MOST_DELTA:g}, and well below 1 "
        "over the number of rows, like 1e-6.",
    )
