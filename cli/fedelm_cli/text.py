"""Wording and numbers, as the terminal and the report both show them."""

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedelm.model.private import Guarantee
    from fedelm.tables.schema import Schema

LISTED = 12
"""How many names a list shows before it trails off."""
NOISE = "95% interval for the noise"

# Control characters, line separators, overrides of the text's direction, and undecodable bytes of a path.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line, in which whatever a terminal would act on is spelled out, as in `\\x1b`."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(names: Sequence[str], most: int = LISTED) -> str:
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def task_of(schema: "Schema") -> str:
    if duration := schema.options.duration:
        return f"time to the event {schema.targets[0]}, in {duration}"
    task = "multilabel classification" if schema.task == "multilabel" else schema.task
    classes = f", {counted(len(schema.classes), 'class', 'classes')} ({some(schema.classes)})"
    return f"{task} of {some(schema.targets)}{classes if schema.classes else ''}"


def guarantee_of(privacy: "Guarantee") -> str:
    unit = f"each {some(privacy.unit)} at a site" if privacy.unit else "each row"
    trust = f"if {privacy.honest_sites} of the {privacy.sites} sites add their noise and keep it secret"
    return (
        f"epsilon {privacy.epsilon:g}, delta {privacy.delta:g}, for {unit}, "
        f"{trust if privacy.honest_sites > 1 else 'by the noise of its own site alone'}"
    )


def percent(share: float | None) -> str:
    return "n/a" if share is None else f"{share:.1%}"


def decimals(value: float | None) -> str:
    """For a score that is compared with others of its kind."""
    return "n/a" if value is None else f"{value:z.3f}"


def figure(value: float | None) -> str:
    """Four significant digits, or all the whole ones if there are more."""
    if value is None:
        return "n/a"
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e12 else f"{value:.4g}"


def places_for(scale: float) -> int:
    """The decimals that show three digits of a scale. Figures that share them line up."""
    return 2 - math.floor(math.log10(abs(scale))) if scale else 0


def to_places(value: float, places: int) -> str:
    return f"{round(value, places) + 0.0:,.{max(places, 0)}f}"


def size(count: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} GB"


def score_name(schema: "Schema") -> str:
    """Of `Metrics.followed`."""
    if schema.task != "regression":
        return "accuracy"
    return "aRRMSE" if len(schema.targets) > 1 else "RMSE"


def worded(schema: "Schema", score: float | None) -> str:
    name = score_name(schema)
    return f"{name} {percent(score) if name == 'accuracy' else figure(score)}"
