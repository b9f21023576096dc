"""New rows between their arrival and the update that takes them. They are parsed once, on arrival."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.errors import InputError
from fedelm.features.drift import ABSURD, absurd
from fedelm.federation.protocol.classes import can_gain_classes
from fedelm.federation.site.lots import among, chosen, ready, unpacked, value_hashes
from fedelm.federation.site.people import People
from fedelm.federation.site.served_rows import Streamed
from fedelm.federation.site.site import after
from fedelm.federation.site.spool import Spool
from fedelm.federation.site.stream.outliers import Bounds
from fedelm.federation.site.stream.state import StreamState
from fedelm.tables.account import Account
from fedelm.tables.derived import with_derived
from fedelm.tables.hashing import Tokens
from fedelm.tables.limits import MAX_CLASSES
from fedelm.tables.names import require_column
from fedelm.tables.parsing import Parser
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows, labelled
from fedelm.tables.table import Chunk, Preamble
from fedelm.tables.units.finding import find_units

MOST_BAD = 1000
"""The search for bad rows among a file's new ones stops beyond this number."""

Parse = Callable[[Chunk], Rows]


@dataclass
class Verdict:
    bad: list[tuple[int, str, dict[str, object]]] = field(default_factory=list)
    """Each such row's index, its problem and its cells."""
    restored: list[int] = field(default_factory=list)
    """The hashes of rows that were set aside as wild, and have turned out to begin a shift."""
    shifted: list[str] = field(default_factory=list)

    @property
    def cut_short(self) -> bool:
        return len(self.bad) > MOST_BAD


class Waiting:
    def __init__(self, state: StreamState) -> None:
        self.labels = state.labels
        """The site's own, which the rows' classes index. They include those too rare to be named."""
        self.counts = np.zeros((2, MAX_CLASSES))
        """The rows to train on and to hold out, by label. Without labels, all count under the first."""
        self.bounds, self.novelties = state.bounds, state.novelties
        self._schema, self._holdout, self._ranges = state.schema, state.holdout, state.ranges
        self.units, self._taken = state.units, sum(state.counts)
        self._spool = Spool(state.schema)
        self._lot: Mask | None = None
        self._unnamed = state.unnamed
        self._take([state.waiting] if state.waiting else [])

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
        parse = self._parser(source)
        self._take(self._noticed(chunk, parse(chunk)) for chunk in source.chunks())

    def sort(self, source: Source, hashes: Tokens, settle: Callable[[Verdict], None]) -> None:
        """Take one table's sound rows, or none if `settle` raises an error as it hears of the others."""
        self.bounds, verdict = self.bounds or Bounds.first(self._schema, self._ranges, None), Verdict()
        parse = self._parser(source)

        def blocks() -> Iterator[Rows]:
            for chunk in source.chunks():
                if not verdict.cut_short:
                    yield self._sorted(chunk, hashes[chunk.start :], parse, verdict)
            settle(verdict)

        self._take(blocks())

    def _sorted(self, chunk: Chunk, hashes: Tokens, parse: Parse, verdict: Verdict) -> Rows:
        table = replace(chunk.table, locate=lambda row: "a row", preamble=Preamble())
        chunk, sound, bad = replace(chunk, table=table), np.ones(len(chunk.batch), bool), dict[int, str]()
        try:
            rows = self._noticed(chunk, parse(chunk))
        except InputError:
            trial = replace(chunk, table=replace(table, account=Account()))
            bad = dict(islice(_faults(trial, parse, 0, len(sound)), MOST_BAD + 1))
            sound[list(bad) if len(bad) <= MOST_BAD else ...] = False
            kept = chunk.keeping(sound)
            rows = self._noticed(kept, parse(kept)) if sound.any() else Rows.joined(self._schema)
        places = np.flatnonzero(sound)
        self.bounds, screened = after(self.bounds).screen(rows, hashes[places], self._schema)
        for row, column in screened.wild.items():
            bad[int(places[row])] = f"column {column!r}: the value lies far beyond all the earlier ones."
        for row, problem in islice(bad.items(), MOST_BAD + 1):
            verdict.bad.append((chunk.start + row, problem, chunk.batch.slice(row, 1).to_pylist()[0]))
        verdict.restored += screened.restored
        verdict.shifted += screened.shifted
        return screened.taken

    def _noticed(self, chunk: Chunk, rows: Rows) -> Rows:
        self.novelties = self.novelties.adding(chunk, rows, self._schema, self._ranges)
        return rows

    def _take(self, blocks: Iterable[Rows]) -> None:
        """If reading the blocks fails, all stays as it was."""

        def counted(rows: Rows) -> Rows:
            self.counts, self._lot = self.counts + self._count(rows), None
            return rows

        before = dict(vars(self))
        try:
            self._spool.extend(map(counted, blocks))
        except BaseException:
            vars(self).update(before)
            raise

    def _parser(self, source: Source) -> Parse:
        """A fault of the whole table, such as a column that it lacks, is an error at once."""
        schema, options = self._schema, self._schema.options
        for name in options.group:
            require_column(name, source.columns, source.name, "--group")
        if options.weight:
            require_column(options.weight, with_derived(source.columns, options), source.name, "--weight")
        units = (self.units or find_units(source, schema)).after(self._taken + int(self.counts.sum()))
        Parser(source, schema, units=units)
        self.units = self.units or (units if units.key else None)

        def parse(chunk: Chunk) -> Rows:
            parser = Parser(source, schema, units=units, labels=(labels := list(self.labels)))
            rows = parser.rows(chunk)
            for column in absurd(rows, schema, self._ranges):
                problem = f"a value is over {ABSURD:.0e} times the size of the first rows'. Correct it."
                raise InputError(f"{source.name}, column {column!r}: {problem}")
            parser.finish()
            if self.bounds:
                self.bounds.check(rows)
            self.labels = tuple(labels)
            return rows

        return parse

    def _count(self, rows: Rows) -> Array:
        rows = rows[labelled(rows)]
        held = rows.draw < self._holdout
        label = rows.targets[:, 0] if can_gain_classes(self._schema) else np.zeros(len(rows))
        parts = (~held & (rows.weights > 0), held)
        return np.array([np.bincount(label[part].astype(np.intp), minlength=MAX_CLASSES) for part in parts])


def _faults(chunk: Chunk, parse: Parse, start: int, stop: int) -> Iterator[tuple[int, str]]:
    """The parser is the only judge of a cell. Where it refuses some rows, halving them finds which."""
    try:
        parse(replace(chunk, batch=chunk.batch[start:stop]))
    except InputError as error:
        if stop - start == 1:
            yield start, error.message.removeprefix(f"{chunk.table.name}, ").removeprefix("a row, ")
        else:
            yield from _faults(chunk, parse, start, middle := (start + stop) // 2)
            yield from _faults(chunk, parse, middle, stop)
