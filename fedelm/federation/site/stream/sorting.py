"""Sorting a file's new rows into those that a stream can take, and bad ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from fedelm.errors import InputError
from fedelm.federation.site.stream.outliers import Bounds
from fedelm.tables.account import Account
from fedelm.tables.hashing import Tokens
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows, Schema
from fedelm.tables.table import Chunk, Preamble

MOST_BAD = 1000
"""The search for bad rows among a file's new ones stops beyond this number."""

Parse = Callable[[Source, list[str]], Iterator[Rows]]
"""As `parse_with_labels`."""
Notice = Callable[[Chunk, Rows], None]


@dataclass(frozen=True)
class BadRow:
    index: int
    problem: str
    cells: dict[str, object]


@dataclass
class Verdict:
    bad: list[BadRow] = field(default_factory=list)
    restored: list[int] = field(default_factory=list)
    """The hashes of rows that were set aside as wild, and have turned out to begin a shift."""
    shifted: list[str] = field(default_factory=list)
    cut_short: bool = False


class Sorter:
    """The parser is the only judge of a cell. Where it refuses some rows, halving them finds which."""

    def __init__(
        self, source: Source, schema: Schema, bounds: Bounds, parse: Parse, labels: list[str], notice: Notice
    ) -> None:
        self._source, self._schema, self._parse, self._labels = source, schema, parse, labels
        self.bounds, self.verdict, self._notice = bounds, Verdict(), notice

    def blocks(self, hashes: Tokens) -> Iterator[Rows]:
        """A fault of the whole table, such as a column that it lacks, is an error."""
        empty = replace(self._source.tables[0], read=lambda: iter(()))
        list(self._parse(replace(self._source, tables=(empty,)), []))
        for chunk in self._source.chunks():
            sound = np.ones(len(chunk.batch), dtype=bool)
            try:
                rows = self._rows(chunk, chunk.batch)
            except InputError:
                for row, problem in self._faults(chunk, 0, len(chunk.batch)):
                    sound[row] = False
                    self._reject(chunk, row, problem)
                    if self.verdict.cut_short:
                        return
                rows = self._rows(chunk, chunk.batch.filter(sound))
            places = np.flatnonzero(sound)
            self._notice(chunk if sound.all() else chunk.keeping(sound), rows)
            self.bounds, screened = self.bounds.screen(rows, hashes[chunk.start + places], self._schema)
            for row, column in screened.wild.items():
                problem = f"column {column!r}: the value lies far beyond all the earlier ones."
                self._reject(chunk, int(places[row]), problem)
                if self.verdict.cut_short:
                    return
            self.verdict.restored += screened.restored
            self.verdict.shifted += screened.shifted
            yield screened.taken

    def _reject(self, chunk: Chunk, row: int, problem: str) -> None:
        self.verdict.bad.append(BadRow(chunk.start + row, problem, chunk.batch.slice(row, 1).to_pylist()[0]))
        self.verdict.cut_short = len(self.verdict.bad) > MOST_BAD

    def _rows(self, chunk: Chunk, batch: pa.RecordBatch, *, trial: bool = False) -> Rows:
        """Neither a trial nor a failure leaves a label behind."""
        table = replace(
            chunk.table, read=lambda: iter([batch]), locate=lambda row: "a row", preamble=Preamble()
        )
        if trial:
            table = replace(table, account=Account(), date_orders=dict(table.date_orders))
        labels = list(self._labels)
        rows = Rows.joined(self._schema, self._parse(replace(self._source, tables=(table,)), labels))
        self.bounds.check(rows)
        self._labels[:] = self._labels if trial else labels
        return rows

    def _faults(self, chunk: Chunk, start: int, stop: int) -> Iterator[tuple[int, str]]:
        try:
            self._rows(chunk, chunk.batch[start:stop], trial=True)
        except InputError as error:
            if stop - start == 1:
                yield start, error.message.removeprefix(f"{chunk.table.name}, ").removeprefix("a row, ")
                return
            middle = (start + stop) // 2
            yield from self._faults(chunk, start, middle)
            yield from self._faults(chunk, middle, stop)
