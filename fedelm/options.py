"""How to train. The names are those of the command's flags and the estimators' parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from fedelm.errors import require

RobustName = Literal["l21", "l1"]
LossName = Literal["squared", "logistic", "poisson", RobustName]
LossChoice = Literal["auto", LossName]
LayerChoice = Literal["auto", "grown", "linear", "random"]
Activation = Literal["sigmoid", "tanh", "relu", "rbf"]
Curvature = Literal["none", "moments", "gram"]
Precision = Literal["double", "single"]
Recipe = Literal["standard", "thesis"]
Stop = Literal["gap", "residuals", "settled", "count"]

_NUMBERS = (
    *("scale", "C", "lambda1", "lambda2", "norm", "activation", "recipe"),
    *("stop", "absolute_tol", "rho", "alpha", "acceleration"),
)
"""The options that set a number of the problem. They were chosen for the random layer and squared loss."""

MAX_NEURONS = 20_000
MAX_SITES = 1024
MAX_WINDOW = 10**9


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    """How the rounds run and when they stop."""

    tol: float = 1e-4
    """The relative duality gap to reach; with `stop="residuals"`, the thesis's relative tolerance."""
    max_rounds: int | None = None
    """By default 1,000, or 10,000 when lambda2 is zero, which converges more slowly."""
    stop: Stop = "gap"
    """`residuals` is the thesis's test (Equations 3.40 to 3.42). `settled` stops on an estimate of the
    relative error, which comes sooner than the gap and certifies nothing. `count` runs all `max_rounds`."""
    absolute_tol: float = 1e-4
    """The absolute tolerance of the thesis's test."""
    rho: float | None = None
    """The thesis's fixed step. It replaces the adapted curvature by M rho I."""
    alpha: float = 1.6
    """Over-relaxation; 1 is plain ADMM."""
    acceleration: bool = True

    def __post_init__(self) -> None:
        require(0 < self.tol < 1, "--tol must lie between 0 and 1.")
        require(self.max_rounds is None or self.max_rounds >= 1, "--max-rounds must be at least 1.")
        require(0 < self.alpha < 2, "alpha must lie between 0 and 2.")
        check_choice("stop", self.stop, Stop)
        check_number("absolute_tol", self.absolute_tol, zero=True)
        check_number("rho", self.rho)


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The model to train. Of `scale`, `C` and `lambda1`, those left at None are tuned."""

    loss: LossChoice = "squared"
    layer: LayerChoice = "random"
    """`with_defaults` sets this and the loss, unless they are named. A model holds those that were used."""
    exposure: str | None = None
    """For Poisson loss, the column of the time or population that each count was taken over."""
    neurons: int = 1000
    """How many a random layer draws, and the most that a grown one holds."""
    activation: Activation = "sigmoid"
    scale: float | None = None
    """The standard deviation of a neuron's input."""
    relevance: bool = True
    """With over 20 columns, a classifier's neurons favour those that separate the classes."""
    C: float | None = None
    lambda1: float | None = None
    lambda2: float = 0.1
    norm: tuple[int, int] = (2, 1)
    max_neurons: int | None = None
    """Tune lambda1 for the best model that keeps at most this many neurons."""
    class_weight: Literal["balanced"] | None = None
    curvature: Curvature = "moments"
    holdout: float = 0.0
    """The share of rows that the sites keep back to score the model."""
    holdout_after: str | None = None
    """`COLUMN=VALUE`. The later rows are kept back, and the latest of the others validate the tuning."""
    where: tuple[str, ...] = ()
    """Conditions such as `age>=50`, all of which a row must meet."""
    calibrate: bool = True
    """Fit class probabilities, or prediction intervals, on out-of-fold scores."""
    recipe: Recipe = "standard"
    """`thesis` takes inputs and targets as they are, draws uniform weights, and has no intercept."""
    precision: Precision = "double"
    """`single` computes the blocks of H in float32. The gap then certifies the problem on that H."""
    seed: int = 0
    solver: SolverOptions = field(default_factory=SolverOptions)

    def __post_init__(self) -> None:
        check_problem(self.C, self.lambda1, self.lambda2, self.norm)
        check_choice("--loss", self.loss, LossChoice)
        check_choice("--layer", self.layer, LayerChoice)
        check_choice("--activation", self.activation, Activation)
        check_choice("--curvature", self.curvature, Curvature)
        check_choice("--precision", self.precision, Precision)
        check_choice("recipe", self.recipe, Recipe)
        check_number("--scale", self.scale)
        require(self.class_weight in (None, "balanced"), "--class-weight must be balanced, or left out.")
        require(1 <= self.neurons <= MAX_NEURONS, f"--neurons must lie between 1 and {MAX_NEURONS:,}.")
        require(0 <= self.holdout < 1, "--holdout is a share of the rows: at least 0 and below 1, like 0.2.")
        require(not (self.holdout and self.holdout_after), "Give --holdout or --holdout-after, and not both.")
        require(self.seed >= 0, "--seed must not be negative.")
        require(
            self.lambda1 != 0 or self.lambda2 != 0 or self.curvature == "gram" or self.layer == "linear",
            "Plain ELM (lambda1 = lambda2 = 0) is solved directly: add --curvature gram.",
        )
        require(
            self.recipe == "standard" or self.layer == "random", "The thesis's recipe needs --layer random."
        )
        require(self.lambda2 or self.layer != "grown", "A grown layer needs a ridge: leave out --lambda2 0.")
        if self.max_neurons is not None:
            require(self.max_neurons >= 1, "--max-neurons must be at least 1.")
            require(self.lambda1 is None, "--max-neurons works by tuning lambda1: leave out --lambda1.")
            require(
                self.norm[1] == 1, "--max-neurons needs a --norm with P = 1; the others remove no neuron."
            )

    @property
    def tuned(self) -> bool:
        return None in (self.C, self.lambda1) or (self.scale is None and self.layer == "random")


@dataclass(frozen=True, kw_only=True)
class StreamOptions:
    """How a model follows rows that keep arriving."""

    every: int = 1
    """An update waits for this many new rows, over all the sites."""
    forget: float = 1.0
    """Each update multiplies the weight of all earlier rows by this."""
    window: int = 50_000
    """A site keeps this many of its latest held-out rows and, for a robust loss, training rows."""

    def __post_init__(self) -> None:
        require(self.every >= 1, "--every is a number of rows, at least 1.")
        require(0 < self.forget <= 1, "--forget must be above 0 and at most 1, like 0.9.")
        require(1 <= self.window <= MAX_WINDOW, f"--window must lie between 1 and {MAX_WINDOW:,} rows.")


def with_defaults(given: Mapping[str, Any]) -> dict[str, Any]:
    """Complete the options that a user gave, where a default depends on which those are.

    >>> with_defaults({}), with_defaults({"C": 2})
    ({'layer': 'auto', 'loss': 'auto'}, {'layer': 'random', 'loss': 'squared', 'C': 2})
    """
    named = {name: value for name, value in given.items() if value is not None}
    numbers = any(name in named and named[name] != "standard" for name in _NUMBERS) or not named.get(
        "relevance", True
    )
    layer = named.get("layer", "random" if numbers or named.get("loss") == "squared" else "auto")
    defaults: dict[str, Any] = {
        "layer": layer,
        "loss": "squared" if numbers and layer == "random" else "auto",
    }
    if layer == "linear":
        # An ordinary regression has no penalty. C alone asks for a ridge, and a robust loss needs one.
        ridge = ("C" in named and "lambda1" not in named) or named.get("loss") in get_args(RobustName)
        defaults |= {"scale": 1.0, "C": 1.0, "lambda2": TrainingOptions.lambda2 if ridge else 0.0}
        defaults |= {} if "max_neurons" in named else {"lambda1": 0.0}
    return defaults | named


def check_problem(C: float | None, lambda1: float | None, lambda2: float, norm: tuple[int, int]) -> None:
    check_number("--C", C)
    check_number("--lambda1", lambda1, zero=True)
    check_number("--lambda2", lambda2, zero=True)
    require(len(norm) == 2 and set(norm) <= {1, 2, 3}, "--norm is R,P with each of them 1, 2 or 3, like 2,1.")


def check_choice(name: str, value: str, choices: Any) -> None:
    require(value in get_args(choices), f"{name} must be one of {', '.join(get_args(choices))}.")


def check_number(name: str, value: float | None, *, zero: bool = False) -> None:
    valid = value is None or (math.isfinite(value) and (value > 0 or (zero and value == 0)))
    require(valid, f"{name} must be a finite number, {'zero or more' if zero else 'above zero'}.")
