"""Hive's partitions: in `visits/year=2024/part.parquet`, the folder's name is a cell of every row."""

import re
from urllib.parse import unquote

import pyarrow as pa

from fedelm.tables.names import canonical, tidy
from fedelm.tables.table import Table

_PARTITION = re.compile(r"(?<=/)([^/=]+)=([^/]*)(?=/)")
_MISSING = "__HIVE_DEFAULT_PARTITION__"


def with_keys(table: Table) -> Table:
    """The keys in a table's name, as further columns of text. A column in the file itself comes first."""
    own = set(map(canonical, table.columns))
    found = {unquote(key): unquote(value) for key, value in _PARTITION.findall(table.name)}
    keys = {key: value for key, value in found.items() if canonical(key) not in own}
    cells = [pa.scalar(None if value == _MISSING else value, pa.string()) for value in keys.values()]
    return table.with_columns(tidy([*table.columns, *keys], table.name), [*range(len(table.columns)), *cells])


def without_values(message: str) -> str:
    """For a message that leaves the site, and may name such a file."""
    return _PARTITION.sub(r"\1=...", message)
