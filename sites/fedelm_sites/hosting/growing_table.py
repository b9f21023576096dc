"""A query whose first column is a rising key: what is new in it since the last look."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from fedelm.arrays import Indices
from fedelm.errors import InputError, require
from fedelm.federation.site.snapshot import snapshot_of
from fedelm.tables.following.growing import Take
from fedelm.tables.following.marks import Mark
from fedelm.tables.following.new_rows import NewRows
from fedelm.tables.hashing import row_hashes
from fedelm.tables.locations import Server
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.databases import Database, quoted
from fedelm.tables.readers.edits import for_file
from fedelm.tables.readers.sources import joined

RECENT_KEYS = 10_000
"""Transactions commit out of order, so a row may appear below keys that were read. So many are remembered."""
RECOUNT_SECONDS = 60.0
"""While nothing is new, the rows below those are counted only this often: that reads the whole table."""


class GrowingTable:
    """The counterpart of `GrowingFiles`. Its mark holds the latest keys, and counts the rows below them."""

    def __init__(
        self,
        place: Path | Server,
        options: FileOptions,
        notify: Callable[[str], None],
        marks: Mapping[str, Mark],
    ) -> None:
        self._place, self._options, self._notify = place, for_file(options, place.name), notify
        self.marks = dict(marks)
        self.present: Collection[str] = (place.name,)
        self._trouble, self._recount = "", 0.0

    @property
    def stalled(self) -> bool:
        return bool(self._trouble)

    def rewind(self) -> None:
        self.marks = {}

    def look(self, take: Take, without: Collection[str] = ()) -> None:
        """Before any row is counted, trouble is an error. Afterwards the site says so, and keeps trying."""
        try:
            if not without:
                self._advance(Database(self._place), take)
            self._trouble = ""
        except InputError as error:
            if not self.marks:
                raise
            if error.message != self._trouble:
                text = f"{error.message} No new row is taken until that is mended. {error.detail}"
                self._notify(text.strip())
            self._trouble = error.message

    def _advance(self, database: Database, take: Take) -> None:
        name, rows = database.name, database.subquery(self._options.query)
        mark = next(iter(self.marks.values()), Mark())
        (empty,) = database.batches(f"SELECT * FROM {rows} LIMIT 0")
        key = quoted(empty.column_names[0])
        recent = f"WHERE {key} >= {mark.keys[0]:d} OR {key} IS NULL" if mark.rows else ""
        found = _keys(database.batches(f"SELECT {key} FROM {rows} {recent}"), name)
        new, below = np.setdiff1d(found, mark.keys), mark.rows
        if below and (len(new) or self._trouble or time.monotonic() >= self._recount):
            counting = f"SELECT count(*) FROM {rows} WHERE {key} < {mark.keys[0]:d}"
            (below,) = _keys(database.batches(counting), name)
            self._recount = time.monotonic() + RECOUNT_SECONDS
            require(
                below <= mark.rows,
                f"{name} has new rows whose keys lie far below those already counted. "
                "Give them higher keys, or have the coordinator use --refit.",
            )
        if not len(new):
            return
        sql = f"SELECT * FROM {rows} WHERE {key} >= {new[0]:d} ORDER BY {key}"
        (table,) = snapshot_of(joined(name, [database.table(sql, self._options)]), {}).tables
        hashes = np.concatenate([np.empty(0, np.uint64), *map(row_hashes, filter(len, table.read()))])
        read = _keys(table.read(), name)
        take(NewRows(table, hashes, []).keeping(~np.isin(read, mark.keys)))
        keys = np.union1d(read, np.array(mark.keys, np.intp))
        below += len(keys[:-RECENT_KEYS])
        self.marks = {name: replace(mark, rows=int(below), keys=tuple(keys[-RECENT_KEYS:].tolist()))}


def _keys(batches: Iterator[pa.RecordBatch], name: str) -> Indices:
    """The first column."""
    problem = (
        f"To follow {name}, the first column must be a rising key: a whole number that is never missing or "
        "repeated. Put one first in --query."
    )
    parts = [np.empty(0, np.intp)]
    for cells in (batch.column(0) for batch in batches if len(batch)):
        require(pa.types.is_integer(cells.type) and not cells.null_count, problem)
        parts.append(cells.to_numpy().astype(np.intp))
    keys = np.concatenate(parts)
    require(len(np.unique(keys)) == len(keys), problem)
    return keys
