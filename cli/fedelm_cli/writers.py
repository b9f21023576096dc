"""Writing a stream of Arrow batches as CSV or Parquet."""

import csv
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fedelm.errors import InputError, require
from fedelm.formats.storage import replacing
from fedelm.tables.readers.formats import FORMATS
from fedelm_cli.text import printable

# A spreadsheet runs a cell that starts with one of these signs. A number, or signs alone, can do no harm.
_FORMULA = r"^\s*[-+=@]"
_HARMLESS = r"^\s*(?:[-+][\d.,]+(?:[eE][-+]?\d+)?|[-+]+)\s*$"


def write_file(schema: pa.Schema, batches: Iterator[pa.RecordBatch], path: Path) -> None:
    """The suffix chooses the format. The file appears only once it is whole."""
    suffix = path.suffix.lower()
    parquet = FORMATS.get(suffix) == "Parquet"
    require(parquet or suffix in ("", ".csv", ".tsv", ".txt"), "--out must end in .csv, .tsv or .parquet.")
    with replacing(path) as draft:
        if parquet:
            with draft.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
                for batch in batches:
                    writer.write_batch(batch)
        else:
            with draft.open("w", encoding="utf-8", newline="") as text:
                write_csv(schema, batches, text, "\t" if suffix == ".tsv" else ",")


def write_csv(
    schema: pa.Schema, batches: Iterator[pa.RecordBatch], file: TextIO, separator: str = ","
) -> None:
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    # Most faults show in the first batch, and then not even a header should have been written.
    first = list(islice(batches, 1))
    writer.writerow(_cells(pa.array(schema.names), file.isatty()))
    for batch in chain(first, batches):
        writer.writerows(zip(*(_cells(column, file.isatty()) for column in batch.columns), strict=True))


def _cells(column: pa.Array, for_terminal: bool) -> list[str]:
    try:
        texts = column.cast(pa.string()).fill_null("")
    except pa.ArrowException:
        raise InputError(f"CSV cannot hold a column of type {column.type}: write a .parquet file.") from None
    if not pa.types.is_floating(column.type):
        # `csv` does not quote a carriage return, which would then start a row.
        texts = pc.replace_substring_regex(texts, r"\r\n?", "\n")
        formula = pc.and_not(
            pc.match_substring_regex(texts, _FORMULA), pc.match_substring_regex(texts, _HARMLESS)
        )
        texts = pc.if_else(formula, pc.binary_join_element_wise("'", texts, ""), texts)
    cells: list[str] = texts.to_pylist()
    return list(map(printable, cells)) if for_terminal else cells
