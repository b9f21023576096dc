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
MOST_BANDS = 10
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
    """For each output, the total rank of its positive rows. It gives the AUC where bins are joined."""
    mass: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    """For a weighted regression, the rows' weight. All the sums above but `rows` use the weights."""
    counted: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    """For weighted classes, the confusion matrix without weights, which shows whether a cell is thin."""
    design: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    """For classes, the design effect times the weight, and the weight."""
    trained: Array = field(default_factory=lambda: np.zeros(0), kw_only=True)
    """The sites whose rows are the very ones that the model was trained on."""


def without_targets(schema: Schema) -> Schema:
    """The schema for rows that need no target or weight."""
    options = replace(schema.options, target=(), positive=(), duration=None, weight=None)
    return Schema(options=options, task="regression", targets=(), features=schema.features)


@dataclass(frozen=True)
class Binning:
    model: Model
    holdout: float | None
    """Score the rows that this share holds back, or all rows, which in a stream are the new ones."""
    edges: Array | None = None
    """Outputs x edges between the bins, where `SCORE_EDGES` are too coarse."""
    by_probability: bool = False
    """Among several classes, bin the log probabilities, even if the model ranks its rows by their scores."""

    @property
    def bins(self) -> tuple[int, int]:
        return self.model.schema.outputs, 1 + (SCORE_EDGES if self.edges is None else self.edges).shape[-1]

    def check(self) -> None:
        if self.edges is not None:
            sound(self.edges.ndim == 2 and len(self.edges) == self.model.schema.outputs)
            at_most(self.edges.shape[1], MAX_SCORE_EDGES, "edges in a histogram")


def _are_places(places: Array, shape: tuple[int, ...]) -> bool:
    return places.shape == shape and bool(np.all((places >= 0) & (places < shape[1])))


@dataclass(frozen=True)
class ScoreCounts:
    everyone: Array
    """Rows and people."""
    rows: Array
    people: Array
    """Both are outputs x bins. The rows count by their weights."""
    called: Array
    """Targets x classes: the people who are predicted to have each."""


@declare(
    reveals="A histogram of a model's scores, and the people in each predicted class. No outcome is in them.",
    uses=lambda request: replace(carried(request), schema=request.schema),
    narrow=("rows", "people", "called"),
    serves=(*SCORING, "explain"),
    release=(checks.scored(lambda case: case.answer.everyone[0]),),
    alone=True,
)
@dataclass(frozen=True)
class CountScores(Binning):
    into: Array | None = None
    """Outputs x bins: the bin in which each bin's rows count."""
    labelled: bool = True
    """Whether the rows must have a target."""

    @property
    def schema(self) -> Schema:
        return self.model.schema if self.labelled else without_targets(self.model.schema)

    def blank(self) -> ScoreCounts:
        schema = self.schema
        called = (0, 0) if schema.task == "regression" else (len(schema.targets), max(len(schema.classes), 2))
        return ScoreCounts(*zeros(2, self.bins, self.bins, called))

    def check(self) -> None:
        super().check()
        sound(self.into is None or _are_places(self.into, self.bins))


@dataclass(frozen=True)
class Joins:
    into: Array
    called: Array
    """The bin in which each bin's rows count, and likewise each target's predicted classes."""
    ranks: Array | None
    """Outputs x bins: the rows that lie below each bin's middle. Without them, no log loss is sent either."""


@declare(
    reveals="The number, weight and design effect of the rows scored, and the sites whose rows trained.",
    extras=SCORES,
    narrow=("confusion", "histograms"),
    serves=SCORING,
    release=(checks.scored(lambda case: case.answer.rows[0] - case.answer.rows[2]),),
    alone=True,
)
@dataclass(frozen=True)
class Score(Binning):
    joins: Joins | None = None
    whole: bool = False
    """Whether the last three fields of the reply are wanted."""

    def check(self) -> None:
        super().check()
        if (joins := self.joins) and (confusion := self.blank().confusion).size:
            sound(_are_places(joins.into, self.bins), _are_places(joins.called, confusion.shape[:2]))
            sound(joins.ranks is None or joins.ranks.shape == self.bins)

    def blank(self) -> ScoreSums:
        schema, trained = self.model.schema, np.zeros(int(self.whole))
        weighted, counts = bool(schema.options.weight or self.model.horizon), self.model.link == "log"
        if schema.task == "regression":
            sums = zeros(3, (3, schema.outputs), 0, 0, int(counts))
            return ScoreSums(*sums, mass=np.zeros(int(weighted)), trained=trained)
        classes = max(len(schema.classes), 2)
        confusion = (len(schema.targets), classes, classes)
        ranks = np.zeros(schema.outputs * bool(self.joins and self.joins.ranks is not None))
        counted, design = zeros(confusion if weighted and self.whole else 0, 2 * self.whole)
        sums = zeros(3, 0, confusion, (schema.outputs, 2, self.bins[1]), 1)
        return ScoreSums(*sums, ranks=ranks, counted=counted, design=design, trained=trained)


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
