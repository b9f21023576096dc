"""A regression adjusted for site: the same problem, with an intercept for each site that stays there."""

from dataclasses import replace

import numpy as np

from fedelm.events import Notice, Observer, Stage
from fedelm.federation.coordinator.coefficients import implied, inference
from fedelm.federation.coordinator.plan import Plan
from fedelm.federation.coordinator.problems import Problem
from fedelm.federation.protocol.rounds import PrepareWithin
from fedelm.model.summary import Coefficient
from fedelm.optim.folds import Folds
from fedelm.optim.newton import Newton

LEAST_CURVATURE = 1e-3
"""With less than this in all, each site's intercept has explained all its rows."""


def adjusted_for_site(plan: Plan, observer: Observer) -> tuple[Coefficient, ...] | None:
    """There is no intercept among them, nor any term that the rows within sites leave open."""
    run, layer = replace(plan.run, within_sites=True), plan.layer
    possible = run.intercept and run.preparation(layer, Folds.NONE).reveal in ("inputs", "gram")
    if not (
        run.kind.has_coefficients
        and possible
        and not (run.loss.robust or run.loss.stratified)
        and len(run.federation.sites) > 1
    ):
        return None
    if refusal := run.federation.refusal(PrepareWithin):
        observer(Notice(f"{refusal}, so the coefficients are not adjusted for site.", warning=True))
        return None
    observer(Stage("Adjusting for site"))
    penalised = plan.lambda1 or run.options.lambda2
    aliases = {neuron: others for neuron, others in implied(run, layer).items() if not (penalised and others)}
    kept = ~np.isin(np.arange(layer.neurons), list(aliases))
    if not kept.any():
        return None
    problem = Problem(run, layer.keeping(kept), Folds.NONE)
    if isinstance(problem.solver, Newton) and problem.solver.curvature < LEAST_CURVATURE:
        return None
    solution = problem.solve(plan.C, plan.lambda1, run.options.solver)
    terms = inference(replace(plan, run=run, layer=problem.layer), problem, solution).coefficients
    entangled = {other for others in aliases.values() for other in others}
    settled = [False, *(neuron not in entangled for neuron in np.flatnonzero(kept))]
    # Without an interval, only a penalised or a converged fit has an estimate to show.
    sound = penalised or (solution.converged and all(term.se is None for term in terms))
    found = (term for at, term in enumerate(terms) if settled[at % len(settled)])
    return tuple(term for term in found if sound or term.se is not None) or None
