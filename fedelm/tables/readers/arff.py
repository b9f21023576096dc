"""Weka's ARFF files, through liac-arff."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count, islice
from pathlib import Path
from typing import Any

import arff
import pyarrow as pa

from fedelm.errors import InputError
from fedelm.tables.limits import batch_rows
from fedelm.tables.names import tidy
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.text import checked_lines
from fedelm.tables.table import Table

_ATTRIBUTE = r"""(?i)^\s*@attribute\s+('[^']*'|"[^"]*"|\S+)\s+"""


def read_arff(path: Path, name: str, options: FileOptions) -> Table:
    @contextmanager
    def decoded() -> Iterator[Any]:
        numbers = count(1)
        with closing(checked_lines(path, name, options.encoding)) as file:
            lines = (_widen(line) for line, _ in zip(file, numbers, strict=False))
            try:
                yield arff.load(lines, return_type=arff.DENSE_GEN)
            except (arff.ArffException, ValueError, IndexError) as error:
                if isinstance(error, InputError | UnicodeError):
                    raise
                raise InputError(
                    f"{name}, line {next(numbers) - 1}: this is not valid ARFF, or a value does not fit "
                    "its @attribute line. Correct it; ? stands for a missing value.",
                    detail=str(getattr(error, "message", error))[:400],
                ) from None

    with decoded() as content:
        columns = tidy([column for column, _ in content["attributes"]], name)
        types = [_arrow_type(kind) for _, kind in content["attributes"]]

    def read() -> Iterator[pa.RecordBatch]:
        with decoded() as content:
            while rows := list(islice(content["data"], batch_rows(len(columns)))):
                cells = zip(zip(*rows, strict=True), types, strict=True)
                yield pa.record_batch([pa.array(values, kind) for values, kind in cells], names=columns)

    return Table(name=name, columns=columns, read=read, declares_categories=True)


def _widen(line: str) -> str:
    """liac-arff knows no dates, and drops the fraction of an `integer`, which to Weka is any number."""
    line = re.sub(_ATTRIBUTE + r"date\b.*", r"@attribute \1 string", line)
    return re.sub(_ATTRIBUTE + r"(integer|real|numeric)\b.*", r"@attribute \1 numeric", line)


def _arrow_type(kind: str | list[str]) -> pa.DataType:
    if isinstance(kind, list):
        return pa.dictionary(pa.int32(), pa.string())
    return pa.string() if kind == "STRING" else pa.float64()
