"""Reading the rows that a model is asked to predict, with the doubts that every caller should hear."""

import warnings
from collections.abc import Iterator, Mapping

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

    def __call__(self, table: object, keywords: Mapping[str, object]) -> Iterator[Rows]:
        """The rows' features. After the last, each doubt about them is issued as a `FitWarning`."""
        options = from_keywords(FileOptions, keywords) if keywords else _DEFAULTS
        source, unfamiliar = open_source(table, options), self._unfamiliar.anew()
        last, columns = self._last
        if last != (layout := (source.columns, options, source.in_memory, source.sparse)):
            self._last = _, columns = layout, Columns(source, self._schema)
        for rows in parse(source, self._schema, targets="absent", columns=columns):
            unfamiliar.add(rows)
            yield rows
        for text in (*map(str, source.doubts()), *source.notes(), *unfamiliar.warnings()):
            warn(text)


def warn(text: str) -> None:
    warnings.warn(in_keywords(text), FitWarning, stacklevel=4)
