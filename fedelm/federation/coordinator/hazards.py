"""What a Cox model needs beyond its weights: a baseline hazard, and a test that hazards are proportional."""

from dataclasses import replace

import numpy as np
import scipy.special

from fedelm.arrays import Array, Mask
from fedelm.errors import require
from fedelm.features.encoding import feature_names
from fedelm.federation.coordinator.coefficients import inputs_of
from fedelm.federation.coordinator.plan import Plan
from fedelm.federation.coordinator.problems import Problem
from fedelm.federation.coordinator.survival import cumulative_hazards, grid
from fedelm.federation.coordinator.uncertainty import row_weight
from fedelm.federation.protocol.survival import SumRisks, SumTrends
from fedelm.model.baseline import Baseline
from fedelm.model.network import Model
from fedelm.model.summary import ALL_COLUMNS
from fedelm.optim.linear import unpacked
from fedelm.optim.newton import Newton


def with_baseline(model: Model, plan: Plan, problem: Problem, Z: Array) -> Model:
    """The sites hold the problem. The model's own horizon is a round time near the median follow-up."""
    edges, rows = grid(plan.run.federation)
    hazards = cumulative_hazards(plan.run.federation.total(SumRisks(edges, Z=Z)))
    require(hazards[-1] > 0, "No row that trains has the event: check --target and --positive.")
    median = np.interp(rows.sum() / 2, np.cumsum(rows[:-1]), edges)
    terms = model.summary.coefficients
    testable = terms and all(term.se for term in terms) and len(edges) > 2 and problem.reveal == "inputs"
    trends = _trends(plan, problem, Z, edges, hazards) if testable else None
    events = None if model.schema.options.weight else round(plan.run.statistics.columns[0, -1] * rows.sum())
    return replace(
        model,
        baseline=Baseline(tuple(edges.tolist()), tuple(hazards.tolist())),
        horizon=min(float(f"{median:.1g}"), float(edges[-1])),
        sharpness=(1.0,),
        summary=replace(model.summary, events=events, proportional_hazards=trends),
    )


def _trends(plan: Plan, problem: Problem, Z: Array, edges: Array, hazards: Array) -> dict[str, float]:
    """Grambsch and Therneau's score test that b(t) = b + c g(t) has c = 0, where g is the risk so far."""
    assert isinstance(problem.solver, Newton)
    run, risks = plan.run, -np.expm1(-np.append(0, hazards))
    g = np.append(risks[:-1] + risks[1:], 2 * risks[-1]) / (2 * risks[-1])
    sums = run.federation.total(SumTrends(Z, edges, g))
    plain, mixed, timed = (
        unpacked(each)[1:, 1:] for each in (problem.solver.sums.grams[0], *sums.curvatures)
    )
    variance, score = (timed - mixed @ np.linalg.solve(plain, mixed)) * row_weight(run), sums.descent[1:]
    encoding = run.statistics.encoding
    names = np.array(feature_names(encoding.schema, encoding.inputs))[inputs_of(plan.layer)]

    def p(terms: Mask) -> float:
        statistic = score[terms] @ np.linalg.lstsq(variance[np.ix_(terms, terms)], score[terms])[0]
        return float(scipy.special.chdtrc(terms.sum(), max(statistic, 0)))

    return {name: p(names == name) for name in names.tolist()} | {ALL_COLUMNS: p(names == names)}
