"""The files of SPSS, Stata and SAS, through pyreadstat, with their value labels and missing codes."""

import codecs
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedelm.errors import InputError
from fedelm.tables.names import check_cells
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.epochs import as_times
from fedelm.tables.readers.formats import FORMATS, suffix_of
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
