"""What a time to an event asks of the columns: a target that says who had it, and no follow-up as input."""

import re
from collections.abc import Iterator
from dataclasses import replace

from fedelm.errors import require
from fedelm.tables.cells.words import keys_of
from fedelm.tables.doubts import Doubt
from fedelm.tables.hints import words_of
from fedelm.tables.names import listing
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema

_UNIT = "(time|duration|days?|weeks?|months?|mos?|years?|yrs?)"
_KIND = "(follow(ed)?( ?up)?|fu|fup|surv|survival|survived|os|pfs|dfs|rfs|efs|dss|censor(ing)?|person)"
_FOLLOW_UP = re.compile(
    rf"follow ?up|tte|(overall )?{_KIND} ?{_UNIT}( in)?( {_UNIT})?|{_UNIT} (of )?{_KIND}|"
    rf"{_UNIT} (to|until) (last )?(event|death|failure|relapse|recurrence|progression|follow ?up|contact)"
)
"""Names that are a follow-up beside any outcome of two classes."""
_TIME = re.compile(
    rf"((event|obs|observed|observation) )?([dfrs]?time|duration|days|weeks|months|years)( in)?( {_UNIT})?|"
    rf"{_UNIT} (observed|at risk|(in|on) study)|tstop|survt|lenfol|pyears|pyrs|fu"
)
_EVENT = re.compile(
    r"(.* )?(f?u?stat(us)?|event|dead|death|died|deceased|cens(or(ed)?)?|os|relapsed?|recur(rence)?)( .*)?"
)
"""The first are a follow-up only beside a target of the second. A loan's duration is known in advance."""
_LAST_DAY = re.compile(r"\b(death|dod|died|event|exit|censor\w*|follow ?up|fu|last (contact|seen)|end)\b")
"""In the name of a date."""
_NO_AND_YES = [("0", "1"), ("no", "yes"), ("n", "y")]


def for_events(options: ColumnOptions) -> ColumnOptions:
    """With --duration, the target is two classes, of which the second is the event."""
    require(
        len(options.target) == 1 and options.task in (None, "classification"),
        "With --duration, the one --target says whether the event occurred: name it, and leave out --task.",
    )
    return replace(options, task="classification")


def check_events(schema: Schema) -> None:
    """Under a name such as CDISC's `CNSR` or `alive`, a 1 may just as well mean that there was no event."""
    name, keys = schema.targets[0], tuple(keys_of(schema.classes))
    unclear = re.search(r"\b(cens\w*|cnsr|alive|survived)\b", _words(name)) and not schema.options.positive
    require(
        keys in [("alive", "dead"), ("censored", "event")] or (keys in _NO_AND_YES and not unclear),
        f"With --duration, {name!r} must say who had the event, and it has {listing(schema.classes)}. "
        "Say which labels are events with --positive.",
    )


def follow_ups(schema: Schema, exposure: str | None) -> Iterator[Doubt]:
    """A follow-up ends at the event, so it predicts that well, and is unknown when a prediction is due."""
    if len(schema.classes) != 2:
        return
    target, duration = schema.targets[0], schema.options.duration
    for item in schema.features:
        name, words = item.name, _words(item.name)
        timed = _TIME.fullmatch(words) and ("time" in words if duration else _EVENT.fullmatch(_words(target)))
        length = item.kind == "number" and name != exposure and (timed or _FOLLOW_UP.fullmatch(words))
        if length or (duration and item.kind == "time" and _LAST_DAY.search(words)):
            problem = f"Column {name!r} looks like a follow-up. As an input it would give {target!r} away."
            either = f"To model the time to the event pass --duration {name!r}, or leave"
            yield Doubt(name, f"{problem} {'Leave' if duration else either} it out with --ignore {name!r}.")


def _words(name: str) -> str:
    return " ".join(re.findall("[a-z]+", words_of(name)))  # `time2` is a time too.
