"""The record of a training run that a model carries, and the scores of a model on some rows."""

from dataclasses import dataclass

from fedelm.options import StreamOptions, TrainingOptions


@dataclass(frozen=True)
class RowCounts:
    training: int
    holdout: int
    skipped: int
    """Rows that lack a target, or have a class that no site named."""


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
class TargetMetrics:
    """The scores of one regression target, or of one label among several."""

    name: str
    rmse: float | None = None
    r2: float | None = None
    rrmse: float | None = None
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    auc: float | None = None


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """Scores over rows. Those that do not apply, or are undefined on these rows, are None."""

    rows: int
    skipped_rows: int
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    auc: float | None = None
    log_loss: float | None = None
    classes: tuple[str, ...] | None = None
    confusion: tuple[tuple[int, ...], ...] | None = None
    """Counts by true class (rows) and predicted class (columns)."""
    unknown_class_rows: int | None = None
    """Rows of a class that the model does not know. They count as wrong."""
    rmse: float | None = None
    r2: float | None = None
    arrmse: float | None = None
    deviance: float | None = None
    """For counts, the mean Poisson deviance."""
    by_target: tuple[TargetMetrics, ...] | None = None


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
    """With `low`, the 95% interval. A penalised or a separated fit has none."""


@dataclass(frozen=True, kw_only=True)
class Update:
    """A model's place in a stream."""

    options: StreamOptions
    number: int
    """Zero for the first model."""
    previous: Metrics | None
    """The scores of the model before, on the rows that are new in this one."""


@dataclass(frozen=True, kw_only=True)
class Summary:
    options: TrainingOptions
    site_names: tuple[str, ...]
    rows: RowCounts
    scale: float
    C: float
    lambda1: float
    objective: float
    gap: float | None
    """A bound on (objective - pooled optimum) / objective. Plain ELM has none."""
    converged: bool
    primal_residual: float
    dual_residual: float
    gaps: tuple[float, ...]
    """The gap after each round of the final solve."""
    rounds: int
    """All exchanges with the sites, tuning included."""
    candidates: tuple[Candidate, ...] = ()
    holdout: Metrics | None = None
    masked: bool = False
    bytes_by_request: tuple[tuple[str, int], ...] = ()
    """What one site sent on average, by the request that it answered."""
    revealed: tuple[str, ...] | None = None
    """The optional parts of those replies that were sent, as `REQUEST.field`. Early models do not say."""
    seconds: float = 0.0
    warnings: tuple[str, ...] = ()
    update: Update | None = None
    coefficients: tuple[Coefficient, ...] | None = None

    @property
    def bytes_per_site(self) -> int:
        return sum(size for _, size in self.bytes_by_request)
