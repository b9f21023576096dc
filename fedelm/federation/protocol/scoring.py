"""The requests that calibrate, score and deliver a model."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.federation.protocol import checks
from fedelm.federation.protocol.catalogue import Extra, Use, declare
from fedelm.federation.protocol.intent import SCORING
from fedelm.federation.protocol.limits import MAX_TARGETS, at_most, sound
from fedelm.federation.protocol.replies import Done
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.network import Model
from fedelm.optim.folds import Folds

SCORE_EDGES = np.tan(np.pi * (np.arange(1, 1024) / 1023 - 0.5))
"""Scores cluster between the codes -1 and +1; the tangent gives the tails bins too."""
MAX_SCORE_EDGES = 8192
ERROR_EDGES = 1e-6 * np.sinh(np.linspace(-21, 21, 1400))
"""Each bin is 3% wider than the last, from a millionth of the targets' spread to hundreds of them."""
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
    """Targets x bins: the weight of the validation rows, by their error."""


@declare(
    reveals="A histogram of each target's errors on the validation rows.",
    grant="allow_intervals",
    limits=lambda request: sound(request.Z.ndim == 3),
    narrow=("histograms",),
)
@dataclass(frozen=True)
class CountErrors:
    """For prediction intervals. Each row is judged by the weights of its own fold, if there are several."""

    Z: Array
    layer: HiddenLayer
    folds: Folds

    def blank(self) -> ErrorCounts:
        return ErrorCounts(np.zeros((self.Z.shape[2], len(ERROR_EDGES) + 1)))


SCORES = {
    "errors": Extra("The squared errors or the deviance, and the targets' mean and variance."),
    "confusion": Extra("The confusion matrix and the log loss."),
    "histograms": Extra("Histograms of the scores in each class."),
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


@declare(
    reveals="The number of rows scored.",
    extras=SCORES,
    narrow=("confusion", "histograms"),
    serves=SCORING,
    release=(checks.scored(lambda case: case.answer.rows[0] - case.answer.rows[2]),),
    alone=True,
)
@dataclass(frozen=True)
class Score:
    model: Model
    holdout: float | None
    """Score the rows that this share holds back, or all rows."""
    edges: Array | None = None
    """Outputs x edges between the bins, where `SCORE_EDGES` are too coarse."""
    by_probability: bool = False
    """Among several classes, bin the log probabilities, even if the model ranks its rows by their scores."""

    def check(self) -> None:
        if self.edges is not None:
            sound(self.edges.ndim == 2 and len(self.edges) == self.model.schema.outputs)
            at_most(self.edges.shape[1], MAX_SCORE_EDGES, "edges in a histogram")

    def blank(self) -> ScoreSums:
        schema = self.model.schema
        if schema.task == "regression":
            return ScoreSums(*zeros(3, (3, schema.outputs), 0, 0, int(self.model.link == "log")))
        classes = max(len(schema.classes), 2)
        confusion = (len(schema.targets), classes, classes)
        bins = 1 + (SCORE_EDGES if self.edges is None else self.edges).shape[-1]
        return ScoreSums(*zeros(3, 0, confusion, (schema.outputs, 2, bins), 1))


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
