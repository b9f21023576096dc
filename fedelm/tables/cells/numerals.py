"""Numbers as people write them: 1.5, 1,5, 1,234.5, 1 234,5, $12 and 12%."""

from enum import Enum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Array, Mask
from fedelm.tables.cells.conversions import floats, mask, matches

_PLAIN = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}([, '\x{2019}]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?|\.\d+)(e[+-]?\d+)?$"
_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}([. '\x{2019}]\d{3})+)(,\d*)?|,\d+)(e[+-]?\d+)?$"
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_SAMPLE = 20_000
_ORNAMENTS = (
    (r"\x{2212}", "-"),
    (r"^([+-]?)[$€£¥] ?| ?[$€£¥]$", r"\1"),
    (r" ?%$", "e-2"),
)


class Notation(Enum):
    """Which marks may be taken for decimal or for grouping in 1.234 and 1,234. Other forms need no help."""

    POINT = (".", ",")
    COMMA = (",", ".")
    PLAIN = (".", None)
    UNSETTLED = (None, None)

    @classmethod
    def declared(cls, decimal: str | None) -> "Notation":
        return {".": cls.POINT, ",": cls.COMMA, None: cls.PLAIN}[decimal]


def notations_shown(batch: pa.RecordBatch) -> dict[str, Notation]:
    """What each column's unambiguous numbers show, if it has any. One that shows both marks is unsettled."""
    if not len(batch):
        return {}
    cells = pa.concat_arrays(batch.columns)
    marked = [np.flatnonzero(mask(pc.match_substring(cells, mark))) for mark in ".,"]
    places = np.concatenate([found[:: len(found) // _SAMPLE + 1] for found in marked])
    texts = _bare(pc.utf8_lower(pc.utf8_trim_whitespace(cells.take(places))))
    point, comma = matches(texts, _POINT), matches(texts, _COMMA)
    names, shown = batch.column_names, dict[str, Notation]()
    for notation, only in (Notation.POINT, point & ~comma), (Notation.COMMA, comma & ~point):
        for at in np.unique(places[only] * len(names) // len(cells)):
            shown[names[at]] = Notation.UNSETTLED if names[at] in shown else notation
    return shown


def cast_plain(texts: pa.Array, notation: Notation) -> Array | None:
    """The fast path: the numbers, if every cell is null or a number with no grouping or ornament."""
    data = texts.buffers()[2]
    if notation.value[0] != "." and data is not None and b"." in data.to_pybytes():
        return None
    if notation is Notation.COMMA:
        texts = pc.replace_substring(texts, ",", ".")
    try:
        # A cast that fails still visits every cell, slowly, so a few go first.
        floats(texts[:32])
        return floats(texts)
    except pa.ArrowInvalid:
        return None


def read_numbers(texts: pa.Array, notation: Notation) -> tuple[Array, Mask]:
    """Trimmed lower-case texts as numbers, or NaN; and which are NaN only for want of `--decimal`."""
    values = np.full(len(texts), np.nan)
    unsettled = np.zeros(len(texts), dtype=bool)
    decimal, grouping = notation.value
    plain = matches(texts, _PLAIN)
    if decimal != ".":
        plain &= ~matches(texts, _EITHER)
    values[plain] = floats(texts.filter(plain))
    if plain.all():
        return values, unsettled
    rest = np.flatnonzero(~plain & matches(texts, r"^[^a-z:/]*\d[^:/]*$"))
    if len(rest):
        texts = _bare(texts.take(rest))
        point, comma = matches(texts, _POINT), matches(texts, _COMMA)
        for mark, other, fits, both in ((".", ",", point, point & comma), (",", ".", comma, point & comma)):
            chosen = fits & ~both
            if decimal == mark:
                chosen |= both if grouping else both & ~matches(texts, f"[{other}]")
            chosen |= both & ~matches(texts, "[.,]")
            digits = pc.replace_substring_regex(texts.filter(chosen), rf"[{other} '\x{{2019}}]", "")
            values[rest[chosen]] = floats(pc.replace_substring(digits, ",", "."))
        unsettled[rest] = point & comma & np.isnan(values[rest])
    return values, unsettled


def _bare(texts: pa.Array) -> pa.Array:
    for pattern, replacement in _ORNAMENTS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts
