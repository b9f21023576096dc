"""The text formats of machine-learning tools: ARFF through liac-arff, and LIBSVM through scikit-learn."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedelm.errors import InputError
from fedelm.tables.limits import MAX_LINE_BYTES, batch_rows
from fedelm.tables.names import check_width, tidy
from fedelm.tables.options import FileOptions
from fedelm.tables.table import Table
from fedelm.tables.text import open_text

_LIBSVM_LINE = re.compile(r"^[ \t]*[-+.,\deE]+([ \t]+(qid|\d+):[-+.\deE]+)+[ \t]*(#.*)?$", re.MULTILINE)
_ATTRIBUTE = r"""(?i)^\s*@attribute\s+('[^']*'|"[^"]*"|\S+)\s+"""


def read_arff(path: Path, name: str, options: FileOptions) -> Table:
    import arff

    @contextmanager
    def decoded() -> Iterator[Any]:
        with open_text(path, options.encoding) as file:
            decoder = arff.ArffDecoder()
            try:
                yield decoder.decode(map(_widen, file), return_type=arff.DENSE_GEN)
            except arff.ArffException as error:
                error.line = decoder._current_line
                raise InputError(
                    f"{name}, line {error.line}: this is not valid ARFF, or a value does not fit its "
                    "@attribute line. Correct it; ? stands for a missing value.",
                    detail=error.message[:400],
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


def looks_like_libsvm(path: Path, encoding: str) -> bool:
    """LIBSVM files seldom have a suffix. The first rows may be all zeros, and so hold no `index:value`."""
    with open_text(path, encoding) as file:
        return any(_LIBSVM_LINE.match(file.readline(MAX_LINE_BYTES)) for _ in range(20))


def read_libsvm(path: Path, name: str, options: FileOptions) -> Table:
    from sklearn.datasets import load_svmlight_file

    with open_text(path, options.encoding) as file:
        content = io.BytesIO(file.read().encode())
    try:
        # Indices are taken as written. Guessing their base would shift the columns of some sites only.
        matrix, labels = load_svmlight_file(content, zero_based=True)
    except (ValueError, OverflowError) as error:
        line = content.getvalue().count(b"\n", 0, content.tell() - 1) + 1
        raise InputError(
            f"{name}, line {line}: a LIBSVM line is one numeric label, then INDEX:VALUE in rising order. "
            "Correct it.",
            detail=str(error)[:400],
        ) from None
    used = np.unique(matrix.indices)
    check_width(len(used) + 1, name)
    columns = ("label", *(f"x{index}" for index in used))
    shape = (len(labels), max(len(used), 1))
    matrix = type(matrix)((matrix.data, np.searchsorted(used, matrix.indices), matrix.indptr), shape=shape)

    def read() -> Iterator[pa.RecordBatch]:
        size = batch_rows(len(columns))
        for start in range(0, len(labels), size):
            dense = matrix[start : start + size].toarray(order="F").T[: len(used)]
            yield pa.record_batch([labels[start : start + size], *dense], names=columns)

    return Table(name=name, columns=columns, read=read, sparse=True)
