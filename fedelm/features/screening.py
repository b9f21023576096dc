"""Reading the rows that a model is asked to predict, with the doubts that every caller should hear."""

from collections.abc import Iterator, Mapping
from typing import Any

from fedelm.errors import warn
from fedelm.features.drift import Unfamiliar
from fedelm.features.encoding import Encoding
from fedelm.options.reading import from_keywords
from fedelm.tables.columns import Columns
from fedelm.tables.options import FileOptions
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import Rows

_DEFAULTS, _MOST_LAYOUTS = FileOptions(), 64


class Screen:
    """What can be prepared once for a model is kept, so that a single record costs little."""

    def __init__(self, encoding: Encoding) -> None:
        self._schema, self._unfamiliar = encoding.schema, Unfamiliar(encoding)
        self._layouts: dict[tuple[tuple[str, ...], FileOptions | None], Columns] = {}
        """Of the tables in memory so far, by their names and any options."""

    def __call__(self, table: Any, keywords: Mapping[str, object]) -> Iterator[Rows]:
        """The rows' features. After the last, each doubt about them is issued as a `FitWarning`."""
        unfamiliar = self._unfamiliar.anew()
        record = None if keywords else self._record(table)
        for rows in [record] if record else self._parsed(table, keywords):
            unfamiliar.add(rows)
            yield rows
        for text in unfamiliar.warnings():
            warn(text)

    def _record(self, table: Any) -> Rows | None:
        """A dictionary of single values, or a frame of one row, that has an earlier table's columns."""
        if type(table) is dict:
            columns = self._layouts.get((tuple(table), None))
            return columns.record([*table.values()]) if columns else None
        if hasattr(table, "iloc") and table.ndim == 2 and len(table) == 1:
            columns = self._layouts.get((tuple(table.columns.tolist()), None))
            if columns and columns.takes_records:  # pandas hands out a row far sooner than its columns.
                return columns.record(table.to_numpy(object)[0].tolist())
        return None

    def _parsed(self, table: object, keywords: Mapping[str, object]) -> Iterator[Rows]:
        options = from_keywords(FileOptions, keywords) if keywords else None
        source, columns = open_source(table, options or _DEFAULTS), None
        if source.in_memory and not (columns := self._layouts.get(layout := (source.columns, options))):
            if len(self._layouts) >= _MOST_LAYOUTS:
                self._layouts.clear()
            self._layouts[layout] = columns = Columns(source, self._schema)
        yield from parse(source, self._schema, targets="absent", columns=columns)
        for text in (*map(str, source.doubts()), *source.notes()):
            warn(text)
