"""Reading the rows that a model is asked to predict, with the doubts that every caller should hear."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from fedelm.errors import FitWarning
from fedelm.features.drift import Unfamiliar
from fedelm.features.encoding import Encoding
from fedelm.options.reading import from_keywords
from fedelm.spelling import in_keywords
from fedelm.tables.columns import Columns
from fedelm.tables.options import FileOptions
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import Rows

_DEFAULTS = FileOptions()


class Screen:
    """What can be prepared once for a model is kept, so that a single record costs little."""

    def __init__(self, encoding: Encoding) -> None:
        self._schema, self._unfamiliar = encoding.schema, Unfamiliar(encoding)
        self._last: tuple[object, Columns | None] = None, None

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
        """A dictionary of single values, or a frame of one row, that has the last table's columns."""
        if type(table) is dict:
            names, cells = [*table], [*table.values()]
        elif hasattr(table, "iloc") and table.ndim == 2 and len(table) == 1:
            # pandas is slow to hand out each column, and quick to hand out a row.
            names, cells = table.columns.tolist(), table.to_numpy(object)[0].tolist()
        else:
            return None
        last, columns = self._last
        return columns.record(cells) if columns and last == (tuple(names), _DEFAULTS, True) else None

    def _parsed(self, table: object, keywords: Mapping[str, object]) -> Iterator[Rows]:
        options = from_keywords(FileOptions, keywords) if keywords else _DEFAULTS
        source, (last, columns) = open_source(table, options), self._last
        if last != (layout := (source.columns, options, source.in_memory)) or not source.in_memory:
            self._last = _, columns = layout, Columns(source, self._schema)
        yield from parse(source, self._schema, targets="absent", columns=columns)
        for text in (*map(str, source.doubts()), *source.notes()):
            warn(text)


def warn(text: str) -> None:
    warnings.warn(in_keywords(text), FitWarning, stacklevel=4)
