"""What a study finds beside a model's scores: who was in the cohort, and what drives the predictions."""

from dataclasses import dataclass
from typing import Literal

from fedelm.model.private import Guarantee, Interval

FEWEST = 5
"""A smaller count is not shown, and several sites take no mean over fewer rows."""


@dataclass(frozen=True)
class Exclusion:
    condition: str
    rows: int | None
    """Those that met the conditions before this one, and not this. None where the count is hidden."""


@dataclass(frozen=True, kw_only=True)
class ColumnSummary:
    """One column in one group of rows. A figure that is hidden, or that does not apply, is None."""

    name: str
    missing: int | None
    missing_share: float | None
    levels: dict[str, int | None] | None = None
    """For a category, or a number with only two small codes, the rows of each."""
    mean: float | None = None
    sd: float | None = None
    quartiles: tuple[float, ...] | None = None
    """Rounded to about a hundredth of the distance between the outer two."""
    intervals: dict[str, Interval] | None = None
    """With noise, those of `mean`, `sd`, `q1`, `median` and `q3`."""
    dated: bool = False
    """Whether the figures are those of dates, in years: 2024.5 is the middle of 2024."""


@dataclass(frozen=True, kw_only=True)
class Group:
    by: Literal["all", "outcome", "site"]
    name: str
    rows: int | None
    columns: tuple[ColumnSummary, ...]
    margin: float | None = None
    """With noise, how far each count may be from the true one, 19 times in 20."""


@dataclass(frozen=True)
class SurvivalCurve:
    """Kaplan and Meier's estimate at some round times, with its 95% interval."""

    times: tuple[float, ...]
    survival: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]
    at_risk: tuple[tuple[float, int], ...]
    """For a few of those times, the rows that are followed beyond it."""


@dataclass(frozen=True, kw_only=True)
class Cohort:
    """A study's first table. The first group holds all the rows."""

    site_names: tuple[str, ...]
    targets: tuple[str, ...]
    groups: tuple[Group, ...]
    skipped_rows: int | None
    """Those without a target, or of weight 0."""
    exclusions: tuple[Exclusion, ...] = ()
    privacy: Guarantee | None = None
    survival: dict[str, SurvivalCurve] | None = None
    """With --duration, by the name of a group of rows."""


@dataclass(frozen=True, kw_only=True)
class Effect:
    """The mean prediction, had every row one value in this column: its partial dependence."""

    column: str
    part: str | None = None
    """For a time, which side of it varies: `year`, `season`, `weekday` or `hour`."""
    values: tuple[float, ...] = ()
    levels: tuple[str, ...] = ()
    predictions: tuple[tuple[float, ...], ...]
    """For each value and then each level, one number for each output."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    site_names: tuple[str, ...]
    rows: int
    outputs: tuple[str, ...]
    """The classes or targets that the effects are given for."""
    unit: str
    importance: dict[str, float]
    """How far each column moves a row's score on average, in `unit`. The largest comes first."""
    effects: tuple[Effect, ...]
    exclusions: tuple[Exclusion, ...] = ()
