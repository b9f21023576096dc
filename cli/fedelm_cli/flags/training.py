"""The flags for `TrainingOptions` and `SolverOptions`."""

from typing import Literal

from fedelm.errors import require
from fedelm.options import (
    Activation,
    Curvature,
    LayerChoice,
    LossChoice,
    Precision,
    SolverOptions,
    TrainingOptions,
)
from fedelm_cli.flags import Flag, Group

_TUNED = "tuned"


def _norm(text: str) -> tuple[int, ...]:
    parts = [part.strip() for part in text.split(",")]
    require(len(parts) == 2 and all(map(str.isdecimal, parts)), "--norm is two numbers, like 2,1.")
    return tuple(map(int, parts))


MODEL = Group(
    "The model",
    Flag(
        "layer",
        LayerChoice,
        "linear is an ordinary regression, with intervals for its coefficients.",
        default="grown; random if --loss squared or a number below is set",
    ),
    Flag(
        "loss",
        LossChoice,
        "poisson is for counts. l21 resists outlying rows, and l1 outlying cells.",
        default="logistic for two classes or labels; squared otherwise, or if a number below is set",
    ),
    Flag("exposure", str, "With --loss poisson, the time or population behind each count.", "COL"),
    Flag(
        "neurons",
        int,
        "The most neurons that the layer holds before pruning.",
        "N",
        default=TrainingOptions.neurons,
    ),
    Flag("max_neurons", int, "Find the best model that keeps at most this many.", "K"),
    Flag("activation", Activation, "rbf is random Fourier features.", default=TrainingOptions.activation),
    Flag("scale", float, "The standard deviation of a neuron's input.", "X", default=_TUNED),
    Flag(
        "relevance",
        bool,
        "With over 20 columns, favour those that separate the classes.",
        default="on",
        spelling="--relevance/--no-relevance",
    ),
    Flag("C", float, "The weight of the loss.", "X", default=_TUNED),
    Flag("lambda1", float, "The weight of the penalty that removes neurons.", "X", default=_TUNED),
    Flag("lambda2", float, "The weight of the ridge penalty.", "X", default=TrainingOptions.lambda2),
    Flag(
        "norm",
        str,
        "The penalty is the P-norm of the neurons' R-norms; each is 1, 2 or 3.",
        "R,P",
        default=",".join(map(str, TrainingOptions.norm)),
        convert=_norm,
    ),
    Flag("class_weight", Literal["balanced"], "Give every class the same total weight in the decision."),
    Flag(
        "calibrate",
        bool,
        "Fit class probabilities, or prediction intervals.",
        default="on",
        spelling="--calibrate/--no-calibrate",
    ),
    Flag("seed", int, "The seed of the hidden layer.", "N", default=TrainingOptions.seed),
)

RUN = Group(
    "The run",
    Flag("holdout", float, "The share of rows that sites keep back for scoring, like 0.2.", "SHARE"),
    Flag(
        "holdout_after",
        str,
        "Keep back the rows later than this, like date=2024-06-30, and tune in time order.",
        "COL=VALUE",
    ),
    Flag("leave_site_out", bool, "Also score each site by a model that was trained without it."),
    Flag(
        "curvature",
        Curvature,
        "What the sites pool to save rounds: nothing more, the inputs' covariance, or the Gram matrix.",
        default=TrainingOptions.curvature,
    ),
    Flag(
        "precision",
        Precision,
        "single passes over the rows faster, in float32; the gap is then that of the rounded problem.",
        default=TrainingOptions.precision,
    ),
    Flag("tol", float, "Stop at this relative gap in the objective.", "X", default=SolverOptions.tol),
    Flag("max_rounds", int, "Stop a solve after this many rounds, whatever the gap.", "N"),
)
