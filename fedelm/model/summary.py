"""The record of a training run that a model carries, and the scores of a model on some rows."""

from dataclasses import dataclass, field
from typing import Literal

from fedelm.model.findings import Cohort, Exclusion, Explanation
from fedelm.model.history import Entry
from fedelm.model.pooling import Summarised, across
from fedelm.model.private import Guarantee, Interval
from fedelm.options import StreamOptions, TrainingOptions
from fedelm.tables.schema import HeldOut

Errors = Literal["model", "sandwich", "grouped"]
"""Whether standard errors trust the model, or allow for any variance in each row or in each group."""
ALL_COLUMNS = "(all)"
INTERVAL = 0.9
"""The prediction interval whose coverage is scored."""
INTERCEPT = "(intercept)"


@dataclass(frozen=True)
class RowCounts:
    training: int
    holdout: int
    skipped: int
    """Rows that lack a target, have a class that no site named, or have a weight of 0."""


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """One setting that tuning tried."""

    scale: float
    C: float
    lambda1: float
    neurons: float
    """The neurons kept, averaged over the folds."""
    score: float
    """The mean validation loss; lower is better."""
    scores: tuple[float, ...]
    """The same in each slice of the validation rows."""


@dataclass(frozen=True, kw_only=True)
class Scores:
    """Those that do not apply, or are undefined on these rows, are None."""

    c_index: float | None = None
    c_index_low: float | None = None
    c_index_high: float | None = None
    """For a time to an event: Harrell's C, and its 95% interval."""
    horizon: float | None = None
    """The other scores are then for an event by this time, with weights that allow for censoring."""
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    auc: float | None = None
    auc_low: float | None = None
    auc_high: float | None = None
    """DeLong's 95% interval. That of a mean over classes or labels errs on the wide side."""
    brier: float | None = None
    calibration_slope: float | None = None
    calibration_intercept: float | None = None
    """From logistic regressions of the outcome on the log odds. The intercept's has its slope fixed at 1."""
    calibration_slope_low: float | None = None
    calibration_slope_high: float | None = None
    calibration_intercept_low: float | None = None
    calibration_intercept_high: float | None = None
    observed_over_expected: float | None = None
    observed_over_expected_low: float | None = None
    observed_over_expected_high: float | None = None
    threshold: float | None = None
    """The probability from which a row counts as positive."""
    sensitivity: float | None = None
    specificity: float | None = None
    ppv: float | None = None
    npv: float | None = None
    net_benefit: float | None = None
    """True positives per row, less the false ones weighted by the threshold's odds."""
    rmse: float | None = None
    r2: float | None = None
    bias: float | None = None
    """The mean prediction less the mean true value."""
    interval_coverage: float | None = None
    """The share of true values that lie within their 90% prediction interval."""
    intervals: dict[str, Interval] | None = None
    """With noise, those of the scores, by name."""


@dataclass(frozen=True, kw_only=True)
class TargetMetrics(Scores):
    """The scores of one regression target, one label among several, or one class against the rest."""

    name: str
    rrmse: float | None = None


@dataclass(frozen=True, kw_only=True)
class Curves:
    """Those of one class, label or target."""

    name: str
    prevalence: float | None = None
    roc: tuple[tuple[float, float], ...] = ()
    """1 - specificity, and sensitivity."""
    calibration: tuple[tuple[float, float, int], ...] = ()
    """The mean prediction, the mean outcome and the rows, in groups of about equal size."""
    decision: tuple[tuple[float, float], ...] = ()
    """A threshold, and the net benefit there."""


@dataclass(frozen=True, kw_only=True)
class Metrics(Scores):
    """Scores over rows."""

    rows: int
    skipped_rows: int
    weight: float | None = None
    """That of the rows, if they have weights. All the scores then use them."""
    training_sites: int = 0
    """The sites whose rows are the very ones that the model was trained on."""
    log_loss: float | None = None
    classes: tuple[str, ...] | None = None
    confusion: tuple[tuple[int, ...], ...] | None = None
    """Counts by true class (rows) and predicted class (columns)."""
    blurred: bool = False
    """Whether it had a count from 1 to 4. It, its rates and the curves then come from rounded counts."""
    unknown_class_rows: int | None = None
    """Rows of a class that the model does not know. They count as wrong."""
    arrmse: float | None = None
    deviance: float | None = None
    """For counts, the mean Poisson deviance."""
    by_target: tuple[TargetMetrics, ...] | None = None
    by_class: tuple[TargetMetrics, ...] | None = None
    """With more than two classes."""
    curves: tuple[Curves, ...] = ()

    @property
    def followed(self) -> float | None:
        """The one score by which a stream is followed: accuracy, RMSE or, for several targets, aRRMSE."""
        if self.rmse is None:
            return self.accuracy
        return self.arrmse if len(self.by_target or ()) > 1 else self.rmse


@dataclass(frozen=True, kw_only=True)
class Findings:
    """What a report holds beyond the training itself. It stays with the coordinator: no site is sent it."""

    cohort: Cohort | None = None
    explanation: Explanation | None = None
    site_validation: dict[str, Metrics] | None = None
    """Each site's scores under a model that was trained without it."""
    site_groups: list[list[str]] | None = None
    """The sites that were left out together. None if each was left out alone."""
    linear_site_validation: dict[str, Metrics] | None = None
    linear_holdout: Metrics | None = None
    """The scores of an ordinary regression on the same rows, for comparison."""
    own_models: dict[str, str | None] | None = field(default=None, compare=False)
    """For each local site, the path of its own model. None says to use the shared one there."""


@dataclass(frozen=True)
class Against:
    """A model beside the score in a column, on the same rows."""

    column: str
    rows: int
    score: str
    """Its name in `Scores`."""
    model: float
    other: float
    difference: float
    low: float | None = None
    high: float | None = None
    """The 95% interval of the difference, paired over the people."""


@dataclass(frozen=True, kw_only=True)
class Evaluation(Metrics):
    """The scores of a finished model, and whose rows they cover."""

    site_names: tuple[str, ...] = field(compare=False)
    by_site: dict[str, Metrics] | None = None
    by: str | None = None
    by_group: dict[str, Metrics] | None = None
    """By the levels of the column `by`."""
    against: Against | None = None
    exclusions: tuple[Exclusion, ...] = ()
    findings: Findings = Findings()
    masked: bool = field(default=False, compare=False)
    bytes_by_request: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    revealed: tuple[str, ...] = ()
    """These three say what left the sites, as those of a `Summary` do."""
    privacy: Guarantee | None = None

    @property
    def across_sites(self) -> dict[str, Summarised]:
        return across((self.by_site or {}).values())


@dataclass(frozen=True, kw_only=True)
class Coefficient:
    """One term of a linear model, per unit of its column as that was written, on the scale of the link."""

    name: str
    level: str | None = None
    reference: str | None = None
    """The level that this one is compared with."""
    output: str | None = None
    """With several targets or classes, the one that it belongs to."""
    estimate: float
    se: float | None = None
    low: float | None = None
    high: float | None = None
    """With `low`, the 95% interval. A penalised fit has none, and nor has a separated term."""
    p: float | None = None
    """Wald's, two-sided."""


@dataclass(frozen=True, kw_only=True)
class Update:
    """A model's place in a stream."""

    options: StreamOptions
    number: int
    """Zero for the first model."""
    previous: Metrics | None
    """The scores of the model before, on the rows that are new in this one."""


Fitted = Literal["intercept", "calibration", "columns", "neurons", "alone", "baseline"]
_FITTED: dict[Fitted, str] = {
    "intercept": "the shared one with a new intercept",
    "calibration": "the shared one, recalibrated",
    "columns": "the shared one with a new intercept and new slopes",
    "neurons": "the shared one with new weights",
    "alone": "trained on its rows alone",
    "baseline": "the shared one with a new baseline hazard",
}


@dataclass(frozen=True)
class Origin:
    """How a site's own model came about."""

    shared: str
    """The shared model's fingerprint."""
    fitted: Fitted
    gain: float
    """The share of the shared model's loss that it saves on the site's validation rows."""

    def __str__(self) -> str:
        return f"{_FITTED[self.fitted]}, and has {self.gain:.1%} less loss there than the shared model"


@dataclass(frozen=True, kw_only=True)
class Summary:
    options: TrainingOptions
    site_names: tuple[str, ...]
    rows: RowCounts
    scale: float | None = None
    C: float | None = None
    lambda1: float | None = None
    objective: float | None = None
    gap: float | None = None
    """A bound on (objective - pooled optimum) / objective. Plain ELM has none."""
    converged: bool | None = None
    primal_residual: float | None = None
    dual_residual: float | None = None
    gaps: tuple[float, ...] = ()
    """The gap after each round of the final solve."""
    rounds: int = 0
    """All exchanges with the sites, tuning included."""
    candidates: tuple[Candidate, ...] = ()
    holdout: Metrics | None = None
    held_out: tuple[HeldOut, ...] = ()
    marks: tuple[int, ...] = field(default=(), compare=False)
    """By these a site can tell that it is scoring the very rows that it trained on."""
    masked: bool = False
    bytes_by_request: tuple[tuple[str, int], ...] = ()
    """What one site sent on average, by the request that it answered."""
    revealed: tuple[str, ...] | None = None
    """The optional parts of those replies that were sent, as `REQUEST.field`. Early models do not say."""
    seconds: float = 0.0
    warnings: tuple[str, ...] = ()
    update: Update | None = None
    history: tuple[Entry, ...] = ()
    """A stream's latest updates, this one last."""
    coefficients: tuple[Coefficient, ...] | None = None
    site_adjusted_coefficients: tuple[Coefficient, ...] | None = None
    """Those of the same regression with an intercept for each site."""
    incomplete_rows: int | None = None
    """Those that a regression skipped for a gap. None if it was to fill gaps."""
    standard_errors: Errors | None = None
    events: int | None = None
    """With --duration, the training rows that have one. None under --weight."""
    proportional_hazards: dict[str, float] | None = None
    """For a linear Cox model, the p value of a trend in each column's hazard ratio, and in all together."""
    date: str | None = None
    """The day of the training, in UTC."""
    exclusions: tuple[Exclusion, ...] = ()
    findings: Findings = Findings()
    privacy: Guarantee | None = None
    """With one, the count of rows is noisy. No setting is tuned, and no solver's figure or duration kept."""
    origin: Origin | None = None
    """Only a site's own model has one."""

    @property
    def own_models(self) -> dict[str, str | None] | None:
        return self.findings.own_models

    @property
    def validated_by(self) -> str | None:
        """Such as `time`, or `rows, groups` where the sites differ. Early and private models do not say."""
        return ", ".join(each.unit for each in self.held_out) or None

    @property
    def site_validation(self) -> dict[str, Metrics] | None:
        return self.findings.site_validation

    @property
    def bytes_per_site(self) -> int:
        return sum(size for _, size in self.bytes_by_request)
