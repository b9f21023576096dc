"""All that a site under a privacy budget will sum.

In each noisy request, a row adds a vector of length at most 1 to the sums. The site sees to that itself,
whatever the request holds, and sizes its noise by the request's cost `rho`. m is the number of outputs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array
from fedelm.features.private import Basis
from fedelm.federation.protocol.catalogue import T, Use, carried, declare
from fedelm.federation.protocol.intent import Analysis
from fedelm.federation.protocol.limits import (
    LARGE,
    MAX_ALL_LEVELS,
    MAX_EDGES,
    at_most,
    check_texts,
    sound,
)
from fedelm.federation.protocol.private.accounting import LEAST_RHO, MOST_RHO
from fedelm.federation.protocol.replies import Assented
from fedelm.model.network import Model
from fedelm.options import MAX_SITES
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema

MAX_PRIVATE_COLUMNS = 1_000
MAX_OUTPUTS = 100
MAX_NOISY_SUMS = 2**20
SHARPENINGS = np.geomspace(0.4, 4, 7)
"""The factors on the scores of several classes, among which calibration interpolates."""
WIDEST = 4.0
"""A regression's targets and errors count for at most this many of the model's target spreads."""
WORST_SURPRISE = 6.0
"""The most that one row adds to the log loss."""
ERROR_KNOTS = 0.1 * np.sinh(np.linspace(-5, 5, 21))
"""In target spreads."""


@declare(
    reveals="Only that each site has the dictionary's columns, and enough of its budget left for the run.",
    grant="allow_private",
    uses=lambda request: Use(replace(request.schema, options=request.options)),
    max_bytes=LARGE,
    serves=("train", "describe", "evaluate"),
)
@dataclass(frozen=True)
class Propose(Assented):
    """Opens a private run, and costs nothing. So a site that would refuse does so before any has paid."""

    schema: Schema
    """It may lack a target."""
    unit: tuple[str, ...]
    """The columns that make a group, which then counts as one row."""
    planned: float
    """The cost of all the requests to come."""
    honest: int
    """The number of sites whose noise together must be enough."""

    @property
    def options(self) -> ColumnOptions:
        return replace(self.schema.options, group=self.unit, weight=None)

    def check(self) -> None:
        schema = self.schema
        check_texts(self.unit, MAX_PRIVATE_COLUMNS, "columns in --group")
        at_most(len(schema.features), MAX_PRIVATE_COLUMNS, "columns in a private run", "--ignore some")
        at_most(schema.outputs, MAX_OUTPUTS, "classes or targets in a private run")
        sound(0 < self.planned <= MOST_RHO, 1 <= self.honest <= MAX_SITES)
        # Otherwise a row's label could be read as a class that the sums have no place for.
        sound(bool(schema.options.positive) or not schema.negative)


@dataclass(frozen=True)
class NoisySums:
    sums: Array


@dataclass(frozen=True)
class Noisy:
    rho: float

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    def blank(self) -> NoisySums:
        return NoisySums(np.zeros(self.shape))

    def check(self) -> None:
        sound(LEAST_RHO <= self.rho <= MOST_RHO)
        at_most(math.prod(self.shape), MAX_NOISY_SUMS, "noisy sums in a reply", "use fewer levels or classes")


def _check_basis(basis: Basis) -> None:
    for knots in basis.knots:
        sound(knots.ndim == 1 and 1 <= len(knots) <= MAX_EDGES and bool(np.all(knots[1:] > knots[:-1])))
    sound(all(0 <= count <= MAX_ALL_LEVELS for count in basis.levels))


def _noisy(reveals: str, *serves: Analysis) -> Callable[[type[T]], type[T]]:
    return declare(
        reveals=f"With noise: {reveals}",
        grant="allow_private",
        uses=lambda request: replace(carried(request), schema=None),  # They read the proposed columns.
        narrow=("sums",),
        serves=serves,
    )


@_noisy("a histogram of each column, overall or in each class.", "train", "describe")
@dataclass(frozen=True)
class NoisyCounts(Noisy):
    basis: Basis
    """It covers the targets too, each as the last of its kind of column."""
    groups: int
    """The number of classes, to count each apart, or 1."""

    @property
    def gain(self) -> float:
        """What one row counts for."""
        return float((1 + len(self.basis.columns)) ** -0.5)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.groups, self.basis.size

    def check(self) -> None:
        _check_basis(self.basis)
        sound(self.groups >= 1)
        super().check()


@_noisy("the total of an additive model's residuals in each bin of each column.", "train")
@dataclass(frozen=True)
class NoisyGradient(Noisy):
    basis: Basis
    weights: Array
    """Cells x m."""
    gains: Array
    """What a residual counts for in each cell. The reply leaves out the cells where that is zero."""
    scaling: Array
    """2 x m: the centres and the spreads of the targets."""

    @property
    def shape(self) -> tuple[int, ...]:
        return int(np.count_nonzero(self.gains)), self.weights.shape[1]

    def check(self) -> None:
        _check_basis(self.basis)
        sound(self.weights.ndim == 2, self.gains.shape == self.weights.shape[:1] == (self.basis.size,))
        sound(self.scaling.shape == (2, self.weights.shape[1]), bool(self.gains[0]))
        super().check()


@dataclass(frozen=True)
class OfModel(Noisy):
    model: Model
    edges: Array
    """Between the bins of a prediction: its log odds, or its value in target spreads."""

    @property
    def parts(self) -> dict[str, tuple[tuple[int, ...], float]]:
        """The shape of each part of the sums, and what a value of 1 counts for in it."""
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(math.prod(shape) for shape, _ in self.parts.values()),)

    def _bins(self, share: float) -> tuple[tuple[int, ...], float]:
        """m x bins x (rows, total of the targets). A target is -1 or 1, or is a share of `WIDEST`."""
        outputs = self.model.schema.outputs
        return (outputs, len(self.edges) + 1, 2), math.sqrt(share / (2 * outputs))

    def check(self) -> None:
        model = self.model
        sound(self.edges.ndim == 1 and len(self.edges) <= MAX_EDGES, bool(np.all(np.diff(self.edges) > 0)))
        # On a line that does not rise, `np.interp` gives a row a value that depends on the row before.
        sound(model.layer.warp is None or bool(np.all(np.diff(model.layer.warp[:, :, 0]) >= 0)))
        sound(model.encoding.exposure is None, model.schema.task == "regression" or bool(model.sharpness))
        super().check()


@_noisy("the rows and their outcomes in bins of the prediction, and a histogram of the errors.", "train")
@dataclass(frozen=True)
class NoisyCalibration(OfModel):
    @property
    def parts(self) -> dict[str, tuple[tuple[int, ...], float]]:
        schema = self.model.schema
        if len(schema.classes) > 2:
            # For each sharpening, the rows predicted rightly less the probabilities of the predictions.
            return {"modesty": (SHARPENINGS.shape, len(SHARPENINGS) ** -0.5)}
        if schema.task != "regression":
            return {"bins": self._bins(1)}
        errors = (schema.outputs, len(ERROR_KNOTS) + 1), math.sqrt(0.3 / schema.outputs)
        return {"bins": self._bins(0.7), "errors": errors}


@_noisy(
    "the totals behind a model's scores, and the rows of each class in bins of the prediction.", "evaluate"
)
@dataclass(frozen=True)
class NoisyScores(OfModel):
    threshold: float | None = None

    @property
    def parts(self) -> dict[str, tuple[tuple[int, ...], float]]:
        schema = self.model.schema
        if schema.task == "regression":
            # 1; the error, the target and their squares; and whether the row is covered, and is clipped.
            return {"moments": ((schema.outputs, 7), (7 * schema.outputs) ** -0.5)}
        labels, classes = len(schema.targets), max(len(schema.classes), 2)
        return {
            "bins": self._bins(0.55),
            "hits": ((labels, classes, 2), math.sqrt(0.25 / labels)),  # True class x (wrong, right).
            "losses": ((2,), math.sqrt(0.1)),  # The Brier score and the log loss, as shares of their most.
        }

    def check(self) -> None:
        sound(self.threshold is None or 0 < self.threshold < 1)
        super().check()
