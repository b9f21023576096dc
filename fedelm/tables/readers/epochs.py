"""SPSS, Stata and SAS store a time as a count since their own epoch. Its display format tells of what."""

import re

import numpy as np
import pyarrow as pa

from fedelm.tables.cells.conversions import floats
from fedelm.tables.cells.times import DAY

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


def as_times(values: pa.Array, package: str, format: str) -> pa.Array:
    """As Arrow's times or durations, if the format is that of one."""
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
    epoch, whole = (
        np.datetime64(_EPOCHS[package], "M" if meaning != "date" else "ms"),
        counts.astype(np.int64),
    )
    if meaning == "weeks":  # Each of Stata's years has 52, and the first begins on its first day.
        moments = (epoch + 12 * (whole // 52)).astype("datetime64[D]") + 7 * (whole % 52)
    else:
        moments = epoch + (ticks if meaning == "date" else int(unit) * whole)
    return pa.array(moments.astype("datetime64[ms]"), mask=absent)
