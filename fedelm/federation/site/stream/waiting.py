"""New rows between their arrival and the update that takes them. They are parsed once, on arrival."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.errors import InputError
from fedelm.features.drift import ABSURD, absurd
from fedelm.federation.protocol.classes import can_gain_classes
from fedelm.federation.site.lots import among, chosen, ready, unpacked, value_hashes
from fedelm.federation.site.people import People
from fedelm.federation.site.served_rows import Streamed
from fedelm.federation.site.spool import Spool
from fedelm.federation.site.stream.novelties import Novelties
from fedelm.federation.site.stream.outliers import Bounds
from fedelm.federation.site.stream.sorting import Sorter, Verdict
from fedelm.federation.site.stream.state import StreamState
from fedelm.tables.derived import with_derived
from fedelm.tables.hashing import Tokens
from fedelm.tables.limits import MAX_CLASSES
from fedelm.tables.names import require_column
from fedelm.tables.parsing import parse_with_labels
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows, labelled
from fedelm.tables.table import Chunk
from fedelm.tables.units.finding import find_units


class Waiting:
    def __init__(self, state: StreamState) -> None:
        self.labels = state.labels
        """The site's own, which the rows' classes index. They include those too rare to be named."""
        self.counts = np.zeros((2, MAX_CLASSES))
        """The rows to train on and to hold out, by label. Without labels, all count under the first."""
        self.bounds, self.novelties = state.bounds, state.novelties
        self._schema, self._holdout, self._ranges = state.schema, state.holdout, state.ranges
        self._units, self._taken = state.units, sum(state.counts)
        self._spool = Spool(state.schema)
        self._lot: Mask | None = None
        self._noticed: Novelties
        self._unnamed = state.unnamed
        self._take([state.waiting] if state.waiting else [], list(state.labels))

    def blocks(self) -> Iterator[Rows]:
        return self._spool.blocks() if self._lot is None else chosen(self._spool.blocks(), self._lot)

    @property
    def rest(self) -> Rows | None:
        """The rows that `form_lot` has left out."""
        if self._lot is None or self._lot.all():
            return None
        return Rows.joined(self._schema, chosen(self._spool.blocks(), ~self._lot))

    @property
    def people(self) -> People:
        """Those of each label, among these rows and the earlier ones whose class has no name yet."""
        people = People(MAX_CLASSES)
        for rows in chain([self._unnamed], (block[labelled(block)] for block in self.blocks())):
            people.add(rows.targets[:, 0].astype(np.intp), rows.person)
        return people

    def hashes(self, state: StreamState, stream: Streamed) -> Indices:
        """The rows' `value_hashes`, as an ordinary run would find them."""
        state = replace(state, labels=self.labels)
        return value_hashes(state.seen_by(stream.schema, rows) for rows in self.blocks())

    def forget_lot(self) -> None:
        self._lot = None

    def form_lot(self, least: int, state: StreamState, stream: Callable[[], Streamed | None]) -> int:
        """Keep `blocks` and `counts` to the rows that may go together, and say how many others there are."""
        if self._lot is None:
            summed = np.concatenate([np.empty(0, bool), *map(labelled, self.blocks())])
            if streamed := stream():
                summed &= ~among(self.hashes(state, streamed), unpacked(streamed.behind))
            classes = len(self.labels or self._schema.classes)
            self._lot = ~summed | ready(self.blocks, summed, self._schema, self._holdout, classes, least)
            self.counts = sum(map(self._count, self.blocks()), np.zeros_like(self.counts))
        return int(np.sum(~self._lot))

    def add(self, source: Source) -> None:
        """Take all the rows of a source, or raise an error and take none."""
        labels = list(self.labels)

        def blocks() -> Iterator[Rows]:
            for rows, chunk in zip(self._parse(source, labels), source.chunks(), strict=True):
                self._notice(chunk, rows)
                yield rows

        self._take(blocks(), labels)

    def sort(self, source: Source, hashes: Tokens, settle: Callable[[Verdict], None]) -> None:
        """Take one table's sound rows, or none if `settle` raises an error as it hears of the others."""
        labels = list(self.labels)
        bounds = self.bounds or Bounds.first(self._schema, self._ranges, None)
        sorter = Sorter(source, self._schema, bounds, self._parse, labels, self._notice)

        def blocks() -> Iterator[Rows]:
            yield from sorter.blocks(hashes)
            settle(sorter.verdict)

        self._take(blocks(), labels)
        self.bounds = sorter.bounds

    def _notice(self, chunk: Chunk, rows: Rows) -> None:
        self._noticed = self._noticed.adding(chunk, rows, self._schema, self._ranges)

    def _take(self, blocks: Iterable[Rows], labels: list[str]) -> None:
        counts, self._noticed = self.counts.copy(), self.novelties

        def counted(rows: Rows) -> Rows:
            counts[:] += self._count(rows)
            return rows

        self._spool.extend(map(counted, blocks))
        self.labels, self.counts, self.novelties, self._lot = tuple(labels), counts, self._noticed, None

    def _parse(self, source: Source, labels: list[str]) -> Iterator[Rows]:
        options = self._schema.options
        for name in options.group:
            require_column(name, source.columns, source.name, "--group")
        if options.weight:
            require_column(options.weight, with_derived(source.columns, options), source.name, "--weight")
        units = (self._units or find_units(source, self._schema)).after(self._taken + int(self.counts.sum()))
        for rows in parse_with_labels(source, self._schema, labels, units):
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
