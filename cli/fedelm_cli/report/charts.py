"""What the report draws, in the values' own units. The page turns these into SVG."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

TICKS = 5
"""About how many steps an axis shows."""
COLOURS = 12
"""With more lines than this, all are grey and none is named."""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    """Values and their labels."""

    @classmethod
    def over(
        cls, title: str, values: Sequence[float], *, whole: bool = False, label: str = "{:.10g}"
    ) -> "Axis":
        """An axis that covers the values in steps of 1, 2 or 5 times a power of ten."""
        rough = max(max(values) - min(values) or abs(values[0]) or 1, abs(values[0]) * 1e-8) / TICKS
        unit = 10.0 ** math.floor(math.log10(rough))
        step = max(next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough), whole)
        first = math.floor(min(values) / step)
        marks = [step * k for k in range(first, max(math.ceil(max(values) / step), first + 1) + 1)]
        return cls(title, marks[0], marks[-1], [(mark, label.format(mark)) for mark in marks])

    def place(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    @property
    def widest(self) -> int:
        """The characters in the longest label."""
        return max(len(label) for _, label in self.ticks)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    label: str = ""
    """A point that has one is drawn as a dot."""
    chosen: bool = False


@dataclass(frozen=True)
class Line:
    points: list[Point]
    style: str = "c0"
    """A class of the page's: `c0` to `c11`, `grey`, `guide` or `goal`."""
    name: str = ""
    joined: bool = True


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    lines: list[Line]
    note: str = ""
    long: bool = False
    """Whether it takes the page's whole width."""


@dataclass(frozen=True)
class Mark:
    value: float
    style: str = "c0"
    low: float | None = None
    high: float | None = None
    """With `low`, the ends of a whisker, or of a bar if the style has `bar`."""


@dataclass(frozen=True)
class Strip:
    """Named rows along one axis. The names stay outside the SVG, so that they can wrap."""

    title: str
    axis: Axis
    rows: list[tuple[str, list[Mark], str]]
    """A name, its marks, and its figure."""
    note: str = ""
    legend: Sequence[Line] = ()


def coloured(named: dict[str, list[Point]]) -> list[Line]:
    if len(named) > COLOURS:
        return [Line(points, "grey") for points in named.values()]
    return [
        Line(points, f"c{at}", name * (len(named) > 1)) for at, (name, points) in enumerate(named.items())
    ]


def straight(
    start: tuple[float, float], end: tuple[float, float], style: str = "guide", name: str = ""
) -> Line:
    return Line([Point(*start), Point(*end)], style, name)
