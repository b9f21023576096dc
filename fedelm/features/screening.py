"""Reading the rows that a model is asked to predict, with the doubts that every caller should hear."""

import warnings
from collections.abc import Iterator

from fedelm.errors import FitWarning
from fedelm.features.drift import Unfamiliar
from fedelm.features.encoding import Encoding
from fedelm.spelling import in_keywords
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows


def screened(source: Source, encoding: Encoding) -> Iterator[Rows]:
    """The rows' features. After the last, each doubt about them is issued as a `FitWarning`."""
    unfamiliar = Unfamiliar(encoding)
    for rows in parse(source, encoding.schema, targets="absent"):
        unfamiliar.add(rows)
        yield rows
    for text in (*map(str, source.doubts()), *source.notes(), *unfamiliar.warnings()):
        warn(text)


def warn(text: str) -> None:
    warnings.warn(in_keywords(text), FitWarning, stacklevel=4)
