"""A run from end to end, as the coordinator sees it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array
from fedelm.events import Agreed, Notice, Observer, Round, Stage, ignore
from fedelm.federation.checkpoint import Checkpoint
from fedelm.federation.consensus import Solution
from fedelm.federation.folds import Folds
from fedelm.federation.messages import Deliver, Done, Score
from fedelm.federation.pooling import agree_on_schema, pool
from fedelm.federation.primitive import Federation
from fedelm.federation.problems import Problem, Run
from fedelm.federation.scoring import metrics
from fedelm.federation.tuning import UNTUNED, tune, untuned
from fedelm.federation.validation import TooFewCasesError, Validation
from fedelm.memory import SOLVER_MATRICES, check_memory
from fedelm.model import Model
from fedelm.options import TrainingOptions
from fedelm.summary import Candidate, Metrics, Summary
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


@dataclass(frozen=True)
class Choices:
    """What validation settles before the solve on all rows."""

    scale: float
    C: float
    lambda1: float
    sharpness: tuple[float, ...] | None
    candidates: tuple[Candidate, ...]
    validated: bool = True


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

    def keep(Z: Array) -> None:
        checkpoint.progress.Z = Z
        checkpoint.save()

    with single_threaded_blas():
        federation.begin()
        run = open_run(federation, checkpoint, observer, schema)
        choices, start = choose(run, checkpoint, observer)
        observer(Stage("Training"))
        model, _ = solve(run, choices, start, observer, keep)
    return deliver(federation, model, checkpoint.began, observer)


def evaluate(federation: Federation, model: Model) -> Metrics:
    """Score a model on all the rows of the sites, by sums."""
    federation.begin()
    return metrics(federation.total(Score(model, holdout=None)), model)


def open_run(
    federation: Federation,
    checkpoint: Checkpoint,
    observer: Observer,
    schema: Schema | None = None,
    classes: tuple[str, ...] = (),
) -> Run:
    """Agree on the encoding. `classes` are added to those that the sites name."""
    columns, options = checkpoint.progress.columns, checkpoint.progress.options
    check_memory(options.neurons, SOLVER_MATRICES, "The coordinator")
    observer(Stage("Reading rows"))
    schema = schema or agree_on_schema(federation, columns, classes)
    run = Run(federation, pool(federation, schema, options), options)
    checkpoint.match_data(run.pool.encoding)
    checkpoint.save(now=True)
    observer(Agreed(federation.sites, schema, run.pool.rows))
    return run


def choose(run: Run, checkpoint: Checkpoint, observer: Observer) -> tuple[Choices, Array | None]:
    """Tune and calibrate. A start for the solve on all rows comes with the choices, if there is one."""
    options, progress = run.options, checkpoint.progress
    validation = Validation(run, checkpoint, observer)
    tuning, schema = None in (options.scale, options.C, options.lambda1), run.pool.encoding.schema
    classifying = schema.task != "regression"
    calibrating = options.calibrate and classifying
    if tuning:
        observer(Stage("Tuning"))
    try:
        tuned = tune(validation.candidate, options, run.pool.mass, classifying=classifying)
        if calibrating and progress.sharpness is None:
            observer(Stage("Calibrating"))
            progress.sharpness = validation.sharpness(*tuned)
    except TooFewCasesError:
        sharpness = (PLAIN_SHARPNESS,) * len(schema.targets) if calibrating else None
        return Choices(*untuned(options), sharpness, (), validated=False), progress.Z
    start = validation.start(*tuned) if progress.Z is None else progress.Z
    return Choices(*tuned, progress.sharpness, tuple(progress.candidates)), start


def solve(
    run: Run,
    choices: Choices,
    start: Array | None,
    observer: Observer,
    keep: Callable[[Array], None] | None = None,
) -> tuple[Model, Array]:
    """The model on all training rows, and its Z over the whole layer. `keep` hears each round's Z."""

    def on_round(number: int, gap: float, Z: Array) -> None:
        if keep:
            keep(Z)
        observer(Round(number, gap))

    options, problem = run.options, Problem(run, choices.scale, Folds.NONE, start)
    while True:
        solution = problem.solve(choices.C, choices.lambda1, options.solver, on_round)
        model = _pruned(run, problem, solution, choices)
        if options.max_neurons is None or model.neurons_kept <= options.max_neurons:
            return model, solution.weights
        choices = replace(choices, lambda1=CAP_STEP * choices.lambda1 or UNTUNED[-1])


def deliver(federation: Federation, model: Model, began: float, observer: Observer) -> Model:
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
        seconds=time.monotonic() - began,
        warnings=summary.warnings + _warnings(model),
    )
    model = replace(model, summary=summary)
    federation.ask(Deliver(model), Done)
    for warning in summary.warnings:
        observer(Notice(warning, warning=True))
    return model


def _pruned(run: Run, problem: Problem, solution: Solution, choices: Choices) -> Model:
    Z = solution.weights[:, 0]
    weights = run.penalty(choices.lambda1).neurons(Z)
    kept = np.asarray(weights.any(axis=1))
    return Model(
        encoding=run.pool.encoding,
        layer=problem.layer.keeping(kept),
        weights=weights[kept],
        intercept=Z[0] if run.intercept else np.zeros(Z.shape[1]),
        sharpness=choices.sharpness,
        summary=Summary(
            options=run.options,
            site_names=run.federation.sites,
            rows=run.pool.rows,
            scale=problem.scale,
            C=choices.C,
            lambda1=choices.lambda1,
            objective=solution.objective,
            gap=solution.gap,
            converged=solution.converged,
            primal_residual=solution.primal_residual,
            dual_residual=solution.dual_residual,
            gaps=solution.gaps,
            rounds=run.federation.exchanges,
            candidates=choices.candidates,
            masked=run.federation.masked,
            warnings=() if choices.validated else (NOT_VALIDATED,),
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
