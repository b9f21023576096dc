"""The options of training. Each is one field, which gives its flag, its keyword, its TOML key and its help.

`definition.py` says how to write one. Those of tables, privacy and engines lie beside their own code.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from fedelm.errors import require
from fedelm.options.definition import NOT_NEGATIVE, POSITIVE, Options, at_least, between, filled, option
from fedelm.spelling import flag

RobustName = Literal["l21", "l1"]
LossName = Literal["squared", "logistic", "poisson", "cox", RobustName]
LossChoice = Literal["auto", LossName]
LayerChoice = Literal["auto", "grown", "linear", "random"]
Activation = Literal["sigmoid", "tanh", "relu", "rbf"]
Curvature = Literal["none", "moments", "gram"]
Precision = Literal["double", "single"]
Recipe = Literal["standard", "thesis"]
Stop = Literal["gap", "residuals", "settled", "count"]

MAX_NEURONS = 20_000
MAX_SITES = 1024
MAX_WINDOW = 10**9

_HIDDEN = tuple(name for name in get_args(LayerChoice) if name != "linear")


@dataclass(frozen=True, kw_only=True)
class SolverOptions(Options, section="The solver"):
    """How the rounds run and when they stop."""

    tol: float = option(
        1e-4,
        "Stop at this relative gap in the objective.",
        "X",
        rule=(lambda tol: 0 < tol < 1, "must lie between 0 and 1"),
    )
    max_rounds: int | None = option(
        None,
        "Stop a solve after this many rounds, whatever the gap.",
        "N",
        rule=at_least(1),
        shown="1000; 10000 if lambda2 is 0",
    )
    stop: Stop = option(
        "gap",
        "residuals is the thesis's test (Equations 3.40 to 3.42), with --tol as its relative tolerance. "
        "settled comes sooner than the gap, and certifies nothing. count runs all --max-rounds.",
    )
    absolute_tol: float = option(1e-4, "The absolute tolerance of the thesis's test.", "X", rule=NOT_NEGATIVE)
    rho: float | None = option(
        None, "The thesis's fixed step: M rho I replaces the adapted curvature.", "X", rule=POSITIVE
    )
    alpha: float = option(
        1.6, "Over-relaxation; 1 is plain ADMM.", "X", rule=(lambda a: 0 < a < 2, "must lie between 0 and 2")
    )
    acceleration: bool = option(True, "Anderson acceleration.")


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(Options, section="The model"):
    """The model to train. In a model's summary, the layer and the loss are those that were used."""

    loss: LossChoice = option(
        "auto",
        "poisson is for counts. l21 resists outlying rows, and l1 outlying cells.",
        shown="cox with --duration; logistic for two classes or for labels; otherwise squared",
    )
    layer: LayerChoice = option(
        "auto", "linear is an ordinary regression, with intervals for its coefficients.", shown="grown"
    )
    exposure: str | None = option(None, "With --loss poisson, the time or population behind a count.", "COL")
    reference: tuple[str, ...] = option(
        (), "The level that a column's others are compared with.", "COL=LEVEL", layers=("linear",)
    )
    fill_gaps: bool = option(
        False,
        "Fill a regression's gaps with the mean. Otherwise only complete rows train.",
        layers=("linear",),
    )
    sandwich: bool = option(
        True,
        "Robust errors for grouped, weighted or overdispersed rows. Weights that count rows need none.",
        layers=("linear",),
    )
    neurons: int = option(
        1000,
        "How many neurons a random layer draws, and the most that a grown one holds.",
        "N",
        rule=between(1, MAX_NEURONS),
        layers=_HIDDEN,
    )
    activation: Activation = option("sigmoid", "rbf is random Fourier features.", layers=_HIDDEN)
    scale: float | None = option(
        None, "The standard deviation of a neuron's input.", "X", rule=POSITIVE, shown="tuned", layers=_HIDDEN
    )
    relevance: bool = option(
        True, "With over 20 columns, favour those that separate the classes.", layers=_HIDDEN
    )
    C: float | None = option(None, "The weight of the loss.", "X", rule=POSITIVE, shown="tuned")
    lambda1: float | None = option(
        None, "The weight of the penalty that removes neurons.", "X", rule=NOT_NEGATIVE, shown="tuned"
    )
    lambda2: float = option(0.1, "The weight of the ridge penalty.", "X", rule=NOT_NEGATIVE)
    norm: tuple[int, int] = option(
        (2, 1),
        "The penalty is the P-norm of the neurons' R-norms.",
        "R,P",
        rule=(lambda norm: set(norm) <= {1, 2, 3}, "is R,P with each of them 1, 2 or 3, like 2,1"),
        shown="2,1",
        commas=True,
    )
    max_neurons: int | None = option(
        None, "Find the best model that keeps at most this many neurons.", "K", rule=at_least(1)
    )
    class_weight: Literal["balanced"] | None = option(
        None, "Give every class the same total weight in the decision."
    )
    curvature: Curvature = option(
        "moments",
        "What the sites pool to save rounds: nothing more, the inputs' covariance, or the Gram matrix.",
    )
    holdout: float = option(
        0.0,
        "The share of rows that sites keep back for scoring, like 0.2.",
        "SHARE",
        rule=(lambda share: 0 <= share < 1, "is a share of the rows: at least 0 and below 1, like 0.2"),
    )
    holdout_after: str | None = option(
        None, "Keep back the rows later than this, like date=2024-06-30, and tune in time order.", "COL=VALUE"
    )
    where: tuple[str, ...] = option(
        (), "Take only the rows that meet this, like 'age>=50' or 'ward=east,west'.", "CONDITION"
    )
    calibrate: bool = option(True, "Fit class probabilities, or prediction intervals.")
    recipe: Recipe = option(
        "standard", "thesis takes inputs and targets as they are, draws uniformly, and has no intercept."
    )
    precision: Precision = option(
        "double", "single passes over the rows in float32; the gap is then that of the rounded problem."
    )
    seed: int = option(0, "The seed of the hidden layer.", "N", rule=at_least(0))
    solver: SolverOptions = field(default_factory=SolverOptions)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not (self.holdout and self.holdout_after), "Give --holdout or --holdout-after, and not both.")
        require(
            self.recipe == "standard" or self.layer == "random", "The thesis's recipe needs --layer random."
        )
        require(
            self.lambda2 or self.layer in ("linear", "random"),
            "--lambda2 0 does not apply to a grown layer, which needs a ridge: leave it out, or add "
            "--layer random --loss squared.",
        )
        require(
            self.lambda1 != 0 or self.lambda2 != 0 or self.curvature == "gram" or self.layer == "linear",
            "Plain ELM (lambda1 = lambda2 = 0) is solved directly: add --curvature gram.",
        )
        if self.max_neurons is not None:
            require(self.lambda1 is None, "--max-neurons works by tuning lambda1: leave out --lambda1.")
            require(
                self.norm[1] == 1, "--max-neurons needs a --norm with P = 1; the others remove no neuron."
            )

    @property
    def tuned(self) -> bool:
        return None in (self.C, self.lambda1) or (self.scale is None and self.layer == "random")


@dataclass(frozen=True, kw_only=True)
class StreamOptions(Options, section="Streaming"):
    """How a model follows rows that keep arriving."""

    every: int = option(1, "Wait for this many new rows, over all the sites.", "ROWS", rule=at_least(1))
    forget: float = option(
        1.0,
        "Multiply older rows' weight by this at each update, like 0.9.",
        "FACTOR",
        rule=(lambda factor: 0 < factor <= 1, "must be above 0 and at most 1, like 0.9"),
    )
    window: int = option(
        50_000,
        "The latest rows that a site keeps for a robust loss, and for the holdout.",
        "ROWS",
        rule=between(1, MAX_WINDOW),
    )


def training_options(values: Mapping[str, Any]) -> TrainingOptions:
    """From the values that a user gave."""
    layer = values.get("layer", TrainingOptions.layer)
    for name in inapplicable(layer):
        written = flag(name, values.get(name))
        require(name not in values, f"{written} does not apply to --layer {layer}: leave it out.")
    defaults: dict[str, Any] = {"solver": filled(SolverOptions, values)}
    if layer == "linear":
        # An ordinary regression has no penalty. C alone asks for a ridge, and a robust loss needs one.
        ridge = ("C" in values and "lambda1" not in values) or values.get("loss") in get_args(RobustName)
        defaults |= {"scale": 1.0, "C": 1.0, "lambda2": TrainingOptions.lambda2 if ridge else 0.0}
        defaults |= {} if "max_neurons" in values else {"lambda1": 0.0}
    return filled(TrainingOptions, defaults | dict(values))


def inapplicable(layer: str) -> list[str]:
    return [name for name, each in TrainingOptions.OPTIONS.items() if layer not in (each.layers or [layer])]
