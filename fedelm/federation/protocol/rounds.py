"""The requests that set a problem up and solve it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.features.encoding import Encoding
from fedelm.federation.protocol import checks
from fedelm.federation.protocol.catalogue import CATALOGUE, Extra, declare
from fedelm.federation.protocol.limits import MAX_COVARIANCE_INPUTS, at_most, check_network, sound
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import Rules
from fedelm.losses import LOSSES, Likelihood
from fedelm.noise import Blur
from fedelm.optim.folds import PARTS, SLICES, Folds
from fedelm.optim.linear import packed_size
from fedelm.optim.rounds import Linearise, Start, Step
from fedelm.options import MAX_NEURONS, LossName, Precision

_CURVATURES = {
    "inputs": Extra(
        "For a model that is linear in the inputs, the weighted products of the inputs and the targets.",
        asked=lambda request: request.reveal == "inputs",
    ),
    "grams": Extra(
        "The Gram matrix of the neurons' outputs and the targets, in each fold.",
        "allow_gram",
        lambda request: request.reveal == "gram",
    ),
}


@dataclass(frozen=True)
class Rare:
    """What only a few people of some fold have: another value of a rule than its usual one, or a class.

    Each problem weighs their rows by secret factors of its own. So the sums of two problems differ in all who
    have it, and not just in those of two folds.
    """

    rules: Rules
    usual: Array
    classes: tuple[int, ...]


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
    reveals="The number and weight of the rows in each fold.",
    extras={
        "moments": Extra(
            "The covariance of the encoded inputs; for a grown layer, with noise where one is sparse."
        ),
        "neurons": Extra("The mean and the variance of each neuron of a grown layer.", "allow_growth"),
        **_CURVATURES,
    },
    narrow=("moments", "grams", "neurons"),
    release=(checks.counted_rows, checks.parts(lambda case: case.answer.rows)),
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
    grew: bool = True
    """Whether these are the rows that the layer was grown on, and not a stream's later ones."""
    rare: Rare | None = None
    blur: Blur | None = None
    """For the `moments`."""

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
        sound(
            not LOSSES[self.loss].stratified or bool(self.intercept and self.encoding.schema.options.duration)
        )
        sound(self.reveal != "inputs" or self.layer.is_linear)
        if rare := self.rare:
            at_most(len(rare.rules), 2 * MAX_NEURONS, "rules")
            sound(rare.rules.fits(len(self.layer.weights)), rare.usual.shape == rare.rules.gains.shape)
        sound(
            not self.blur
            or self.blur.sizes.shape == (packed_size(len(self.layer.weights)) * self.with_moments,)
        )
        if self.reveal in ("moments", "inputs"):
            at_most(len(self.layer.weights), MAX_COVARIANCE_INPUTS, "inputs in a covariance")


@declare(
    reveals="The sums of a linear model once more, with each site's own means taken out.",
    grant="allow_adjustment",
    extras=_CURVATURES,
    narrow=CATALOGUE[Prepare].narrow,
    release=CATALOGUE[Prepare].release,
)
@dataclass(frozen=True)
class PrepareWithin(Prepare):
    """The site fits an intercept of its own, and takes it out of these sums and of each `Linearise`."""

    def check(self) -> None:
        super().check()
        sound(self.intercept, self.layer.activation == "linear", self.layer.rules is None)
        sound(self.folds is Folds.NONE, self.reveal in ("inputs", "gram"), not LOSSES[self.loss].robust)
        sound(not LOSSES[self.loss].stratified)


declare(
    reveals="The totals of the neurons' outputs and of the targets, and the targets' typical size.",
    limits=lambda request: sound(request.Z.ndim == 3, request.equal_share > 0, request.share_by_mass >= 0),
    extras={"descent": Extra("The loss's gradient.")},
    narrow=("Hc", "descent"),
)(Start)

declare(
    reveals="The mean of the sites' output weights, the loss, and the terms of the gap.",
    limits=lambda request: sound(request.Z.ndim == 3, request.in_range),
    extras={"D": Extra("The gradient of a robust loss.")},
    narrow=("W", "D"),
)(Step)

declare(
    reveals="A likelihood's loss and gradient, and each neuron's mean and variance under its curvature.",
    limits=lambda request: sound(
        request.Z.ndim == 3, request.origin is None or request.origin.shape == request.Z.shape
    ),
    extras=_CURVATURES,
    narrow=("descent", "neurons", "by_intercept", "grams"),
)(Linearise)


@dataclass(frozen=True)
class ValidationSums:
    losses: Array
    """The weighted loss of each slice of validation rows, under the weights that did not train on it."""


@declare(
    reveals="The loss on the validation rows of each fold.", limits=lambda request: sound(request.Z.ndim == 3)
)
@dataclass(frozen=True)
class Validate:
    Z: Array

    def blank(self) -> ValidationSums:
        return ValidationSums(np.zeros(SLICES))


@dataclass(frozen=True)
class Influences:
    people: Array
    pearson: Array
    """For counts, Pearson's statistic of each target."""
    squares: Array
    """Blocks x terms: the sum over the people of their squared influence."""


@declare(
    reveals="For a linear model, each coefficient's robust variance.",
    grant="allow_sandwich",
)
@dataclass(frozen=True)
class SumInfluences:
    """A sandwich's middle would hold the residual of one who alone has two levels. So its bread travels."""

    Z: Array
    breads: Array
    """For each block of the curvature, terms x weights: how a person's gradient moves each term."""

    def check(self) -> None:
        sound(self.Z.ndim == self.breads.ndim == 3)
        (L, K, m), (blocks, terms, size) = self.Z.shape, self.breads.shape
        sound(K == 1, (blocks, size) in ((m, L), (1, L * m)), terms <= size)

    def blank(self) -> Influences:
        return Influences(*zeros(1, self.Z.shape[2], self.breads.shape[:2]))
