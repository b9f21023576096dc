"""A run from end to end, as the coordinator sees it."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import SiteLostError
from fedelm.events import Notice, Observer, Round, Stage, ignore
from fedelm.federation.coordinator.adjustment import adjusted_for_site
from fedelm.federation.coordinator.calibration import error_quantiles
from fedelm.federation.coordinator.cells import NothingToScoreError
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.coefficients import inference, overdispersion
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.hazards import with_baseline
from fedelm.federation.coordinator.metrics import scored
from fedelm.federation.coordinator.plan import Plan
from fedelm.federation.coordinator.planning import plan_for
from fedelm.federation.coordinator.problems import Problem
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.tuning import UNTUNED
from fedelm.federation.coordinator.validation import folds_for
from fedelm.federation.protocol.replies import Done
from fedelm.federation.protocol.scoring import Deliver
from fedelm.federation.protocol.streaming import Anchor
from fedelm.model.network import Model
from fedelm.model.summary import Summary
from fedelm.optim.consensus import Solution
from fedelm.optim.folds import Folds
from fedelm.options import TrainingOptions
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema
from fedelm.threads import single_threaded_blas

CAP_STEP = 1.15
"""The factor by which lambda1 rises while the final model is over `max_neurons`."""
HANDFUL = 20
SURE = 0.4
"""A classifier is sure of itself if its loss on its own rows is below this share of a constant model's."""


def fit(
    federation: Federation,
    columns: ColumnOptions,
    options: TrainingOptions,
    *,
    observer: Observer = ignore,
    checkpoint: Checkpoint | None = None,
    schema: Schema | None = None,
    deliver: bool = True,
) -> Model:
    """Train in a new conversation. After a `SiteLostError`, call it again with the same checkpoint.

    Given a schema, the sites do not agree on one, and so hold back the same rows as in the run that made it.
    Unless it is to `deliver`, the model is only to be scored, and the sites are not left with it.
    """
    checkpoint = checkpoint or Checkpoint(columns, options)
    checkpoint.match_sites(federation.sites)
    exclusions = Scope(columns, options.where, options.holdout_after).begin(federation, observer)
    with single_threaded_blas():
        plan = plan_for(federation, checkpoint, observer, schema, ())
        plan = replace(plan, exclusions=exclusions)
        model, _ = solved(plan, observer)
        if deliver:
            adjusted = adjusted_for_site(replace(plan, lambda1=model.summary.lambda1 or 0.0), observer)
            model = replace(model, summary=replace(model.summary, site_adjusted_coefficients=adjusted))
    model = finished(federation, model, checkpoint.began, observer)
    return delivered(federation, model, observer) if deliver else model


def solved(plan: Plan, observer: Observer) -> tuple[Model, Array]:
    """The model, and the weights of the whole layer before any neuron is dropped."""
    observer(Stage(f"Update {plan.update.number}" if plan.update and plan.update.number else "Training"))

    def on_round(number: int, gap: float, Z: Array) -> None:
        observer(Round(number, gap))

    run, options = plan.run, plan.run.options
    problem = Problem(run, plan.layer, Folds.NONE, plan.Z)
    while True:
        solution = problem.solve(plan.C, plan.lambda1, options.solver, on_round)
        model = _pruned(plan, solution)
        if options.max_neurons is None or model.neurons_kept <= options.max_neurons:
            break
        plan = replace(plan, lambda1=CAP_STEP * plan.lambda1 or UNTUNED[-1])
    if plan.update and run.loss.expanded:
        run.federation.total(Anchor(solution.weights))
    if plan.own_errors:
        # A model fits its own rows closer than others, by about this factor.
        share = min((1 + model.neurons_kept) / run.statistics.rows.training, 0.9)
        errors = error_quantiles(
            run, plan.layer, solution.weights, folds_for(run), ((1 + share) / (1 - share)) ** 0.5
        )
        model = replace(model, errors=errors)
    Z, problems, doubts = solution.weights, tuple[str, ...](), tuple[str, ...]()
    if run.kind.has_coefficients:
        found = inference(plan, problem, solution)
        Z, problems, doubts = found.Z[:, None], found.problems, found.doubts
        model = replace(_pruned(plan, replace(solution, weights=Z)), errors=model.errors)
        summary = replace(model.summary, coefficients=found.coefficients, standard_errors=found.errors)
        model = replace(model, summary=summary)
    if run.loss.stratified:
        model = with_baseline(model, plan, problem, Z)
    warnings = plan.warnings + (problems or _warnings(model)) + _overconfidence(plan, solution) + doubts
    model = replace(model, summary=replace(model.summary, warnings=(*warnings, *overdispersion(model))))
    weights = run.statistics.decision_weights
    return model.tilted(weights) if weights else model, solution.weights


def finished(federation: Federation, model: Model, began: float, observer: Observer) -> Model:
    """Score the holdout, and complete the summary."""
    summary, holdout = model.summary, None
    if summary.rows.holdout:
        observer(Stage("Scoring the holdout"))
        try:
            holdout = scored(federation, model, summary.options.holdout, appraised=not summary.update)
        except NothingToScoreError as error:
            text = f"{error.message} So the holdout has no scores: raise --holdout."
            summary = replace(summary, warnings=(*summary.warnings, text))
    summary = replace(
        summary,
        holdout=holdout,
        rounds=federation.exchanges + 1,
        bytes_by_request=federation.traffic,
        revealed=tuple(sorted(federation.revealed)),
        seconds=time.monotonic() - began,
        date=datetime.now(UTC).date().isoformat(),
    )
    return replace(model, summary=summary)


def delivered(federation: Federation, model: Model, observer: Observer) -> Model:
    """End the conversation by handing the model to the sites."""
    summary = model.summary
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
        encoding=run.statistics.encoding.for_new_rows(),
        layer=plan.layer.keeping(kept),
        weights=weights[kept],
        intercept=Z[0] if run.intercept else np.zeros(Z.shape[1]),
        sharpness=plan.sharpness,
        link=run.loss.link,
        errors=plan.errors,
        summary=Summary(
            options=run.options,
            site_names=run.federation.sites,
            rows=run.statistics.rows,
            held_out=run.statistics.held_out,
            marks=run.statistics.marks,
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
            update=plan.update,
            exclusions=plan.exclusions,
            incomplete_rows=run.incomplete,
        ),
    )


def _overconfidence(plan: Plan, solution: Solution) -> tuple[str, ...]:
    statistics, run = plan.run.statistics, plan.run
    if statistics.classes is None or not statistics.classes.any():
        return ()
    shares = statistics.classes[statistics.classes > 0] / statistics.classes.sum()
    if (rows := statistics.rows.training) * np.sort(shares)[:-1].sum() >= HANDFUL:
        return ()
    total = (solution.objective - run.penalty(plan.lambda1).value(solution.weights)[0]) / plan.C
    constant = run.loss.constant_loss(shares, statistics.target_means)
    if constant is None or total / statistics.mass >= SURE * constant:
        return ()
    return (
        f"The model is sure of itself on a handful of rows: of {rows:,}, under {HANDFUL} lie outside the "
        "largest class. Its probabilities are not to be trusted: train on more rows, or check it on others.",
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
