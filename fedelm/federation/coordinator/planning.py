"""All that comes before the solve on all rows: the encoding, the layer, the settings and the calibration."""

from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from typing import cast, get_args

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.events import Agreed, Notice, Observer, Stage
from fedelm.federation.coordinator.calibration import AMPLE_ROWS, error_quantiles, sharpness
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.coefficients import unaliased
from fedelm.federation.coordinator.complete_cases import complete_cases
from fedelm.federation.coordinator.curvature import GramGuess
from fedelm.federation.coordinator.doubts import Doubts, pooled_figures
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.growth.stages import Growth, is_readable
from fedelm.federation.coordinator.nesting import unnested
from fedelm.federation.coordinator.plan import Plan, Settled
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.coordinator.references import with_references
from fedelm.federation.coordinator.site_marks import without_site_marks
from fedelm.federation.coordinator.small_cells import return_thin_classes, usable
from fedelm.federation.coordinator.statistics import agree_on_schema, pool
from fedelm.federation.coordinator.tuning import tune, untuned
from fedelm.federation.coordinator.units import earned, held_out
from fedelm.federation.coordinator.validation import TooFewCasesError, Validation
from fedelm.federation.protocol.columns import SumColumns
from fedelm.federation.protocol.digests import labels_of, statistics_of
from fedelm.federation.protocol.growth import CountValues
from fedelm.federation.protocol.scoring import CountErrors
from fedelm.federation.protocol.survival import CountTimes
from fedelm.layers import LAYERS
from fedelm.losses import LOSSES, check_loss, weighs_rows
from fedelm.model.network import PLAIN_SHARPNESS
from fedelm.model.summary import Candidate
from fedelm.optim.folds import Folds
from fedelm.optim.memory import SOLVER_MATRICES, check_memory
from fedelm.options import LayerChoice, LossName, TrainingOptions
from fedelm.tables.doubts import stop_at
from fedelm.tables.inference.follow_up import follow_ups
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


def plan_for(
    federation: Federation,
    checkpoint: Checkpoint,
    observer: Observer,
    schema: Schema | None,
    classes: tuple[str, ...],
) -> Plan:
    (run, omissions), progress = _open(federation, checkpoint, observer, schema, classes), checkpoint.progress
    if not progress.settled:
        try:
            plan = _planned(run, checkpoint, observer)
        except BaseException:
            checkpoint.rewind()
            raise
        progress.settled = Settled(**{each.name: getattr(plan, each.name) for each in fields(Settled)})
        progress.aliased, progress.covariance = plan.run.aliased, plan.run.guess.covariance
        progress.loss = plan.run.loss.name
        checkpoint.save(now=True)
    options = replace(run.options, loss=progress.loss or run.options.loss)
    run = replace(run, options=options, aliased=progress.aliased, guess=GramGuess(progress.covariance))
    return replace(Plan(run=run, **vars(progress.settled)), warnings=omissions + progress.settled.warnings)


def _planned(run: Run, checkpoint: Checkpoint, observer: Observer) -> Plan:
    options, schema = run.options, run.statistics.encoding.schema
    counting = options.calibrate and schema.task == "regression"
    if counting and (refusal := run.federation.refusal(CountErrors)):
        observer(Notice(f"{refusal}, so the model will have no prediction intervals.", warning=True))
        counting = False
    sharpening = options.calibrate and schema.task != "regression" and run.loss.link == "identity"
    ample = run.statistics.rows.training >= AMPLE_ROWS * options.neurons or run.kind.has_coefficients
    independent = all(each.unit == "rows" for each in run.statistics.held_out)
    own_errors = counting and ample and independent and not options.tuned and not run.kind.grows
    try:
        plan, weights = (_grown if run.kind.grows else _tuned)(run, checkpoint, observer)
    except TooFewCasesError:
        scale, C, lambda1 = untuned(options)
        plan = Plan(
            run=run, layer=run.layer(scale), scale=scale, C=C, lambda1=lambda1, warnings=(NOT_VALIDATED,)
        )
    else:
        run, sharpening = plan.run, sharpening and plan.run.loss.link == "identity"
        try:
            if sharpening:
                observer(Stage("Calibrating"))
                plan = replace(plan, sharpness=sharpness(run, plan.layer, weights()))
            if counting and not own_errors:
                Z = weights()
                folds = Folds.CROSS if Z.shape[1] > 1 else Folds.SPLIT
                plan = replace(plan, errors=error_quantiles(run, plan.layer, Z, folds))
        except TooFewCasesError:
            plan = replace(plan, warnings=(NOT_VALIDATED,) * sharpening)
    plain = (PLAIN_SHARPNESS if sharpening else 1.0,) * len(schema.targets)
    return replace(
        plan,
        sharpness=plan.sharpness or (plain if sharpening or run.loss.link == "logit" else None),
        own_errors=own_errors,
        candidates=tuple(checkpoint.progress.candidates),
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
    check_loss(asked, timed=bool(columns.duration))
    if columns.duration:
        federation.insist(CountTimes, "--duration")
    check_memory(asked.neurons, SOLVER_MATRICES, "The coordinator")
    observer(Stage("Reading rows"))
    tasks = LOSSES[asked.loss].tasks if asked.loss in LOSSES else get_args(Task)
    # A run that goes on, or that repeats another at fewer sites, has been through its doubts.
    doubts, fresh = Doubts(federation), schema is None and not checkpoint.progress.data
    given, incomplete, lost = schema is not None, None, tuple[str, ...]()
    with doubts.before_errors(columns.accept):
        if schema is None:
            told = replace(columns, task=columns.task or cast(Task, tasks[0])) if len(tasks) == 1 else columns
            schema = agree_on_schema(federation, told, classes, observer, doubts=doubts)
            schema = replace(schema, split=checkpoint.progress.splitting(timeless=bool(asked.holdout_after)))
        require(
            schema.task in tasks,
            f"--loss {asked.loss} is for {' or '.join(tasks)}, and this task is {schema.task}: "
            "change --loss or --task.",
        )
        doubts.add(follow_ups(schema, asked.exposure))
        options = _chosen(asked, schema, federation, observer)
        schema, units = held_out(federation, schema, options, observer)
        # A stream's held-out rows come in lots instead.
        holding = bool(options.holdout and federation.sites[1:] and not federation.following)
        holding &= checkpoint.progress.counts_holdout and schema.split != "inputs"
        if holding and schema.classes:
            return_thin_classes(federation, schema, options.holdout, observer)
        if LAYERS[options.layer].has_coefficients and not (options.fill_gaps or given):
            schema, incomplete, lost = complete_cases(federation, schema, options.holdout)
        found = usable(federation, schema, options, observer, holding)
        schema = found.schema
        sums = federation.total(SumColumns(schema, options.holdout, tuple(found.withheld), found.folds))
        sifts = [partial(earned, federation, schema, units, observer)]
        # A regression keeps the terms that were asked for, and a stream's sites may change.
        if not (LAYERS[options.layer].has_coefficients or federation.following or schema.split == "inputs"):
            sifts.append(partial(without_site_marks, federation, schema, sums, observer))
        sifts *= checkpoint.progress.sifts_inputs
        coding = checkpoint.progress.coding and not is_readable(options)
        statistics = pool(
            federation, found, sums, options, weighing=weighs_rows(asked.loss), coding=coding, sifts=sifts
        )
        statistics = replace(statistics, held_out=units)
        if fresh:
            pooled = pooled_figures(federation, schema, sums, statistics.columns, found.zeros)
            doubts.review(schema, pooled, observer, robust=LOSSES[options.loss].robust)
    warnings = stop_at(doubts, columns.accept) if fresh else ()
    # A run that began before either count goes on with the inputs that it had.
    if LAYERS[options.layer].has_coefficients and checkpoint.progress.counts_holdout:
        statistics, nested = unnested(federation, statistics)
        lost += nested
    checkpoint.match_data(statistics_of(statistics.encoding), labels_of(schema, float(sums.checksum[0])))
    checkpoint.save(now=True)
    observer(Agreed(federation.sites, schema, statistics.rows))
    run = Run(federation, statistics, options, incomplete=incomplete)
    return with_references(run) if run.kind.has_coefficients else run, warnings + lost + found.warnings


def _chosen(
    asked: TrainingOptions, schema: Schema, federation: Federation, observer: Observer
) -> TrainingOptions:
    """The options with the layer and the loss that fedelm picks, where the user left them to it."""
    layer: LayerChoice = "grown" if asked.layer == "auto" else asked.layer
    if (fallback := LAYERS[layer].fallback) and (refusal := federation.refusal(CountValues)):
        observer(
            Notice(f"{refusal}, so the layer is drawn at random, and may be less accurate.", warning=True)
        )
        layer = fallback
    linear = LAYERS[layer].has_coefficients
    if linear and asked.curvature == "none":
        observer(
            Notice(
                "A linear model needs the inputs' covariance, so the sites sum it despite --curvature none."
            )
        )
    # For many classes squared loss is far quicker. Growth tries the softmax against it.
    probable = schema.task != "regression" and (schema.outputs == len(schema.targets) or linear)
    usual: LossName = "cox" if schema.options.duration else "logistic" if probable else "squared"
    return replace(asked, layer=layer, loss=usual if asked.loss == "auto" else asked.loss)


def _tuned(run: Run, checkpoint: Checkpoint, observer: Observer) -> tuple[Plan, Callable[[], Array]]:
    """With each plan comes a way to its folds' weights."""
    options, classifying = run.options, run.statistics.encoding.schema.task != "regression"
    unpenalised = run.kind.has_coefficients and options.lambda1 == options.lambda2 == 0
    run, warnings = unaliased(run) if unpenalised else (run, ())
    validation = Validation(run, checkpoint, observer)
    if options.tuned:
        observer(Stage("Tuning"))
    constant = validation.constant() if options.tuned else np.inf
    against = np.inf if weighs_rows(checkpoint.progress.options.loss) else constant
    point = tune(
        validation.candidate, options, run.statistics.mass, classifying=classifying, constant=against
    )
    if options.calibrate and classifying and run.loss.link == "identity":
        validation.weights(*point)  # Calibration needs them, and they are a good start too.
    if options.tuned:
        warnings += _doubts(run, validation.candidate(*point), constant)
    (scale, C, lambda1), Z = point, validation.start(*point)
    plan = Plan(run=run, layer=run.layer(scale), scale=scale, C=C, lambda1=lambda1, Z=Z, warnings=warnings)
    return plan, lambda: validation.weights(*point)


def _grown(run: Run, checkpoint: Checkpoint, observer: Observer) -> tuple[Plan, Callable[[], Array]]:
    observer(Stage("Growing the layer"))
    run, best = Growth(run, checkpoint, observer).finish()
    chosen, Z = best.candidate, best.Z.mean(axis=1, keepdims=True)
    plan = Plan(run=run, layer=best.layer, scale=chosen.scale, C=chosen.C, lambda1=chosen.lambda1, Z=Z)
    return replace(plan, warnings=_doubts(run, chosen, checkpoint.progress.constant or 0)), lambda: best.Z


def _doubts(run: Run, chosen: Candidate, constant: float) -> tuple[str, ...]:
    rows = run.statistics.rows.training
    return (NO_BETTER,) if constant and run.loss.gain(chosen.score, constant) * rows < LEAST_GAIN else ()
