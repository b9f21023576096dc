"""A run from end to end, as the coordinator sees it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import SiteLostError
from fedelm.events import Agreed, Notice, Observer, Round, Stage, ignore
from fedelm.features.random_layer import HiddenLayer
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.metrics import metrics
from fedelm.federation.coordinator.problems import Problem, Run
from fedelm.federation.coordinator.statistics import agree_on_schema, pool
from fedelm.federation.coordinator.tuning import UNTUNED, tune, untuned
from fedelm.federation.coordinator.validation import TooFewCasesError, Validation
from fedelm.federation.protocol.digests import labels_of, statistics_of
from fedelm.federation.protocol.messages import Deliver, Done, Score, SumColumns
from fedelm.model.network import Model
from fedelm.model.summary import Candidate, Metrics, Summary, Update
from fedelm.optim.consensus import Solution
from fedelm.optim.folds import Folds
from fedelm.optim.losses import LOSSES
from fedelm.optim.memory import SOLVER_MATRICES, check_memory
from fedelm.options import TrainingOptions
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema
from fedelm.threads import single_threaded_blas

CAP_STEP = 1.15
"""The factor by which lambda1 rises while the final model is over `max_neurons`."""
PLAIN_SHARPNESS = 2.0
"""A score estimates 2p - 1, which is half the log odds near p = 1/2."""
NOT_VALIDATED = (
    "The rows hold too few distinct cases or groups to cross-validate, so nothing was tuned or calibrated: "
    "choose --scale, --C and --lambda1 yourself, or --group by something finer."
)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that is settled before the solve on all rows."""

    run: Run
    layer: HiddenLayer
    scale: float
    C: float
    lambda1: float
    sharpness: tuple[float, ...] | None
    candidates: tuple[Candidate, ...]
    Z: Array | None
    """Weights for the whole layer: where the solve starts or, once it is over, where it ended."""
    warnings: tuple[str, ...] = ()
    update: Update | None = None


def fit(
    federation: Federation,
    columns: ColumnOptions,
    options: TrainingOptions,
    *,
    observer: Observer = ignore,
    checkpoint: Checkpoint | None = None,
    schema: Schema | None = None,
) -> Model:
    """Train in a new epoch. After a `SiteLostError`, call it again with the same checkpoint to go on.

    Given a schema, the sites do not agree on one, and so hold back the same rows as in the run that made it.
    """
    checkpoint = checkpoint or Checkpoint(columns, options)
    checkpoint.match_sites(federation.sites)
    federation.begin()
    return train(federation, checkpoint, observer, schema=schema)[0]


def train(
    federation: Federation,
    checkpoint: Checkpoint,
    observer: Observer,
    *,
    schema: Schema | None = None,
    classes: tuple[str, ...] = (),
    plan: Plan | None = None,
    revise: Callable[[Plan], Plan] = lambda plan: plan,
) -> tuple[Model, Plan]:
    """The one training path: plan, solve, deliver. `classes` are added to those that the sites name.

    A stream has its sites add rows in `revise`, and brings the `plan` of its last update.
    """
    with single_threaded_blas():
        plan = plan or _plan(_open(federation, checkpoint, observer, schema, classes), checkpoint, observer)
        plan = revise(plan)
        observer(Stage(f"Update {plan.update.number}" if plan.update and plan.update.number else "Training"))
        model, plan = _solve(plan, checkpoint, observer)
    return _deliver(federation, model, checkpoint.began, observer), plan


def evaluate(federation: Federation, model: Model) -> Metrics:
    """Score a model on all the rows of the sites, by sums."""
    federation.begin()
    return metrics(federation.total(Score(model, holdout=None)), model)


def _open(
    federation: Federation,
    checkpoint: Checkpoint,
    observer: Observer,
    schema: Schema | None,
    classes: tuple[str, ...],
) -> Run:
    columns, options = checkpoint.progress.columns, checkpoint.progress.options
    LOSSES[options.loss].check_penalty(options.lambda1, options.lambda2)
    check_memory(options.neurons, SOLVER_MATRICES, "The coordinator")
    observer(Stage("Reading rows"))
    schema = schema or agree_on_schema(federation, columns, classes)
    sums = federation.total(SumColumns(schema, options.holdout))
    statistics = pool(federation, schema, sums, options)
    checkpoint.match_data(statistics_of(statistics.encoding), labels_of(schema, float(sums.checksum[0])))
    checkpoint.save(now=True)
    observer(Agreed(federation.sites, schema, statistics.rows))
    return Run(federation, statistics, options)


def _plan(run: Run, checkpoint: Checkpoint, observer: Observer) -> Plan:
    """Tune and calibrate."""
    options, progress, schema = run.options, checkpoint.progress, run.statistics.encoding.schema
    validation, classifying = Validation(run, checkpoint, observer), schema.task != "regression"
    calibrating = options.calibrate and classifying
    warnings: tuple[str, ...] = ()
    if options.tuned:
        observer(Stage("Tuning"))
    try:
        scale, C, lambda1 = tune(validation.candidate, options, run.statistics.mass, classifying=classifying)
        if calibrating and progress.sharpness is None:
            observer(Stage("Calibrating"))
            progress.sharpness = validation.sharpness(scale, C, lambda1)
    except TooFewCasesError:
        (scale, C, lambda1), warnings = untuned(options), (NOT_VALIDATED,)
        progress.sharpness = (PLAIN_SHARPNESS,) * len(schema.targets) if calibrating else None
    return Plan(
        run=run,
        layer=run.layer(scale),
        scale=scale,
        C=C,
        lambda1=lambda1,
        sharpness=progress.sharpness,
        candidates=tuple(progress.candidates),
        Z=validation.start(scale, C, lambda1) if progress.Z is None else progress.Z,
        warnings=warnings,
    )


def _solve(plan: Plan, checkpoint: Checkpoint, observer: Observer) -> tuple[Model, Plan]:
    def on_round(number: int, gap: float, Z: Array) -> None:
        checkpoint.progress.Z = Z
        checkpoint.save()
        observer(Round(number, gap))

    options, problem = plan.run.options, Problem(plan.run, plan.layer, Folds.NONE, plan.Z)
    while True:
        solution = problem.solve(plan.C, plan.lambda1, options.solver, on_round)
        model = _pruned(plan, solution)
        if options.max_neurons is None or model.neurons_kept <= options.max_neurons:
            return model, replace(plan, Z=solution.weights)
        plan = replace(plan, lambda1=CAP_STEP * plan.lambda1 or UNTUNED[-1])


def _deliver(federation: Federation, model: Model, began: float, observer: Observer) -> Model:
    """Score the holdout, complete the summary, and end the epoch by handing the model to the sites."""
    summary, holdout = model.summary, None
    if summary.rows.holdout:
        observer(Stage("Scoring the holdout"))
        holdout = metrics(federation.total(Score(model, summary.options.holdout)), model)
    summary = replace(
        summary,
        holdout=holdout,
        rounds=federation.exchanges + 1,
        bytes_by_request=tuple(
            (name, size // len(federation.sites)) for name, size in federation.bytes_received.items()
        ),
        revealed=tuple(sorted(federation.revealed)),
        seconds=time.monotonic() - began,
        warnings=summary.warnings + _warnings(model),
    )
    model = replace(model, summary=summary)
    try:
        federation.ask(Deliver(model), Done)
    except SiteLostError as loss:
        late = f"{loss.message} The model was finished by then, but that site may lack it: send it the file."
        model = replace(model, summary=replace(summary, warnings=(*summary.warnings, late)))
    for warning in model.summary.warnings:
        observer(Notice(warning, warning=True))
    return model


def _pruned(plan: Plan, solution: Solution) -> Model:
    run, Z = plan.run, solution.weights[:, 0]
    weights = run.penalty(plan.lambda1).neurons(Z)
    kept = np.asarray(weights.any(axis=1))
    return Model(
        encoding=run.statistics.encoding,
        layer=plan.layer.keeping(kept),
        weights=weights[kept],
        intercept=Z[0] if run.intercept else np.zeros(Z.shape[1]),
        sharpness=plan.sharpness,
        summary=Summary(
            options=run.options,
            site_names=run.federation.sites,
            rows=run.statistics.rows,
            scale=plan.scale,
            C=plan.C,
            lambda1=plan.lambda1,
            objective=solution.objective,
            gap=solution.gap,
            converged=solution.converged,
            primal_residual=solution.primal_residual,
            dual_residual=solution.dual_residual,
            gaps=solution.gaps,
            rounds=run.federation.exchanges,
            candidates=plan.candidates,
            masked=run.federation.masked,
            warnings=plan.warnings,
            update=plan.update,
        ),
    )


def _warnings(model: Model) -> tuple[str, ...]:
    summary, options = model.summary, model.summary.options
    causes = {
        f"Training stopped at a gap of {summary.gap or 0:.1e}, short of --tol {options.solver.tol:g}: "
        "raise --max-rounds, or lower --C.": not summary.converged and options.solver.stop != "count",
        "No neuron survived, so the model predicts a constant: "
        "lower --lambda1, or check that the target varies with the other columns.": not model.neurons_kept,
        "The holdout took no row, so there are no scores: "
        "raise --holdout, or --group by something finer.": options.holdout and not summary.rows.holdout,
    }
    return tuple(warning for warning, applies in causes.items() if applies)
