"""New rows between their arrival and the update that takes them. They are parsed once, on arrival."""

import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import fields

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import InputError
from fedelm.features.drift import ABSURD, absurd
from fedelm.federation.protocol.classes import can_gain_classes
from fedelm.federation.site.stream.state import StreamState
from fedelm.tables.limits import MAX_CLASSES
from fedelm.tables.names import require_column
from fedelm.tables.parsing import parse_with_labels
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import BLOCK_ROWS, Rows, labelled

MEMORY_BYTES = 2**26
"""Beyond this the rows go to a temporary file that has no name, and so outlives no kill."""


class Waiting:
    def __init__(self, state: StreamState) -> None:
        self.labels = state.labels
        """The site's own, which the rows' classes index. They include those too rare to be named."""
        self.counts = np.zeros((2, MAX_CLASSES))
        """The rows to train on and to hold out, by label. Without labels, all count under the first."""
        self._schema, self._holdout, self._ranges = state.schema, state.holdout, state.ranges
        self._end, self._spool = 0, _spool()
        weakref.finalize(self, self._spool.close)

    def add(self, source: Source) -> int:
        """Take all the rows of a source and return their number, or raise an error and take none."""
        options = self._schema.options
        for name in options.group:
            require_column(name, source.columns, source.name, "--group")
        if options.weight:
            require_column(options.weight, source.columns, source.name, "--weight")
        labels, counts, total = list(self.labels), self.counts.copy(), 0
        self._spool.seek(self._end)
        for rows in parse_with_labels(source, self._schema, labels):
            if columns := absurd(rows, self._schema, self._ranges):
                raise InputError(
                    f"{source.name}, column {columns[0]!r}: a value is over {ABSURD:.0e} times the size of "
                    "the first rows'. Correct it."
                )
            for field in fields(rows):
                np.save(self._spool, getattr(rows, field.name))
            counts += self._count(rows)
            total += len(rows)
        self.labels, self.counts, self._end = tuple(labels), counts, self._spool.tell()
        return total

    def blocks(self) -> Iterator[Rows]:
        """Rows that came a few at a time are joined, because each block costs a pass over L x L numbers."""
        self._spool.seek(0)
        pieces: list[Rows] = []
        count = 0
        while self._spool.tell() < self._end:
            pieces.append(Rows(**{field.name: np.load(self._spool) for field in fields(Rows)}))
            count += len(pieces[-1])
            if count >= BLOCK_ROWS or self._spool.tell() == self._end:
                yield Rows.joined(self._schema, pieces)
                pieces, count = [], 0

    def _count(self, rows: Rows) -> Array:
        rows = rows[labelled(rows)]
        held = rows.draw < self._holdout
        label = rows.targets[:, 0] if can_gain_classes(self._schema) else np.zeros(len(rows))
        parts = (~held & (rows.weights > 0), held)
        return np.array([np.bincount(label[part].astype(np.intp), minlength=MAX_CLASSES) for part in parts])


def _spool() -> "tempfile.SpooledTemporaryFile[bytes]":
    return tempfile.SpooledTemporaryFile(MEMORY_BYTES)
