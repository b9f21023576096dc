"""The charts of the rounds and of the tuning."""

import math

from fedelm.layers import LAYERS
from fedelm.model.network import Model
from fedelm_cli.report.charts import Axis, Chart, Line, Point, straight

SMALLEST_GAP = 1e-16
"""Where a gap of zero is drawn, on the logarithmic axis."""


def gap_chart(model: Model) -> Chart | None:
    points = [
        Point(number, math.log10(max(gap, SMALLEST_GAP)), f"round {number}: gap {gap:.1e}")
        for number, gap in enumerate(model.summary.gaps, 1)
        if math.isfinite(gap)
    ]
    if len(points) < 2:
        return None
    goal = math.log10(model.summary.options.solver.tol)
    rounds = Axis.over("Round", [0, points[-1].x], whole=True)
    gaps = Axis.over("Relative gap", [goal, *(point.y for point in points)], whole=True, label="1e{:g}")
    note = (
        "The gap bounds how far the objective is above the optimum that pooling the rows would reach, as a "
        "share of the objective. It does not bound single predictions. The dashed line is the tolerance."
    )
    return Chart(
        "Gap by round", rounds, gaps, [straight((0, goal), (rounds.high, goal), "goal"), Line(points)], note
    )


def tuning_chart(model: Model) -> Chart | None:
    summary = model.summary
    points = [
        Point(
            tried.neurons,
            tried.score,
            f"scale {tried.scale:.3g}, C {tried.C:.3g}, lambda1 {tried.lambda1:.3g}: "
            f"loss {tried.score:.4g} with {tried.neurons:.0f} neurons",
            chosen=(tried.scale, tried.C, tried.lambda1) == (summary.scale, summary.C, summary.lambda1)
            and not LAYERS[summary.options.layer].grows,  # Its stages share their settings.
        )
        for tried in summary.candidates
        if math.isfinite(tried.score)
    ]
    if len(points) < 2:
        return None
    points.sort(key=lambda point: point.chosen)
    return Chart(
        "Validation loss against neurons kept",
        Axis.over("Neurons kept", [0, *(point.x for point in points)], whole=True),
        Axis.over("Validation loss", [point.y for point in points]),
        [Line(points, joined=False)],
        "Each dot is a setting that was tried; lower is better."
        + " The large one was chosen." * points[-1].chosen,
    )
