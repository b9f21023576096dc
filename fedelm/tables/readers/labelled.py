"""The files of SPSS, Stata and SAS, through pyreadstat, with their value labels and missing codes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedelm.errors import InputError
from fedelm.tables.account import Account
from fedelm.tables.names import check_cells, listing
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.formats import suffix_of
from fedelm.tables.readers.text import is_utf8
from fedelm.tables.readers.typed import read_frame
from fedelm.tables.table import Table

_READERS = {".zsav": "sav", ".xpt": "xport"}


def read_labelled(path: Path, name: str, options: FileOptions) -> Table:
    try:
        import pyreadstat
    except ImportError:
        raise InputError(
            f"{name} needs pyreadstat: run `pip install 'fedelm[stats]'`, or save the table as CSV."
        ) from None

    suffix = suffix_of(path)
    read = getattr(pyreadstat, f"read_{_READERS.get(suffix, suffix[1:])}")
    # These files name their own encoding, which only a user who knows better overrides.
    keywords = {"output_format": "dict"}
    if not is_utf8(options.encoding) and suffix != ".por":
        keywords["encoding"] = options.encoding
    try:
        about = read(path, metadataonly=True, **keywords)[1]
        check_cells(about.number_rows or 0, about.number_columns, name)
        # The codes that the file declares as missing come as None or NaN.
        columns, about = read(path, **keywords)
        labels = about.variable_value_labels
        catalogues = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
        if suffix == ".sas7bdat" and (catalogue := next(filter(Path.is_file, catalogues), None)):
            formats = pyreadstat.read_sas7bcat(catalogue, output_format="dict")[1].value_labels
            labels = {column: formats.get(format, {}) for column, format in about.variable_to_label.items()}
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise OSError(str(error)) from None
    account = Account()
    arrays = {
        column: _labelled(pa.array(values, from_pandas=True), labels.get(column, {}), name, column, account)
        for column, values in columns.items()
    }
    return replace(read_frame(pa.table(arrays), options, name), account=account)


def _labelled(values: pa.Array, labels: dict[Any, str], name: str, column: str, account: Account) -> pa.Array:
    """A column is a category if most of its values have labels. In any other, a label marks an exception."""
    if not labels or values.null_count == len(values):
        return values
    encoded = values.dictionary_encode()
    codes = encoded.dictionary.to_pylist()
    named = [code for code in codes if code in labels]
    if 2 * len(named) > len(codes):
        texts = encoded.dictionary.cast(pa.string()).to_pylist()
        levels = pa.array([labels.get(code) or text for code, text in zip(codes, texts, strict=True)])
        return levels.take(encoded.indices).dictionary_encode()
    if named:
        account.doubts[column] = (
            f"{name}, column {column!r}: only a few values have labels "
            f"({listing([f'{code} = {labels[code]}' for code in named])}), so all are read as stored. "
            f"If one stands for a missing cell, pass --missing '{column}=VALUE'."
        )
    return values
