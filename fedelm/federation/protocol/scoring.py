"""The requests that calibrate, score and deliver a model."""

from dataclasses import dataclass, field, replace

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.federation.protocol import checks
from fedelm.federation.protocol.catalogue import Extra, Use, carried, declare
from fedelm.federation.protocol.intent import SCORING
from fedelm.federation.protocol.limits import MAX_TARGETS, at_most, sound
from fedelm.federation.protocol.replies import Done
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.intervals import MOST_BANDS
from fedelm.model.network import Model
from fedelm.optim.folds import Folds
from fedelm.tables.schema import Schema

DECISION = np.finfo(float).tiny
"""Of two classes, the second is predicted from this score on."""
SCORE_EDGES = np.tan(np.pi * (np.arange(1, 1024) / 1023 - 0.5))
"""Scores cluster between the codes -1 and +1; the tangent gives the tails bins too."""
SCORE_EDGES[len(SCORE_EDGES) // 2] = DECISION
MAX_SCORE_EDGES = 8192
ERROR_EDGES = 1e-6 * np.sinh(np.linspace(-21, 21, 1400))
"""Each bin is 3% wider than the last, from a millionth of the targets' spread to hundreds of them."""
PREDICTION_EDGES = 1e-2 * np.sinh(np.linspace(-20, 20, 800))
SHARPNESS_GRID = np.geomspace(0.25, 32, 57)


@dataclass(frozen=True)
class LogLosses:
    by_sharpness: Array
    """The out-of-fold log loss for each value of `SHARPNESS_GRID` and each target."""


@declare(
    reveals="The log loss on the validation rows, for a range of sharpness.",
    limits=lambda request: sound(request.Z.ndim == 3, 1 <= request.targets <= MAX_TARGETS),
)
@dataclass(frozen=True)
class Calibrate:
    Z: Array
    layer: HiddenLayer
    targets: int

    def blank(self) -> LogLosses:
        return LogLosses(np.zeros((len(SHARPNESS_GRID), self.targets)))


@dataclass(frozen=True)
class ErrorCounts:
    histograms: Array
    """Targets x bands x bins: the weight of the validation rows, by their error."""
    predictions: Array
    """Targets x bins: the same by their prediction, while there is one band."""


@declare(
    reveals="Histograms of the validation rows' predictions, and of their errors in up to ten bands.",
    grant="allow_intervals",
    narrow=("histograms", "predictions"),
)
@dataclass(frozen=True)
class CountErrors:
    """For prediction intervals. Each row is judged by the weights of its own fold, if there are several."""

    Z: Array
    layer: HiddenLayer
    folds: Folds
    cuts: Array
    """Targets x the predictions that lie between the bands."""

    def blank(self) -> ErrorCounts:
        (targets, cuts), bins = self.cuts.shape, len(PREDICTION_EDGES) + 1
        return ErrorCounts(*zeros((targets, cuts + 1, len(ERROR_EDGES) + 1), (targets, bins * (not cuts))))

    def check(self) -> None:
        sound(self.Z.ndim == 3, self.cuts.ndim == 2)
        sound(len(self.cuts) == self.Z.shape[2], self.cuts.shape[1] < MOST_BANDS)


SCORES = {
    "errors": Extra("The squared errors or the deviance, and the targets' mean and variance."),
    "confusion": Extra("The confusion matrix and the log loss."),
    "histograms": Extra("Histograms of the scores in each class, and the sum of its ranks."),
}


@dataclass(frozen=True)
class ScoreSums:
    rows: Array
    """Rows scored, skipped for a missing target, and of an unknown class."""
    errors: Array
    """Regression: the sums of squared errors, of the targets and of their squares, on the encoded scale."""
    confusion: Array
    """Targets x true class x predicted class."""
    histograms: Array
    """Outputs x (negative, positive) x bins: counts of scores."""
    log_loss: Array
    """Or, for counts, half the deviance."""
    ranks: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    """Outputs x (negative, positive): the rows' total rank. It gives the AUC where bins are joined."""
    mass: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    """For a weighted regression, the rows' weight. All the sums above but `rows` use the weights."""
    counted: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    """For weighted classes, the confusion matrix without weights, which shows whether a cell is thin."""
    design: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    """For classes, the design effect times the weight, and the weight."""
    trained: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    """The sites whose rows are the very ones that the model was trained on."""
    right: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    """The weight of the rows that are predicted rightly, where joined classes hide it in the matrix."""


def without_targets(schema: Schema) -> Schema:
    """The schema for rows that need no target or weight."""
    options = replace(schema.options, target=(), positive=(), duration=None, weight=None)
    return Schema(options=options, task="regression", targets=(), features=schema.features)


@dataclass(frozen=True)
class Scoring:
    model: Model
    holdout: float | None
    """Score the rows that this share holds back, or all rows, which in a stream are the new ones."""
    between: tuple[float, ...] = field(default=(), kw_only=True)
    """Two times around the model's horizon. The outcome is then a mix of those at the two."""

    def check(self) -> None:
        if self.between:
            start, end = self.between
            sound(0 <= start < (self.model.horizon or 0) <= end)


@dataclass(frozen=True)
class Joins:
    into: Array
    """Outputs x cells: the cell in which each cell's rows count.

    The cells are the bins; or the bins of each predicted class in turn; or none, for no histogram at all.
    """
    called: Array
    """Targets x classes: likewise for the predicted classes."""


@dataclass(frozen=True)
class Binning(Scoring):
    """Several classes are binned by their log probabilities, and a time to an event by its log hazard."""

    edges: Array | None = None
    """Outputs x edges between the bins, where `SCORE_EDGES` are too coarse."""
    joins: Joins | None = None

    @property
    def bins(self) -> tuple[int, int]:
        return self.model.schema.outputs, 1 + (SCORE_EDGES if self.edges is None else self.edges).shape[-1]

    @property
    def cells(self) -> int:
        """For each output, before any are joined."""
        return max(self.bins[1], self.joins.into.shape[1] if self.joins else 0)

    @property
    def classes(self) -> tuple[int, int]:
        schema = self.model.schema
        return (0, 0) if schema.task == "regression" else (len(schema.targets), max(len(schema.classes), 2))

    def check(self) -> None:
        super().check()
        outputs, bins = self.bins
        if self.edges is not None:
            sound(self.edges.ndim == 2 and len(self.edges) == outputs)
            at_most(self.edges.shape[1], MAX_SCORE_EDGES, "edges in a histogram")
        if joins := self.joins:
            sound(joins.into.shape in [(outputs, bins * sides) for sides in (0, 1, self.classes[1])])
            sound(joins.called.shape == self.classes)
            sound(*(np.all((own >= 0) & (own < own.shape[1])).item() for own in (joins.into, joins.called)))


@dataclass(frozen=True)
class ScoreCounts:
    """Only counts. A weight could be somebody's own, and under censoring would tell of their follow-up."""

    everyone: Array
    """Rows and people."""
    rows: Array
    people: Array
    """Outputs x bins. Given joins, only the people are counted, in the joined cells."""
    called: Array
    classes: Array
    """Targets x classes: the people who are predicted to have each, and those who have it."""


@declare(
    reveals="A histogram of a model's scores, and the people in each class and each predicted class.",
    uses=lambda request: replace(carried(request), schema=request.schema),
    serves=(*SCORING, "explain"),
    release=(checks.scored(lambda case: case.answer.everyone[0]),),
    alone=True,
)
@dataclass(frozen=True)
class CountScores(Binning):
    labelled: bool = True
    """Whether the rows must have a target."""

    @property
    def schema(self) -> Schema:
        return self.model.schema if self.labelled else without_targets(self.model.schema)

    def blank(self) -> ScoreCounts:
        bins = (0, self.joins.into.shape) if self.joins else (self.bins, self.bins)
        classes = [self.classes if self.labelled else (0, 0)] * 2
        return ScoreCounts(np.zeros(2), *(np.zeros(shape, np.int32) for shape in (*bins, *classes)))


@declare(
    reveals="The number, weight and design effect of the rows scored, and the sites whose rows trained.",
    extras=SCORES,
    narrow=("confusion", "histograms", "counted"),
    serves=SCORING,
    release=(checks.scored(lambda case: case.answer.rows[0] - case.answer.rows[2]),),
    alone=True,
)
@dataclass(frozen=True)
class Score(Binning):
    ranks: Array | None = None
    """Outputs x bins: the share of rows below each one's middle. Joins without these get no log loss."""
    right: bool = False
    whole: bool = False
    """Whether the reply is to have `right`; and `counted`, `design` and `trained`."""

    def check(self) -> None:
        super().check()
        sound(self.ranks is None or self.ranks.shape == self.bins)

    def blank(self) -> ScoreSums:
        schema, trained = self.model.schema, np.zeros(int(self.whole))
        weighted, counts = bool(schema.options.weight or self.model.horizon), self.model.link == "log"
        if schema.task == "regression":
            sums = zeros(3, (3, schema.outputs), 0, 0, int(counts))
            return ScoreSums(*sums, mass=np.zeros(int(weighted)), trained=trained)
        confusion, bins = (*self.classes, self.classes[1]), self.bins[1]
        ranks, right = zeros(0 if self.ranks is None else (schema.outputs, 2), int(self.right))
        counted, design = zeros(confusion if weighted and self.whole else 0, 2 * self.whole)
        sums = zeros(
            3, 0, confusion, (schema.outputs, 2, 1 if self.joins and not self.joins.into.size else bins), 1
        )
        return ScoreSums(*sums, ranks=ranks, counted=counted, design=design, trained=trained, right=right)


@declare(
    reply=Done,
    reveals="Only that the site has the model.",
    uses=lambda request: Use(request.model.schema, request.largest_layer),
    release=(),
)
@dataclass(frozen=True)
class Deliver:
    """The finished model, for the site to keep."""

    model: Model

    @property
    def largest_layer(self) -> int:
        """The site goes on to train a model of its own with the same options."""
        return max(self.model.neurons_kept, self.model.summary.options.neurons)
