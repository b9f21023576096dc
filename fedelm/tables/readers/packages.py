"""The files of SPSS, Stata and SAS, through pyreadstat, with their labels, missing codes and times."""

import codecs
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedelm.errors import InputError
from fedelm.tables.cells.conversions import floats
from fedelm.tables.cells.times import DAY
from fedelm.tables.names import check_cells
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.formats import FORMATS, suffix_of
from fedelm.tables.readers.text import is_utf8
from fedelm.tables.readers.typed import read_frame
from fedelm.tables.table import Table

_READERS = {".zsav": "sav", ".xpt": "xport"}
_EPOCHS = {"SPSS": "1582-10-14", "Stata": "1960-01-01", "SAS": "1960-01-01"}
_FORMATS = {
    # The first pattern that fits gives the meaning, and the seconds or months in one unit.
    "SPSS": (
        (r"([AEJS]?DATE|DATETIME|YMDHMS|(Q|MO|WK)YR)[\d.]*", "date", 1),
        (r"TIME[\d.]*", "clock or duration", 1),
        (r"[DM]TIME[\d.]*", "duration", 1),
    ),
    "Stata": (
        (r"%-?t[cC]([Hh][Hh]|Mm|MM|SS|ss|\.s+|[aA]\.?[mM]\.?|[:_.+])+", "clock", 1e-3),
        (r"%-?t[cC].*", "date", 1e-3),
        (r"%-?t?d.*", "date", DAY),
        (r"%-?tw.*", "weeks", 1),
        (r"%-?tm.*", "months", 1),
        (r"%-?tq.*", "months", 3),
        (r"%-?th.*", "months", 6),
    ),
    "SAS": (
        (r"(DATETIME|(DATE|MDY)AMPM|DT(DATE|MONYY|WKDATX|WEEKV|YEAR|YYQC))[\d.]*", "date", 1),
        (r"(EURDFDT|NLDATM\w*|(B|E|IS|ND)8601(D[NTXZ]|LX))[\d.]*", "date", 1),
        (r"(TOD|TIMEAMPM|NLTIM(E|AP)|(B|E|IS|ND)8601(T[MXZ]|LZ))[\d.]*", "clock", 1),
        (r"(TIME|HHMM)[\d.]*", "clock or duration", 1),
        (r"(HOUR|MMSS)[\d.]*", "duration", 1),
        (
            r"(DATE|DAY|(DDMMYY|MMDDYY|MMYY|YYMM|YYMMDD|YYQR?)[BCDNPS]?|(DOW|MON)NAME|JUL(DAY|IAN)|MONTH"
            r"|MONYY|YYMON|QTRR?|YEAR|(WEEK|WORD)DAT[EX]|WEEKDAY|(YY)?WEEK[UVW]|PDJUL[GI]|NENGO|MINGUO"
            r"|H(EB)?DATE|EURDF(D[DEN]|DWN|M[NY]|W[DK]X)|NLDATE\w*|(B|E|IS|ND)8601DA)[\d.]*",
            "date",
            DAY,
        ),
    ),
}


def read_package(path: Path, name: str, options: FileOptions) -> Table:
    try:
        import pyreadstat
    except ImportError:
        remedy = "run `pip install 'fedelm[stats]'`, or save the table as CSV"
        raise InputError(f"{name} needs pyreadstat: {remedy}.") from None

    suffix, damage = suffix_of(path), (pyreadstat.ReadstatError, pyreadstat.PyreadstatError)
    read = getattr(pyreadstat, f"read_{_READERS.get(suffix, suffix[1:])}")
    # Most of these files name their own encoding, which only a user who knows better overrides.
    keywords: dict[str, Any] = {"output_format": "dict"}
    if not is_utf8(options.encoding) and suffix != ".por":
        keywords["encoding"] = codecs.lookup(options.encoding).name  # iconv does not know `latin-1`.
    try:
        about = read(path, metadataonly=True, **keywords)[1]
        check_cells(about.number_rows or 0, about.number_columns, name)
        # The codes that the file declares as missing come as None or NaN.
        columns, about = read(path, disable_datetime_conversion=True, **keywords)
    except damage as error:
        kind = UnicodeError if re.search("encoding|character set", str(error)) else OSError
        raise kind(str(error)) from None
    labels = about.variable_value_labels
    catalogues = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    if suffix == ".sas7bdat" and (catalogue := next(filter(Path.is_file, catalogues), None)):
        try:
            formats = pyreadstat.read_sas7bcat(catalogue, **keywords)[1].value_labels
        except (*damage, OSError, UnicodeError) as error:
            raise InputError(
                f"{catalogue.name}, the catalogue of labels beside {name}, cannot be read. Export it again, "
                "name its --encoding, or move it away to read the codes without their labels.",
                detail=str(error),
            ) from None
        labels = {column: formats.get(format, {}) for column, format in about.variable_to_label.items()}
    arrays, spelled = [], []
    for column, cells in columns.items():
        values = pa.array(cells, from_pandas=True)
        values = as_times(values, FORMATS[suffix], about.original_variable_types.get(column) or "")
        spelled.append(_by_text(labels.get(column, {}), values.type))
        arrays.append(_labelled(values, spelled[-1]))
    table = read_frame(pa.table(arrays, list(columns)), options, name)
    return replace(table, value_labels=dict(zip(table.columns, spelled, strict=True)))


def _by_text(labels: dict[Any, str], kind: pa.DataType) -> dict[str, str]:
    """The labels by the text of their codes. Those of Stata's `.a` to `.z` belong to missing cells."""
    if pa.types.is_temporal(kind):
        return {}
    own = {code: label for code, label in labels.items() if isinstance(code, str) == (kind == pa.string())}
    texts = pa.array(list(own)).cast(pa.string()).to_pylist()
    return {text: label for text, label in zip(texts, own.values(), strict=True) if label}


def _labelled(values: pa.Array, labels: dict[str, str]) -> pa.Array:
    """A column is a category if most of its values have labels. In any other, a label marks an exception."""
    if not labels:
        return values
    encoded = values.cast(pa.string()).dictionary_encode()
    codes = encoded.dictionary.to_pylist()
    if 2 * len(labels.keys() & codes) <= len(codes):
        return values
    return pa.array([labels.get(code, code) for code in codes]).take(encoded.indices).dictionary_encode()


def as_times(values: pa.Array, package: str, format: str) -> pa.Array:
    """A time is stored as a count since the package's epoch. Its display format tells of what."""
    format = format if package == "Stata" else format.upper()
    found = next((entry for entry in _FORMATS[package] if re.fullmatch(entry[0], format)), None)
    if found is None or not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type)):
        return values
    _, meaning, unit = found
    absent = ~(np.abs(counts := floats(values)) < 1e15)
    counts = np.where(absent, 0, counts)
    ticks = np.round(1000 * unit * counts).astype(np.int64)
    if meaning == "clock or duration":
        meaning = "clock" if ((counts >= 0) & (counts < DAY)).all() else "duration"
    if meaning == "duration":
        return pa.array(ticks, pa.duration("ms"), mask=absent)
    if meaning == "clock":
        return pa.array((ticks % int(1000 * DAY)).astype(np.int32), pa.time32("ms"), mask=absent)
    epoch, whole = np.datetime64(_EPOCHS[package], "ms" if meaning == "date" else "M"), counts.astype(int)
    if meaning == "weeks":  # Each of Stata's years has 52, and the first begins on its first day.
        moments = (epoch + 12 * (whole // 52)).astype("datetime64[D]") + 7 * (whole % 52)
    else:
        moments = epoch + (ticks if meaning == "date" else int(unit) * whole)
    return pa.array(moments.astype("datetime64[ms]"), mask=absent)
