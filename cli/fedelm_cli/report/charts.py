"""The report's charts, as positions from 0 to 1 that the page draws in SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedelm.model.network import Model

TICKS = 5
"""About how many steps an axis shows."""
SMALLEST_GAP = 1e-16
"""Where a gap of zero is drawn, on the logarithmic axis."""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    """Values and their labels."""

    @classmethod
    def over(
        cls, title: str, values: Sequence[float], *, whole: bool = False, label: str = "{:,g}"
    ) -> "Axis":
        """An axis that covers the values in steps of 1, 2 or 5 times a power of ten."""
        rough = (max(values) - min(values) or abs(values[0]) or 1) / TICKS
        unit = 10.0 ** math.floor(math.log10(rough))
        step = max(next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough), whole)
        first = math.floor(min(values) / step)
        marks = [step * k for k in range(first, max(math.ceil(max(values) / step), first + 1) + 1)]
        return cls(title, marks[0], marks[-1], [(mark, label.format(mark)) for mark in marks])

    def place(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str
    chosen: bool = False


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    points: list[Point]
    joined: bool = False
    goal: float | None = None
    """The height of a dashed line."""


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
    return Chart(rounds, gaps, points, joined=True, goal=goal)


def tuning_chart(model: Model) -> Chart | None:
    summary = model.summary
    points = [
        Point(
            tried.neurons,
            tried.score,
            f"scale {tried.scale:.3g}, C {tried.C:.3g}, lambda1 {tried.lambda1:.3g}: "
            f"loss {tried.score:.4g} with {tried.neurons:.0f} neurons",
            chosen=(tried.scale, tried.C, tried.lambda1) == (summary.scale, summary.C, summary.lambda1),
        )
        for tried in summary.candidates
        if math.isfinite(tried.score)
    ]
    if len(points) < 2:
        return None
    neurons = Axis.over("Neurons kept", [0, *(point.x for point in points)], whole=True)
    losses = Axis.over("Validation loss", [point.y for point in points])
    return Chart(neurons, losses, sorted(points, key=lambda point: point.chosen))
