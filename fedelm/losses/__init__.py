"""The losses. Each name in `LossName` has a file here, which defines `LOSS`."""

from importlib import import_module
from typing import get_args

from fedelm.errors import require
from fedelm.losses.base import Link, Loss
from fedelm.losses.likelihood import Likelihood
from fedelm.optim.expansion import LARGEST_SCORE
from fedelm.options import LossName, TrainingOptions
from fedelm.tables.schema import Schema

__all__ = ["LARGEST_SCORE", "Likelihood", "Link", "Loss"]

LOSSES: dict[str, Loss] = {name: import_module(f"{__name__}.{name}").LOSS for name in get_args(LossName)}


def loss_for(name: str, schema: Schema) -> Loss:
    return LOSSES[name].over_classes() if schema.outputs > len(schema.targets) else LOSSES[name]


def private_loss(schema: Schema) -> Loss:
    """In a private run it follows from the task, so no request names it."""
    return loss_for("squared" if schema.task == "regression" else "logistic", schema)


def weighs_rows(name: str) -> bool:
    """Where the loss is left to fedelm, class weights move only the decision, whichever it picks."""
    return name in LOSSES and LOSSES[name].weighs_rows


def check_loss(options: TrainingOptions, timed: bool = False) -> None:
    """It is `timed` if the rows have durations."""
    loss = LOSSES.get("cox" if timed and options.loss == "auto" else options.loss)
    require(
        timed == bool(loss and loss.link == "hazard"),
        "--duration and --loss cox go together: give the first, and leave out --loss.",
    )
    require(not (timed and options.class_weight), "--class-weight is for classes, and not for --duration.")
    require(
        not options.exposure or (loss and loss.link == "log"), "--exposure is for counts: add --loss poisson."
    )
    require(
        options.recipe == "standard" or (loss and not loss.free_intercept),
        "The thesis's recipe has no likelihood loss.",
    )
    if loss:
        loss.check_penalty(options.lambda1, options.lambda2)
