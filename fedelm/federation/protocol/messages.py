"""The catalogue: with `study` and `private`, everything that can cross the wire.

The coordinator sends each request to all sites. A site answers most with sums: arrays added up over its
rows, whose shapes the request alone decides. They leave as a `Share`, and the coordinator uses only their
total. Nothing else leaves a site but a `Greeting`, a `Description`, `Done` or a `Fault`, and the engine's
sign of life, which holds the number of rows read so far.

Shapes: L neurons (the intercept first, if there is one), K problems solved together, m outputs.
"""

from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.errors import InputError, PolicyError, ProtocolError, RunError, SiteLostError, StorageError
from fedelm.features.encoding import Encoding, possible_inputs
from fedelm.federation.protocol.catalogue import Extra, Use, declare, names_no_column
from fedelm.federation.protocol.intent import ANY, SCORING, TRAINING, Intent
from fedelm.federation.protocol.limits import (
    CODES,
    LARGE,
    MAX_COVARIANCE_INPUTS,
    MAX_EDGES,
    MAX_TARGETS,
    MAX_TEXT,
    MEDIUM,
    SMALL,
    at_most,
    check_encoding,
    check_network,
    check_options,
    check_schema,
    check_texts,
    sound,
)
from fedelm.federation.protocol.masking import KEY_BYTES
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import Rules
from fedelm.losses import LOSSES, Likelihood
from fedelm.model.network import Model
from fedelm.optim.folds import PARTS, SLICES, Folds
from fedelm.optim.linear import packed_size
from fedelm.optim.rounds import Linearise, Start, Step
from fedelm.options import MAX_SITES, MAX_WINDOW, LossName, Precision
from fedelm.tables.description import Description
from fedelm.tables.limits import MAX_CLASSES, MAX_COLUMNS, MAX_LEVELS
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema

PROTOCOL = 2
"""Raise it with any change to a message. A test notices one."""

STREAM_BYTES = 16
SCORE_EDGES = np.tan(np.pi * (np.arange(1, 1024) / 1023 - 0.5))
"""Scores cluster between the codes -1 and +1; the tangent gives the tails bins too."""
MAX_SCORE_EDGES = 8192
ERROR_EDGES = 1e-6 * np.sinh(np.linspace(-21, 21, 1400))
"""Each bin is 3% wider than the last, from a millionth of the targets' spread to hundreds of them."""
CASE_BINS = 1024
MAX_CANDIDATES = 2048
SHARPNESS_GRID = np.geomspace(0.25, 32, 57)


Request: TypeAlias = Any
"""An instance of a class in the catalogue."""


# The replies


@dataclass(frozen=True)
class Greeting:
    name: str
    protocol: int
    public_key: bytes
    refuses: tuple[str, ...] = ()
    """The rules of its policy that are false, so that a run can do without what they cover."""
    relies_on: int | None = None
    """Under a privacy budget, the most sites whose noise it will count on, its own included."""


@dataclass(frozen=True)
class Share:
    """A site's sums: each field as fixed-point integers, masked if the epoch has keys."""

    fields: dict[str, bytes]


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class Fault:
    """Why a site gave no answer. The message may name a file, line and column, but no cell's value."""

    kind: Literal["input", "policy", "storage", "protocol", "restarted", "run"]
    message: str


Reply = Greeting | Description | Share | Done | Fault

FAULTS = {
    "policy": PolicyError,
    "storage": StorageError,
    "input": InputError,
    "protocol": ProtocolError,
    "restarted": SiteLostError,
    "run": RunError,
}
"""The error behind each kind of `Fault`, subclasses before their bases."""


def check_reply(reply: Reply) -> None:
    match reply:
        case Greeting():
            sound(len(reply.public_key) == KEY_BYTES, reply.relies_on is None or reply.relies_on >= 1)
            check_texts(reply.refuses, MAX_EDGES, "rules")
        case Fault(_, text):
            sound(len(text) <= MAX_TEXT, text.isprintable())
        case Description(columns):
            check_texts([column.name for column in columns], MAX_COLUMNS, "columns")
            for column in columns:
                check_texts(column.levels, MAX_LEVELS, "levels in a column")


# Opening a run


@declare(
    reply=Greeting,
    reveals="The site's name, its version of the protocol, a new public key, and which rules it has off.",
    rule="min_sites",
    limits=lambda request: request.check(),
    uses=names_no_column,
    max_bytes=MEDIUM,
    serves=ANY,
)
@dataclass(frozen=True)
class Hello:
    """Begins an epoch: the site forgets all state and makes a new key."""

    protocol: int
    intent: Intent | None = None

    def check(self) -> None:
        sound(self.protocol > 0)
        if self.intent:
            self.intent.check()


@declare(
    reply=Done,
    reveals="Only that the site accepts these partners.",
    rule="min_sites",
    limits=lambda request: request.check(),
    uses=names_no_column,
    max_bytes=MEDIUM,
    serves=ANY,
)
@dataclass(frozen=True)
class Peers:
    """All the sites of this epoch, with their public keys if replies are to be masked."""

    names: tuple[str, ...]
    keys: tuple[bytes, ...]

    def check(self) -> None:
        check_texts(self.names, MAX_SITES, "sites")
        sound(len(set(self.names)) == len(self.names), len(self.keys) in (0, len(self.names)))


@declare(
    reply=Description,
    reveals="The names and kinds of the site's columns, and the names of its levels and classes, unmasked.",
    rule="min_level_count",
    limits=lambda request: check_options(request.columns),
    uses=names_no_column,
    max_bytes=MEDIUM,
    serves=(*TRAINING, "describe"),
)
@dataclass(frozen=True)
class Describe:
    """Asks for a `Description`: column names and kinds, levels and, once the task is set, classes.

    In a stream's update the site describes only the target, by its classes.
    """

    columns: ColumnOptions


# Agreeing on the encoding


@dataclass(frozen=True)
class ColumnPass:
    """A request that fixes the epoch's columns and training rows."""

    schema: Schema
    holdout: float

    @property
    def columns(self) -> int:
        return len(possible_inputs(self.schema)) + len(self.schema.targets)


@dataclass(frozen=True)
class CellCounts:
    rows: Array
    """Training, held-out and skipped rows."""
    classes: Array
    """The training rows of each class."""
    cells: Array
    """For each possible input and then each target: the training rows with a value, and with each code."""


@declare(
    reply=Share,
    reveals="The counts of rows, classes, levels and filled cells, and of each number's 0s, 1s and 2s.",
    rule="min_rows",
    limits=lambda request: check_schema(request.schema),
    uses=lambda request: Use(request.schema),
    narrow=("cells",),
    max_bytes=LARGE,
)
@dataclass(frozen=True)
class CountCells(ColumnPass):
    """Before any value is summed, to learn which sums would cover only a few rows."""

    cells: bool = True

    def blank(self) -> CellCounts:
        return CellCounts(*zeros(3, len(self.schema.classes), (self.columns * self.cells, 1 + len(CODES))))


@dataclass(frozen=True)
class ColumnSums:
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
    checksum: Array
    """The sum of a hash of each row and its targets, by which a checkpoint notices changed labels."""


@declare(
    reply=Share,
    reveals="The counts of rows, classes and filled cells, each column's mean and order of magnitude, and a"
    " checksum of the targets.",
    rule="columns",
    limits=lambda request: check_schema(request.schema),
    uses=lambda request: Use(request.schema),
    max_bytes=LARGE,
)
@dataclass(frozen=True)
class SumColumns(ColumnPass):
    withheld: tuple[int, ...] = field(default=(), compare=False)
    """The possible inputs that count as empty, here and in the spreads and histograms that follow."""

    def blank(self) -> ColumnSums:
        columns = self.columns
        return ColumnSums(*zeros(3, columns, columns, len(self.schema.classes), (2, columns), 1))


@dataclass(frozen=True)
class Deviations:
    squares: Array
    """The weighted sums of squared distances from the pooled means."""


@declare(
    reply=Share,
    reveals="Each column's variance.",
    rule="min_rows",
    limits=lambda request: sound(request.means.ndim == 1),
    uses=names_no_column,
    max_bytes=LARGE,
)
@dataclass(frozen=True)
class SumDeviations:
    means: Array
    magnitudes: Array
    """Their total, from which a site can tell whether it uses another unit than its peers."""

    def blank(self) -> Deviations:
        return Deviations(np.zeros_like(self.means))


@dataclass(frozen=True)
class TargetCounts:
    below: Array
    """The weight of the training rows whose target is at most each edge."""


@declare(
    reply=Share,
    reveals="Histograms of each target around its median.",
    rule="min_rows",
    limits=lambda request: request.check(),
    uses=names_no_column,
    max_bytes=LARGE,
)
@dataclass(frozen=True)
class CountTargets:
    """For robust losses, which centre and scale the targets by quantiles."""

    edges: Array
    """Targets x edges."""

    def blank(self) -> TargetCounts:
        return TargetCounts(np.zeros_like(self.edges))

    def check(self) -> None:
        sound(self.edges.ndim == 2)
        at_most(self.edges.shape[1], MAX_EDGES, "edges in a histogram")


@dataclass(frozen=True)
class CaseCounts:
    histograms: Array
    """Classes x `CASE_BINS`: the weight of the training rows, by their hash."""


@declare(
    reply=Share,
    reveals="Each class's weight in 1,024 bins of the rows' hashes.",
    rule="allow_relevance",
    limits=lambda request: sound(2 <= request.classes <= MAX_CLASSES),
    uses=names_no_column,
)
@dataclass(frozen=True)
class CountCases:
    """Before `SumClasses`, to learn which classes have enough distinct rows for it."""

    classes: int

    def blank(self) -> CaseCounts:
        return CaseCounts(np.zeros((self.classes, CASE_BINS)))


@dataclass(frozen=True)
class ClassSums:
    totals: Array
    """Groups x inputs: the weighted sum of the encoded training rows in each group of classes."""


@declare(
    reply=Share,
    reveals="Each input's mean in each class, with a class of under 10 distinct rows joined to another.",
    rule="allow_relevance",
    limits=lambda request: request.check(),
    uses=lambda request: Use(request.encoding.schema),
    narrow=("totals",),
)
@dataclass(frozen=True)
class SumClasses:
    """For a classifier with many inputs, whose hidden layer favours those that separate the classes."""

    encoding: Encoding
    groups: tuple[int, ...]
    """The group of each class. No rare class is alone in one."""

    def blank(self) -> ClassSums:
        return ClassSums(np.zeros((max(self.groups) + 1, len(self.encoding.inputs))))

    def check(self) -> None:
        check_encoding(self.encoding)
        sound(len(self.groups) == len(self.encoding.schema.classes) > 0)
        sound(all(0 <= group < len(self.groups) for group in self.groups))


# The pass over the rows

_CURVATURES = {
    "inputs": Extra(
        "For a model that is linear in the inputs, the weighted products of the inputs and the targets.",
        "min_rows",
        lambda request: request.reveal == "inputs",
    ),
    "grams": Extra(
        "The Gram matrix of the neurons' outputs and the targets, in each fold.",
        "allow_gram",
        lambda request: request.reveal == "gram",
    ),
}


@dataclass(frozen=True)
class Prepared:
    rows: Array
    """The training rows in each part; see `Folds`."""
    mass: Array
    """Their weight."""
    moments: Array
    """With `reveal="moments"`, the triangle of X'X for the inputs X that the dense neurons see."""
    grams: Array
    """With `reveal="inputs"` or `"gram"`, the triangle of [1 H T]'[1 H T] for each part in use."""
    neurons: Array
    """For a grown layer, the totals of 1 and of each neuron's output, and of their squares."""


@declare(
    reply=Share,
    reveals="The number and weight of the rows in each fold.",
    rule="max_layer_size",
    limits=lambda request: request.check(),
    uses=lambda request: Use(request.encoding.schema, request.layer.neurons),
    extras={
        "moments": Extra("The covariance of the encoded inputs.", "min_rows"),
        "neurons": Extra("The mean and the variance of each neuron of a grown layer.", "allow_growth"),
        **_CURVATURES,
    },
    narrow=("moments", "grams", "neurons"),
)
@dataclass(frozen=True)
class Prepare:
    """The site passes its training rows through a hidden layer, and keeps what the rounds need."""

    encoding: Encoding
    layer: HiddenLayer
    intercept: bool
    loss: LossName
    class_weights: tuple[float, ...]
    folds: Folds
    reveal: Literal["nothing", "moments", "inputs", "gram"]
    precision: Precision = "double"

    def blank(self) -> Prepared:
        inputs, neurons, loss = len(self.layer.weights), self.layer.neurons, LOSSES[self.loss]
        moments = packed_size(inputs) if self.with_moments else 0
        gram = (
            packed_size(1 + neurons + self.encoding.schema.outputs)
            if self.reveal in ("inputs", "gram") and not isinstance(loss, Likelihood)
            else 0
        )
        parts = 1 if loss.robust else len(self.folds.parts)
        return Prepared(
            *zeros(
                PARTS, PARTS, moments, (parts, gram), (2, 1 + neurons) if self.layer.rules is not None else 0
            )
        )

    @property
    def with_moments(self) -> bool:
        grown = self.layer.warp is not None and len(self.layer.weights) <= MAX_COVARIANCE_INPUTS
        return self.reveal == "moments" or (grown and self.reveal != "nothing")

    def check(self) -> None:
        check_network(self.encoding, self.layer)
        sound(len(self.class_weights) in (0, len(self.encoding.schema.classes)))
        sound(min(self.class_weights, default=0) >= 0)
        sound(self.encoding.schema.task in LOSSES[self.loss].tasks)
        sound(self.reveal != "inputs" or self.layer.is_linear)
        if self.reveal in ("moments", "inputs"):
            at_most(len(self.layer.weights), MAX_COVARIANCE_INPUTS, "inputs in a covariance")


# Growing a layer


@dataclass(frozen=True)
class ValueCounts:
    below: Array
    at: Array
    """The weight of the training rows whose value is at most each edge, and exactly that edge."""
    indicators: Array
    """If asked for, the number of training rows in which each possible input is 1."""
    cases: Array
    """With those, the rows' weight in `CASE_BINS` bins of their hashes."""


@declare(
    reply=Share,
    reveals="A histogram of each numeric column on a grid of round numbers, the rows of each level, and the "
    "rows' weight in 1,024 bins of their hashes.",
    rule="allow_growth",
    limits=lambda request: request.check(),
    uses=lambda request: Use(request.schema),
    narrow=("below", "at", "indicators", "cases"),
)
@dataclass(frozen=True)
class CountValues:
    schema: Schema
    edges: Array
    """`Schema.numbers` x edges."""
    first: bool

    def blank(self) -> ValueCounts:
        indicators = len(possible_inputs(self.schema)) * self.first
        return ValueCounts(*zeros(self.edges.shape, self.edges.shape, indicators, CASE_BINS * self.first))

    def check(self) -> None:
        check_schema(self.schema)
        sound(self.edges.ndim == 2 and len(self.edges) == len(self.schema.numbers))
        at_most(self.edges.shape[1], MAX_EDGES, "edges in a histogram")


@dataclass(frozen=True)
class Pulls:
    """Over the rows that the first problem trains on, with h a candidate's output."""

    splits: Array
    """Parents x steps x (2 + m), for h = parent * step: the sums of h, of h times each row's weighted
    curvature, and of h times the loss's descent."""
    dense: Array
    """Neurons x (2 + m): the sums of h and of its square times that curvature, and of h times the descent."""


@declare(
    reply=Share,
    reveals="For each candidate rule or neuron, the rows that it covers and the total of their residuals.",
    rule="allow_growth",
    limits=lambda request: request.check(),
    uses=names_no_column,
    narrow=("splits", "dense"),
)
@dataclass(frozen=True)
class TryNeurons:
    """How hard the rows pull on neurons that the prepared layer lacks, at its weights Z."""

    Z: Array
    parents: Rules
    steps: Rules
    dense: HiddenLayer

    def blank(self) -> Pulls:
        sums = 2 + self.Z.shape[2]
        return Pulls(*zeros((len(self.parents), len(self.steps), sums), (self.dense.neurons, sums)))

    def check(self) -> None:
        sound(self.Z.ndim == 3, not self.dense.rules)
        at_most(max(len(self.parents), len(self.steps), self.dense.neurons), MAX_CANDIDATES, "candidates")


# The rounds


declare(
    reply=Share,
    reveals="The totals of the neurons' outputs and of the targets, and the targets' typical size.",
    rule="max_exchanges",
    limits=lambda request: sound(request.Z.ndim == 3, request.equal_share > 0, request.share_by_mass >= 0),
    uses=names_no_column,
    extras={"descent": Extra("The loss's gradient.", "max_exchanges")},
    narrow=("Hc", "descent"),
)(Start)

declare(
    reply=Share,
    reveals="The mean of the sites' output weights, the loss, and the terms of the gap.",
    rule="max_exchanges",
    limits=lambda request: sound(request.Z.ndim == 3, request.in_range),
    uses=names_no_column,
    extras={"D": Extra("The gradient of a robust loss.", "max_exchanges")},
    narrow=("W", "D"),
)(Step)

declare(
    reply=Share,
    reveals="A likelihood's loss and gradient, and each neuron's mean and variance under its curvature.",
    rule="max_exchanges",
    limits=lambda request: sound(
        request.Z.ndim == 3, request.origin is None or request.origin.shape == request.Z.shape
    ),
    uses=names_no_column,
    extras=_CURVATURES,
    narrow=("descent", "neurons", "by_intercept", "grams"),
)(Linearise)


# Scoring


@dataclass(frozen=True)
class ValidationSums:
    losses: Array
    """The weighted loss of each slice of validation rows, under the weights that did not train on it."""


@declare(
    reply=Share,
    reveals="The loss on the validation rows of each fold.",
    rule="max_exchanges",
    limits=lambda request: sound(request.Z.ndim == 3),
    uses=names_no_column,
)
@dataclass(frozen=True)
class Validate:
    Z: Array

    def blank(self) -> ValidationSums:
        return ValidationSums(np.zeros(SLICES))


@dataclass(frozen=True)
class LogLosses:
    by_sharpness: Array
    """The out-of-fold log loss for each value of `SHARPNESS_GRID` and each target."""


@declare(
    reply=Share,
    reveals="The log loss on the validation rows, for a range of sharpness.",
    rule="max_layer_size",
    limits=lambda request: sound(request.Z.ndim == 3, 1 <= request.targets <= MAX_TARGETS),
    uses=lambda request: Use(neurons=request.layer.neurons),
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
    reply=Share,
    reveals="A histogram of each target's errors on the validation rows.",
    rule="allow_intervals",
    limits=lambda request: sound(request.Z.ndim == 3),
    uses=lambda request: Use(neurons=request.layer.neurons),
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


_SCORES = {
    "errors": Extra("The squared errors or the deviance, and the targets' mean and variance.", "min_rows"),
    "confusion": Extra("The confusion matrix and the log loss.", "min_rows"),
    "histograms": Extra("Histograms of the scores in each class.", "min_rows"),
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
    reply=Share,
    reveals="The number of rows scored.",
    rule="columns",
    limits=lambda request: request.check(),
    uses=lambda request: Use(request.model.schema, request.model.neurons_kept),
    extras=_SCORES,
    narrow=("confusion", "histograms"),
    serves=SCORING,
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
        check_network(self.model.encoding, self.model.layer)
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
    rule="columns",
    limits=lambda request: check_network(request.model.encoding, request.model.layer),
    uses=lambda request: Use(request.model.schema, request.largest_layer),
)
@dataclass(frozen=True)
class Deliver:
    """The finished model, for the site to keep."""

    model: Model

    @property
    def largest_layer(self) -> int:
        """The site goes on to train a model of its own with the same options."""
        return max(self.model.neurons_kept, self.model.summary.options.neurons)


# Streams


@dataclass(frozen=True)
class Backlog:
    ready: Array
    """1 if the site has as many new rows as its rules ask for."""
    rows: Array
    """If it is ready, their number, but no more than `every`."""
    begun: Array
    """1 if the site has already added this update's rows, before a kill or a loss."""
    quorums: Array
    """1 in place k - 1, if the site's rules ask for k ready sites."""
    troubles: Array
    """The bad rows of the stream so far, and 1 if some file's rows cannot be taken."""


@declare(
    reply=Share,
    reveals="How many sites have enough new rows, how many rows wait, and how many sites their rules ask "
    "for.",
    rule="min_rows",
    limits=lambda request: request.check(),
    uses=names_no_column,
    extras={
        "troubles": Extra(
            "How many rows are set aside, and how many sites have a file that they cannot take.",
            "allow_monitoring",
        )
    },
    max_bytes=SMALL,
    serves=("follow",),
)
@dataclass(frozen=True)
class Poll:
    """The site looks for new rows. Update 0 is the first training, for which it fixes a snapshot."""

    stream: bytes
    number: int
    sites: int
    every: int
    monitored: bool = False

    def blank(self) -> Backlog:
        return Backlog(*zeros(1, 1, 1, self.sites, 2 * self.monitored))

    def check(self) -> None:
        sound(
            len(self.stream) == STREAM_BYTES, self.number >= 0, 1 <= self.sites <= MAX_SITES, self.every >= 1
        )


@dataclass(frozen=True)
class Added(ScoreSums):
    """The previous model's scores on the new rows, and counts."""

    counts: Array
    """The training, held-out and skipped rows of the whole stream."""
    outside: Array
    """For each possible input and then each target, the new rows that lie outside its range."""


@declare(
    reply=Share,
    reveals="The counts of the stream's rows, and of each input's new values that are out of range.",
    rule="min_sites",
    limits=lambda request: request.check(),
    uses=lambda request: Use(
        within=(request.prepare, *[Score(model, None) for model in [request.previous] if model])
    ),
    name="Fold",
    extras=_SCORES,
    narrow=("confusion", "histograms"),
    serves=("follow",),
)
@dataclass(frozen=True)
class AddRows:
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
    Z: Array | None = None
    """For a likelihood loss, where its expansion is taken until `Anchor` comes."""

    def blank(self) -> Added:
        scores = Score(self.previous, None).blank() if self.previous else ScoreSums(*zeros(3, 0, 0, 0, 0))
        return Added(**vars(scores), counts=np.zeros(3), outside=np.zeros(self.ranges.shape[1]))

    def check(self) -> None:
        sound(len(self.stream) == STREAM_BYTES, self.ranges.ndim == 2)
        sound(0 <= self.holdout < 1, 0 < self.forget <= 1, 1 <= self.window <= MAX_WINDOW)


@dataclass(frozen=True)
class Anchored:
    sites: Array


@declare(
    reply=Share,
    reveals="Only that each site has stored its part of the update.",
    rule="max_exchanges",
    limits=lambda request: sound(request.Z.ndim == 3),
    uses=names_no_column,
    serves=("follow",),
)
@dataclass(frozen=True)
class Anchor:
    """The site stores a likelihood's expansion at the update's optimum, to stand for its new rows."""

    Z: Array

    def blank(self) -> Anchored:
        return Anchored(np.zeros(1))
