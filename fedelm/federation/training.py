"""A run from end to end, as the coordinator sees it."""

import time
from dataclasses import replace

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
from fedelm.federation.tuning import tune
from fedelm.federation.validation import Validation
from fedelm.memory import SOLVER_MATRICES, check_memory
from fedelm.model import Model
from fedelm.options import TrainingOptions
from fedelm.summary import Metrics, Summary
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema
from fedelm.threads import single_threaded_blas

CAP_STEP = 1.15
"""The factor by which lambda1 rises while the final model is over `max_neurons`."""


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
    check_memory(options.neurons, SOLVER_MATRICES, "The coordinator")
    with single_threaded_blas():
        federation.begin()
        observer(Stage("Reading rows"))
        schema = schema or agree_on_schema(federation, columns)
        run = Run(federation, pool(federation, schema, options), options)
        checkpoint.match_data(run.pool.encoding)
        checkpoint.save(now=True)
        observer(Agreed(federation.sites, schema, run.pool.rows))
        model = _train(run, checkpoint, observer)

    holdout = None
    if run.pool.rows.holdout:
        observer(Stage("Scoring the holdout"))
        holdout = metrics(federation.total(Score(model, options.holdout)), model)
    summary = replace(
        model.summary,
        holdout=holdout,
        rounds=federation.exchanges + 1,
        bytes_by_request=tuple(
            (name, size // len(federation.sites)) for name, size in federation.bytes_received.items()
        ),
        seconds=time.monotonic() - checkpoint.began,
        warnings=_warnings(model),
    )
    model = replace(model, summary=summary)
    federation.ask(Deliver(model), Done)
    for warning in summary.warnings:
        observer(Notice(warning, warning=True))
    return model


def evaluate(federation: Federation, model: Model) -> Metrics:
    """Score a model on all the rows of the sites, by sums."""
    federation.begin()
    return metrics(federation.total(Score(model, holdout=None)), model)


def _train(run: Run, checkpoint: Checkpoint, observer: Observer) -> Model:
    options, progress = run.options, checkpoint.progress
    validation = Validation(run, checkpoint, observer)
    if None in (options.scale, options.C, options.lambda1):
        observer(Stage("Tuning"))
    scale, C, lambda1 = tune(validation.candidate, options, run.pool.mass)
    if options.calibrate and run.pool.encoding.schema.task != "regression" and progress.sharpness is None:
        observer(Stage("Calibrating"))
        progress.sharpness = validation.sharpness(scale, C, lambda1)
    start = validation.start(scale, C, lambda1) if progress.Z is None else progress.Z
    del validation

    def on_round(number: int, gap: float, Z: Array) -> None:
        progress.Z = Z
        checkpoint.save()
        observer(Round(number, gap))

    observer(Stage("Training"))
    problem = Problem(run, scale, Folds.NONE, start)
    while True:
        solution = problem.solve(C, lambda1, options.solver, on_round)
        model = _pruned(run, problem, solution, C, lambda1, checkpoint)
        if options.max_neurons is None or model.neurons <= options.max_neurons:
            return model
        lambda1 *= CAP_STEP


def _pruned(
    run: Run, problem: Problem, solution: Solution, C: float, lambda1: float, checkpoint: Checkpoint
) -> Model:
    Z = solution.weights[:, 0]
    weights = run.penalty(lambda1).neurons(Z)
    kept = np.asarray(weights.any(axis=1))
    return Model(
        encoding=run.pool.encoding,
        layer=problem.layer.keeping(kept),
        weights=weights[kept],
        intercept=Z[0] if run.intercept else np.zeros(Z.shape[1]),
        sharpness=checkpoint.progress.sharpness,
        summary=Summary(
            options=run.options,
            site_names=run.federation.sites,
            rows=run.pool.rows,
            scale=problem.scale,
            C=C,
            lambda1=lambda1,
            objective=solution.objective,
            gap=solution.gap,
            converged=solution.converged,
            primal_residual=solution.primal_residual,
            dual_residual=solution.dual_residual,
            gaps=solution.gaps,
            rounds=run.federation.exchanges,
            candidates=tuple(checkpoint.progress.candidates),
            masked=run.federation.masked,
        ),
    )


def _warnings(model: Model) -> tuple[str, ...]:
    summary, options = model.summary, model.summary.options
    causes = {
        f"Training stopped at a gap of {summary.gap or 0:.1e}, short of --tol {options.solver.tol:g}: "
        "raise --max-rounds.": not summary.converged and options.solver.stop != "count",
        "No neuron survived, so the model predicts a constant: "
        "lower --lambda1, or check that the target varies with the other columns.": not model.neurons,
        "The holdout took no row, so there are no scores: "
        "raise --holdout, or --group by something finer.": options.holdout and not summary.rows.holdout,
    }
    return tuple(warning for warning, applies in causes.items() if applies)
