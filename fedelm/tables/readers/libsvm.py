"""LIBSVM files, through scikit-learn."""

import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedelm.errors import InputError
from fedelm.tables.limits import batch_rows
from fedelm.tables.names import check_width
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.text import checked_lines, raw_lines
from fedelm.tables.table import Table

_LINE = re.compile(r"(?i)\s*[-+]?\d+(\.\d*)?(e[-+]?\d+)?(,\d+)*(\s+(qid|\d+):[-+.\de]+)+\s*(#.*)?$")


def looks_like_libsvm(path: Path, encoding: str) -> bool:
    """LIBSVM files seldom have a suffix. The first rows may be all zeros, and so hold no `index:value`."""
    return any(map(_LINE.match, islice(raw_lines(path, encoding, None), 20)))


def read_libsvm(path: Path, name: str, options: FileOptions) -> Table:
    from sklearn.datasets import load_svmlight_file

    content = io.BytesIO("".join(checked_lines(path, name, options.encoding)).encode())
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
