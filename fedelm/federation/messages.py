"""Everything that can cross the wire.

The coordinator sends each request to all sites. A site answers most with `Sums`: arrays added up over its
rows, whose shapes the request alone decides. They leave as a `Share`, and the coordinator uses only their
total. Nothing else leaves a site but a `Greeting`, a `Description`, `Done` or a `Fault`, and the engine's
sign of life, which holds the number of rows read so far.

Shapes: L neurons (the intercept first, if there is one), K problems solved together, m outputs.
"""

from dataclasses import dataclass
from typing import ClassVar, Generic, Literal, TypeVar

import numpy as np

from fedelm.arrays import Array
from fedelm.federation.folds import PARTS, SLICES, Folds
from fedelm.hidden import HiddenLayer
from fedelm.model import Model
from fedelm.optim.anderson import MEMORY
from fedelm.optim.linear import packed_size
from fedelm.options import Loss, Precision
from fedelm.tables.description import Description
from fedelm.tables.encoding import Encoding, possible_inputs
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema

PROTOCOL = 1

MAX_COVARIANCE_INPUTS = 512
STREAM_BYTES = 16
AUC_BINS = 1024
CASE_BINS = 1024
SHARPNESS_GRID = np.geomspace(0.25, 32, 57)


@dataclass(frozen=True)
class Sums:
    NARROW: ClassVar[tuple[str, ...]] = ()
    """The fields that travel in the narrow fixed-point form."""


S = TypeVar("S", bound=Sums)


class SumRequest(Generic[S]):
    def blank(self) -> S:
        """The reply of a site without rows. It fixes the shape of every reply."""
        raise NotImplementedError


def _zeros(*shapes: int | tuple[int, ...]) -> list[Array]:
    return [np.zeros(shape) for shape in shapes]


# Opening a run


@dataclass(frozen=True)
class Hello:
    """Begins an epoch: the site forgets all state and makes a new key."""

    protocol: int


@dataclass(frozen=True)
class Greeting:
    name: str
    protocol: int
    public_key: bytes


@dataclass(frozen=True)
class Peers:
    """All the sites of this epoch, with their public keys if replies are to be masked."""

    names: tuple[str, ...]
    keys: tuple[bytes, ...]


@dataclass(frozen=True)
class Describe:
    """Asks for a `Description`: column names and kinds, levels and, once the task is set, classes.

    In a stream's update the site describes only the target, by its classes.
    """

    columns: ColumnOptions


# Agreeing on the encoding


@dataclass(frozen=True)
class ColumnSums(Sums):
    rows: Array
    """Training, held-out and skipped rows."""
    present: Array
    """The weight of the training rows that have a value, for each possible input and then each target."""
    totals: Array
    """The weighted sum of those values."""
    classes: Array
    """The weight of each class."""
    magnitudes: Array
    """Two rows: the logarithm of each column's root mean square, and 1 where the column has one."""


@dataclass(frozen=True)
class SumColumns(SumRequest[ColumnSums]):
    schema: Schema
    holdout: float

    def blank(self) -> ColumnSums:
        columns = len(possible_inputs(self.schema)) + len(self.schema.targets)
        return ColumnSums(*_zeros(3, columns, columns, len(self.schema.classes), (2, columns)))


@dataclass(frozen=True)
class Deviations(Sums):
    squares: Array
    """The weighted sums of squared distances from the pooled means."""


@dataclass(frozen=True)
class SumDeviations(SumRequest[Deviations]):
    means: Array
    magnitudes: Array
    """Their total, from which a site can tell whether it uses another unit than its peers."""

    def blank(self) -> Deviations:
        return Deviations(np.zeros_like(self.means))


@dataclass(frozen=True)
class TargetCounts(Sums):
    below: Array
    """The weight of the training rows whose target is at most each edge."""


@dataclass(frozen=True)
class CountTargets(SumRequest[TargetCounts]):
    """For robust losses, which centre and scale the targets by quantiles."""

    edges: Array
    """Targets x edges."""

    def blank(self) -> TargetCounts:
        return TargetCounts(np.zeros_like(self.edges))


@dataclass(frozen=True)
class CaseCounts(Sums):
    histograms: Array
    """Classes x `CASE_BINS`: the weight of the training rows, by their hash."""


@dataclass(frozen=True)
class CountCases(SumRequest[CaseCounts]):
    """Before `SumClasses`, to learn which classes have enough distinct rows for it."""

    classes: int

    def blank(self) -> CaseCounts:
        return CaseCounts(np.zeros((self.classes, CASE_BINS)))


@dataclass(frozen=True)
class ClassSums(Sums):
    NARROW = ("totals",)
    totals: Array
    """Groups x inputs: the weighted sum of the encoded training rows in each group of classes."""


@dataclass(frozen=True)
class SumClasses(SumRequest[ClassSums]):
    """For a classifier with many inputs, whose hidden layer favours those that separate the classes."""

    encoding: Encoding
    groups: tuple[int, ...]
    """The group of each class. No rare class is alone in one."""

    def blank(self) -> ClassSums:
        return ClassSums(np.zeros((max(self.groups) + 1, len(self.encoding.inputs))))


# The pass over the rows


@dataclass(frozen=True)
class Prepared(Sums):
    NARROW = ("moments", "grams")
    rows: Array
    """The training rows in each part; see `Folds`."""
    mass: Array
    """Their weight."""
    moments: Array
    """With `reveal="moments"`, the triangle of X'X for the encoded inputs X."""
    grams: Array
    """With `reveal="gram"`, the triangle of [1 H T]'[1 H T] for each part in use."""


@dataclass(frozen=True)
class Prepare(SumRequest[Prepared]):
    """The site passes its training rows through a hidden layer, and keeps what the rounds need."""

    encoding: Encoding
    layer: HiddenLayer
    intercept: bool
    loss: Loss
    class_weights: tuple[float, ...]
    folds: Folds
    reveal: Literal["nothing", "moments", "gram"]
    precision: Precision = "double"

    def blank(self) -> Prepared:
        inputs, neurons = self.layer.weights.shape
        moments = packed_size(inputs) if self.reveal == "moments" else 0
        gram = packed_size(1 + neurons + self.encoding.schema.outputs) if self.reveal == "gram" else 0
        parts = len(self.folds.parts) if self.loss == "squared" else 1
        return Prepared(*_zeros(PARTS, PARTS, moments, (parts, gram)))


# The rounds


@dataclass(frozen=True)
class Marginals(Sums):
    NARROW = ("Hc",)
    Hc: Array
    Tc: Array
    """H'c (L x K) and T'c (K x m) for the row weights c, which the certificate needs when lambda2 = 0."""
    sizes: Array
    """For a robust loss's sigma: the sum of the finite log(||t_i|| / c_i), and their count."""
    levels: Array
    """For the rounding error of squared loss: ||T||^2, and the mean of G's diagonal."""


@dataclass(frozen=True)
class Start(SumRequest[Marginals]):
    """The site sets V_j = Z, and its share w_j = equal_share + share_by_mass * (its rows' weight)."""

    Z: Array
    shape: Array | None
    """The triangle of the matrix that P is built from."""
    equal_share: float
    share_by_mass: float

    def blank(self) -> Marginals:
        return Marginals(np.zeros(self.Z.shape[:2]), np.zeros(self.Z.shape[1:]), np.zeros(2), np.zeros(2))


@dataclass(frozen=True)
class Setting:
    """The numbers that a site's factor depends on. P = weight * shape + ridge * I."""

    C: float
    sigma: float
    """The penalty on a robust loss's split; C for squared loss."""
    weight: float
    ridge: float


@dataclass(frozen=True)
class StepSums(Sums):
    NARROW = ("W", "D")
    W: Array
    """w_j V_j after the update, L x K x m."""
    D: Array
    """H_j' Y_j, for robust losses only."""
    loss: Array
    """The loss at Z, for each problem."""
    dual_linear: Array
    dual_square: Array
    dual_overlaps: Array
    """The sums over Y_j that the `Certificate` takes."""
    overlaps: Array
    """The inner products of the newest residual with those in the acceleration's history."""
    squares: Array
    """||B_j - Z||^2, ||B_j||^2 and ||w_j P U_j||^2, for the thesis's residual test."""
    balance: Array
    """w_j ||B_j - Z||_P^2, and for robust losses ||H_j B_j - T_j - E_j||^2 and the squared change in E_j."""


@dataclass(frozen=True)
class Step(SumRequest[StepSums]):
    """One round: the site mixes its history, if asked, and updates B_j and V_j."""

    Z: Array
    mix: Array | None
    slot: int
    setting: Setting
    alpha: float
    robust: bool

    def blank(self) -> StepSums:
        K = self.Z.shape[1]
        return StepSums(
            *_zeros(self.Z.shape, self.Z.shape if self.robust else 0, K, K, K, MEMORY, MEMORY, 3, 3)
        )


# Scoring


@dataclass(frozen=True)
class ValidationSums(Sums):
    losses: Array
    """The weighted loss of each slice of validation rows, under the weights that did not train on it."""


@dataclass(frozen=True)
class Validate(SumRequest[ValidationSums]):
    Z: Array

    def blank(self) -> ValidationSums:
        return ValidationSums(np.zeros(SLICES))


@dataclass(frozen=True)
class LogLosses(Sums):
    by_sharpness: Array
    """The out-of-fold log loss for each value of `SHARPNESS_GRID` and each target."""


@dataclass(frozen=True)
class Calibrate(SumRequest[LogLosses]):
    Z: Array
    layer: HiddenLayer
    targets: int

    def blank(self) -> LogLosses:
        return LogLosses(np.zeros((len(SHARPNESS_GRID), self.targets)))


@dataclass(frozen=True)
class ScoreSums(Sums):
    NARROW = ("confusion", "histograms")
    rows: Array
    """Rows scored, skipped for a missing target, and of an unknown class."""
    errors: Array
    """Regression: the sums of squared errors, of the targets and of their squares, on the encoded scale."""
    confusion: Array
    """Targets x true class x predicted class."""
    histograms: Array
    """Outputs x (negative, positive) x `AUC_BINS` counts of scores."""
    log_loss: Array


@dataclass(frozen=True)
class Score(SumRequest[ScoreSums]):
    model: Model
    holdout: float | None
    """Score the rows that this share holds back, or all rows."""

    def blank(self) -> ScoreSums:
        schema = self.model.schema
        if schema.task == "regression":
            return ScoreSums(*_zeros(3, (3, schema.outputs), 0, 0, 0))
        classes = max(len(schema.classes), 2)
        confusion = (len(schema.targets), classes, classes)
        return ScoreSums(*_zeros(3, 0, confusion, (schema.outputs, 2, AUC_BINS), 1))


@dataclass(frozen=True)
class Deliver:
    """The finished model, for the site to keep."""

    model: Model


# Streams


@dataclass(frozen=True)
class Backlog(Sums):
    ready: Array
    """1 if the site has as many new rows as its rules ask for."""
    rows: Array
    """If it is ready, their number, but no more than `every`."""
    begun: Array
    """1 if the site has already folded this update in, before a kill or a loss."""
    quorums: Array
    """1 in place k - 1, if the site's rules ask for k ready sites."""


@dataclass(frozen=True)
class Poll(SumRequest[Backlog]):
    """The site looks for new rows. Update 0 is the first training, for which it fixes a snapshot."""

    stream: bytes
    number: int
    sites: int
    every: int

    def blank(self) -> Backlog:
        return Backlog(*_zeros(1, 1, 1, self.sites))


@dataclass(frozen=True)
class Folded(ScoreSums):
    """The previous model's scores on the new rows, and counts."""

    counts: Array
    """The training, held-out and skipped rows of the whole stream."""
    outside: Array
    """For each possible input and then each target, the new rows that lie outside its range."""


@dataclass(frozen=True)
class Fold(SumRequest[Folded]):
    """The site discounts its statistics, adds its new rows if it is ready, and stores the result.

    Asked again with the same number, it adds nothing. The `Prepare` that follows is answered from the store.
    """

    stream: bytes
    number: int
    ready: int
    """The sites that add rows, as the last `Poll` counted them."""
    prepare: Prepare
    holdout: float
    forget: float
    window: int
    ranges: Array
    """Two rows: the lowest and the highest value that the first encoding expects of each column."""
    previous: Model | None

    def blank(self) -> Folded:
        scores = Score(self.previous, None).blank() if self.previous else ScoreSums(*_zeros(3, 0, 0, 0, 0))
        return Folded(**vars(scores), counts=np.zeros(3), outside=np.zeros(self.ranges.shape[1]))


# What carries the sums, and the remaining replies


@dataclass(frozen=True)
class Share:
    """A site's `Sums`: each field as fixed-point integers, masked if the epoch has keys."""

    fields: dict[str, bytes]


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class Fault:
    """Why a site gave no answer. The message may name a file, line and column, but no cell's value."""

    kind: Literal["input", "policy", "protocol", "restarted", "run"]
    message: str


Request = (
    Hello
    | Peers
    | Describe
    | SumColumns
    | SumDeviations
    | CountTargets
    | CountCases
    | SumClasses
    | Prepare
    | Start
    | Step
    | Validate
    | Calibrate
    | Score
    | Deliver
    | Poll
    | Fold
)
Reply = Greeting | Description | Share | Done | Fault
