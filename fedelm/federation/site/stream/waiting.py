"""New rows between their arrival and the update that takes them. They are parsed once, on arrival."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import InputError
from fedelm.features.drift import ABSURD, absurd
from fedelm.federation.protocol.classes import can_gain_classes
from fedelm.federation.site.spool import Spool
from fedelm.federation.site.stream.outliers import Bounds
from fedelm.federation.site.stream.sorting import Sorter, Verdict
from fedelm.federation.site.stream.state import StreamState
from fedelm.tables.hashing import Tokens
from fedelm.tables.limits import MAX_CLASSES
from fedelm.tables.names import require_column
from fedelm.tables.parsing import parse_with_labels
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows, labelled


class Waiting:
    def __init__(self, state: StreamState) -> None:
        self.labels = state.labels
        """The site's own, which the rows' classes index. They include those too rare to be named."""
        self.counts = np.zeros((2, MAX_CLASSES))
        """The rows to train on and to hold out, by label. Without labels, all count under the first."""
        self.bounds = state.bounds
        self._schema, self._holdout, self._ranges = state.schema, state.holdout, state.ranges
        self._spool = Spool(state.schema)
        self.blocks = self._spool.blocks

    def add(self, source: Source) -> None:
        """Take all the rows of a source, or raise an error and take none."""
        labels = list(self.labels)
        self._take(self._parse(source, labels), labels)

    def sort(self, source: Source, hashes: Tokens, settle: Callable[[Verdict], None]) -> None:
        """Take one table's sound rows, or none if `settle` raises an error as it hears of the others."""
        labels = list(self.labels)
        bounds = self.bounds or Bounds.first(self._schema, self._ranges, None)
        sorter = Sorter(source, self._schema, bounds, self._parse, labels)

        def blocks() -> Iterator[Rows]:
            yield from sorter.blocks(hashes)
            settle(sorter.verdict)

        self._take(blocks(), labels)
        self.bounds = sorter.bounds

    def _take(self, blocks: Iterable[Rows], labels: list[str]) -> None:
        counts = self.counts.copy()

        def counted(rows: Rows) -> Rows:
            counts[:] += self._count(rows)
            return rows

        self._spool.extend(map(counted, blocks))
        self.labels, self.counts = tuple(labels), counts

    def _parse(self, source: Source, labels: list[str]) -> Iterator[Rows]:
        options = self._schema.options
        for name in options.group:
            require_column(name, source.columns, source.name, "--group")
        if options.weight:
            require_column(options.weight, source.columns, source.name, "--weight")
        for rows in parse_with_labels(source, self._schema, labels):
            if columns := absurd(rows, self._schema, self._ranges):
                raise InputError(
                    f"{source.name}, column {columns[0]!r}: a value is over {ABSURD:.0e} times the size of "
                    "the first rows'. Correct it."
                )
            yield rows

    def _count(self, rows: Rows) -> Array:
        rows = rows[labelled(rows)]
        held = rows.draw < self._holdout
        label = rows.targets[:, 0] if can_gain_classes(self._schema) else np.zeros(len(rows))
        parts = (~held & (rows.weights > 0), held)
        return np.array([np.bincount(label[part].astype(np.intp), minlength=MAX_CLASSES) for part in parts])
