"""What a time to an event asks of the columns: a target that says who had it, and no follow-up as input."""

import re
from collections.abc import Iterator
from dataclasses import replace

from fedelm.errors import require
from fedelm.tables.cells.words import keys_of
from fedelm.tables.doubts import Doubt
from fedelm.tables.names import listing
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema

_UNIT = "(time|duration|days?|weeks?|months?|mos?|years?|yrs?)"
_KIND = "(follow ?up|fu|fup|surv|survival|os|pfs|dfs|rfs|efs|dss|censor(ing)?)"
_FOLLOW_UP = re.compile(
    rf"follow ?up|tte|(overall )?{_KIND} ?{_UNIT}( in)?( {_UNIT})?|{_UNIT} (of )?{_KIND}|"
    rf"{_UNIT} (to|until) (last )?(event|death|failure|relapse|recurrence|progression|follow ?up|contact)"
)
"""Names that are a follow-up beside any outcome of two classes."""
_TIME = re.compile(
    rf"((event|obs|observed) )?([dfrs]?time|duration|days|weeks|months|years|lenfol)( in)?( {_UNIT})?"
)
_EVENT = re.compile(
    r"(.* )?(f?u?stat(us)?|event|dead|death|died|deceased|cens(or(ed)?)?|os|relapsed?|recur(rence)?)( .*)?"
)
"""The first are a follow-up only beside a target of the second. A loan's duration is known in advance."""
_NO_AND_YES = [("0", "1"), ("no", "yes"), ("n", "y"), ("alive", "dead"), ("censored", "event")]


def for_events(options: ColumnOptions) -> ColumnOptions:
    """With --duration, the target is two classes, of which the second is the event."""
    require(
        len(options.target) == 1 and options.task in (None, "classification"),
        "With --duration, the one --target says whether the event occurred: name it, and leave out --task.",
    )
    return replace(options, task="classification")


def check_events(schema: Schema) -> None:
    require(
        tuple(keys_of(schema.classes)) in _NO_AND_YES,
        f"With --duration, {schema.targets[0]!r} must be 1 for an event and 0 otherwise, and it has "
        f"{listing(schema.classes)}. Say which labels are events with --positive.",
    )


def follow_ups(schema: Schema, exposure: str | None) -> Iterator[Doubt]:
    """A follow-up ends at the event, so it predicts that well, and is unknown when a prediction is due."""
    if len(schema.classes) != 2:
        return
    target, duration = schema.targets[0], schema.options.duration
    for name in (item.name for item in schema.features if item.kind == "number" and item.name != exposure):
        timed = _TIME.fullmatch(_words(name)) and (
            "time" in _words(name) if duration else _EVENT.fullmatch(_words(target))
        )
        if timed or _FOLLOW_UP.fullmatch(_words(name)):
            remedy = (
                "Leave" if duration else f"To model the time to the event pass --duration {name!r}, or leave"
            )
            yield Doubt(
                name,
                f"Column {name!r} looks like a follow-up time. As an input it would give {target!r} away. "
                f"{remedy} it out with --ignore {name!r}.",
            )


def _words(name: str) -> str:
    return " ".join(re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower()))
