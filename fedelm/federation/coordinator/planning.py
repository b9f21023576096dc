"""All that comes before the solve on all rows: the encoding, the layer, the settings and the calibration."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import cast, get_args

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.events import Agreed, Notice, Observer, Stage
from fedelm.federation.coordinator.calibration import AMPLE_ROWS, error_quantiles, sharpness
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.coefficients import without_aliases
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.growth.proposals import plain_layer
from fedelm.federation.coordinator.growth.stages import Growth
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.coordinator.small_cells import usable
from fedelm.federation.coordinator.statistics import agree_on_schema, pool
from fedelm.federation.coordinator.tuning import tune, untuned
from fedelm.federation.coordinator.validation import TooFewCasesError, Validation
from fedelm.federation.protocol.columns import SumColumns
from fedelm.federation.protocol.digests import labels_of, statistics_of
from fedelm.federation.protocol.growth import TryNeurons
from fedelm.federation.protocol.scoring import CountErrors
from fedelm.layers.hidden import HiddenLayer
from fedelm.losses import LOSSES, check_loss, weighs_rows
from fedelm.model.findings import Exclusion
from fedelm.model.network import PLAIN_SHARPNESS
from fedelm.model.summary import Candidate, Update
from fedelm.optim.folds import Folds
from fedelm.optim.memory import SOLVER_MATRICES, check_memory
from fedelm.options import TrainingOptions
from fedelm.tables.options import Task
from fedelm.tables.schema import Schema

NOT_VALIDATED = (
    "The rows hold too few distinct cases or groups to cross-validate, so nothing was tuned or calibrated: "
    "choose --scale, --C and --lambda1 yourself, or --group by something finer."
)
NO_BETTER = (
    "The model is no better than a constant on rows that it has not seen, so its predictions say little: "
    "check --target, or add rows or columns."
)
LEAST_GAIN = 2.0
"""To count as better than a constant, a model must gain this much log likelihood on validation rows."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that is settled before the solve on all rows."""

    run: Run
    layer: HiddenLayer
    scale: float
    C: float
    lambda1: float
    sharpness: tuple[float, ...] | None = None
    candidates: tuple[Candidate, ...] = ()
    Z: Array | None = None
    """Weights for the whole layer: where the solve starts or, once it is over, where it ended."""
    errors: tuple[tuple[float, ...], ...] | None = None
    own_errors: bool = False
    """Whether the errors are still to be counted, on the model's own rows."""
    warnings: tuple[str, ...] = ()
    update: Update | None = None
    exclusions: tuple[Exclusion, ...] = ()


def plan_for(
    federation: Federation,
    checkpoint: Checkpoint,
    observer: Observer,
    schema: Schema | None,
    classes: tuple[str, ...],
) -> Plan:
    (run, omissions), progress = _open(federation, checkpoint, observer, schema, classes), checkpoint.progress
    options, schema = run.options, run.statistics.encoding.schema
    counting = options.calibrate and schema.task == "regression"
    if counting and (refusal := federation.refusal(CountErrors)):
        observer(Notice(f"{refusal}, so the model will have no prediction intervals.", warning=True))
        counting = False
    sharpening = options.calibrate and schema.task != "regression" and run.loss.link == "identity"
    ample = run.statistics.rows.training >= AMPLE_ROWS * options.neurons or options.layer == "linear"
    own_errors = counting and ample and not options.tuned and options.layer != "grown"
    try:
        plan, weights = (_grown if options.layer == "grown" else _tuned)(run, checkpoint, observer)
    except TooFewCasesError:
        scale, C, lambda1 = untuned(options)
        layer = plain_layer(run) if options.layer == "grown" else run.layer(scale)
        plan = Plan(run=run, layer=layer, scale=scale, C=C, lambda1=lambda1, warnings=(NOT_VALIDATED,))
    else:
        run = plan.run
        try:
            if sharpening and progress.sharpness is None:
                observer(Stage("Calibrating"))
                progress.sharpness = sharpness(run, plan.layer, weights())
            if counting and not own_errors and progress.errors is None:
                Z = weights()
                progress.errors = error_quantiles(
                    run, plan.layer, Z, Folds.CROSS if Z.shape[1] > 1 else Folds.SPLIT
                )
        except TooFewCasesError:
            plan = replace(plan, warnings=(NOT_VALIDATED,) * sharpening)
    plain = (PLAIN_SHARPNESS if sharpening else 1.0,) * len(schema.targets)
    return replace(
        plan,
        warnings=omissions + plan.warnings,
        sharpness=progress.sharpness or (plain if sharpening or run.loss.link == "logit" else None),
        errors=progress.errors,
        own_errors=own_errors,
        candidates=tuple(progress.candidates),
        Z=progress.Z if progress.Z is not None else plan.Z,
    )


def _open(
    federation: Federation,
    checkpoint: Checkpoint,
    observer: Observer,
    schema: Schema | None,
    classes: tuple[str, ...],
) -> tuple[Run, tuple[str, ...]]:
    """With warnings about what too few rows have."""
    columns, asked = checkpoint.progress.columns, checkpoint.progress.options
    check_loss(asked)
    check_memory(asked.neurons, SOLVER_MATRICES, "The coordinator")
    observer(Stage("Reading rows"))
    tasks = LOSSES[asked.loss].tasks if asked.loss in LOSSES else get_args(Task)
    if schema is None:
        told = replace(columns, task=columns.task or cast(Task, tasks[0])) if len(tasks) == 1 else columns
        schema = agree_on_schema(federation, told, classes, observer)
    require(
        schema.task in tasks,
        f"--loss {asked.loss} is for {' or '.join(tasks)}, and this task is {schema.task}: "
        "change --loss or --task.",
    )
    options = _chosen(asked, schema, federation, observer)
    found = usable(federation, schema, options, observer)
    schema = found.schema
    sums = federation.total(SumColumns(schema, options.holdout, tuple(found.withheld)))
    statistics = pool(federation, found, sums, options, weighing=weighs_rows(asked.loss))
    checkpoint.match_data(statistics_of(statistics.encoding), labels_of(schema, float(sums.checksum[0])))
    checkpoint.save(now=True)
    observer(Agreed(federation.sites, schema, statistics.rows))
    return Run(federation, statistics, options), found.warnings


def _chosen(
    asked: TrainingOptions, schema: Schema, federation: Federation, observer: Observer
) -> TrainingOptions:
    """The options with the layer and the loss that fedelm picks, where the user left them to it."""
    layer = "grown" if asked.layer == "auto" else asked.layer
    if layer == "grown" and (refusal := federation.refusal(TryNeurons)):
        observer(
            Notice(f"{refusal}, so the layer is drawn at random, and may be less accurate.", warning=True)
        )
        layer = "random"
    if layer == "linear" and asked.curvature == "none":
        observer(
            Notice(
                "A linear model needs the inputs' covariance, so the sites sum it despite --curvature none."
            )
        )
    # For many classes, squared loss with calibration is as accurate as the softmax, and far quicker.
    probable = schema.task != "regression" and (schema.outputs == len(schema.targets) or layer == "linear")
    loss = asked.loss if asked.loss != "auto" else "logistic" if probable else "squared"
    return replace(asked, layer=layer, loss=loss)


def _tuned(run: Run, checkpoint: Checkpoint, observer: Observer) -> tuple[Plan, Callable[[], Array]]:
    """With the plan comes a way to its folds' weights."""
    options, aliased = run.options, tuple[str, ...]()
    if options.layer == "linear" and options.lambda1 == options.lambda2 == 0:
        run, aliased = without_aliases(run)
    validation = Validation(run, checkpoint, observer)
    classifying = run.statistics.encoding.schema.task != "regression"
    if options.tuned:
        observer(Stage("Tuning"))
    constant = validation.constant() if options.tuned else np.inf
    against = np.inf if weighs_rows(checkpoint.progress.options.loss) else constant
    point = tune(
        validation.candidate, options, run.statistics.mass, classifying=classifying, constant=against
    )
    scale, C, lambda1 = point
    layer, warnings = run.layer(scale), aliased
    if (
        options.calibrate
        and classifying
        and weighs_rows(options.loss)
        and checkpoint.progress.sharpness is None
    ):
        validation.weights(*point)  # They are a good start too.
    if options.tuned:
        warnings += _doubts(run, validation.candidate(*point), constant)
    plan = Plan(
        run=run, layer=layer, scale=scale, C=C, lambda1=lambda1, Z=validation.start(*point), warnings=warnings
    )
    return plan, lambda: validation.weights(*point)


def _grown(run: Run, checkpoint: Checkpoint, observer: Observer) -> tuple[Plan, Callable[[], Array]]:
    observer(Stage("Growing the layer"))
    best, constant = Growth(run, checkpoint, observer).finish()
    chosen, Z = best.candidate, best.Z.mean(axis=1, keepdims=True)
    warnings = _doubts(run, chosen, constant)
    plan = Plan(
        run=run,
        layer=best.layer,
        scale=chosen.scale,
        C=chosen.C,
        lambda1=chosen.lambda1,
        Z=Z,
        warnings=warnings,
    )
    return plan, lambda: best.Z


def _doubts(run: Run, chosen: Candidate, constant: float) -> tuple[str, ...]:
    """Half the rows times the share of a squared error that is explained is about a log likelihood."""
    gain = (
        constant - chosen.score if run.loss.link != "identity" else (1 - chosen.score / (constant or 1)) / 2
    )
    return (NO_BETTER,) if constant and gain * run.statistics.rows.training < LEAST_GAIN else ()
