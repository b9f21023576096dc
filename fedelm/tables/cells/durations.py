"""Lengths of time as text, in seconds: 26:10:00, 1 day, 2:00:00, 1h 30min and PT1H30M."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Array
from fedelm.tables.cells.conversions import floats, mask, matches

_AMOUNT = r"\d+(?:\.\d+)?"
_CLOCK = (
    r"^(?:(?P<days>-?\d+)(?: days?,? \+?|[ .]))?(?P<minus>-)?"
    r"(?P<hours>\d+):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?$"
)
_UNITS = (
    rf"^(?P<minus>-)?p?(?:(?P<days>{_AMOUNT}) ?d(?:ays?)?,? ?)?t?"
    rf"(?:(?P<hours>{_AMOUNT}) ?h(?:ours?|rs?)?,? ?)?"
    rf"(?:(?P<minutes>{_AMOUNT}) ?m(?:in(?:ute)?s?)?,? ?)?(?:(?P<seconds>{_AMOUNT}) ?s(?:ec(?:ond)?s?)?)?$"
)
_NO_DURATION = r"^\D*$|^-?p[^t]*m"
"""ISO 8601's months have no fixed length."""
SURELY = r"^-?p.*\d[dhms]$|\d ?[a-z]+,? ?\d|^-|^(2[5-9]|[3-9]\d|\d{3,}):|^24:.*[1-9]|^\d+[ .]\d+:"
"""Of the durations, those that are neither a time of day nor a plain measure such as `5 m`."""
_SECONDS = {"hours": 3600, "minutes": 60, "seconds": 1}


def seconds_in(text: str) -> float | None:
    """A length of time, or a plain number of seconds."""
    seconds = float(text) if re.fullmatch(_AMOUNT, text) else read_durations(pa.array([text.lower()]))[0]
    return None if np.isnan(seconds) else float(seconds)


def read_durations(texts: pa.Array) -> Array:
    """Trimmed lower-case texts as seconds, or NaN."""
    seconds = np.full(len(texts), np.nan)
    for pattern in _CLOCK, _UNITS:
        if (fits := matches(texts, pattern) & ~matches(texts, _NO_DURATION)).any():
            found = pc.extract_regex(texts.filter(fits), pattern)
            parts = {
                unit: floats(pc.if_else(pc.equal(found.field(unit), ""), "0", found.field(unit)))
                for unit in ("days", *_SECONDS)
            }
            total = 86_400 * parts["days"] + sum(size * parts[unit] for unit, size in _SECONDS.items())
            seconds[fits] = np.where(mask(pc.equal(found.field("minus"), "-")), -total, total)
    return seconds
