"""What a request's handler works with: the site's rows, and what the epoch's earlier requests left."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import singledispatch
from typing import TypeVar

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import ProtocolError
from fedelm.features.drift import Unfamiliar
from fedelm.features.statistics import ColumnStatistics
from fedelm.federation.protocol import messages as m
from fedelm.federation.protocol.private.requests import Propose
from fedelm.federation.site.row_pass import Resources
from fedelm.federation.site.spool import Spool
from fedelm.optim.expansion import Term
from fedelm.optim.local_update import LocalUpdate
from fedelm.tables.inference.survey import Survey
from fedelm.tables.options import ColumnOptions
from fedelm.tables.parsing import parse_batches
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows, Schema, in_blocks, usable
from fedelm.tables.table import Chunk

T = TypeVar("T")


@dataclass
class Epoch:
    source: Callable[[], Source]
    resources: Resources
    warn: Callable[[str], None]
    """Takes warnings that are for the site's eyes alone."""
    on_rows: Callable[[int], None]
    """Hears how far the current pass is."""
    described: tuple[ColumnOptions, Survey] | None = None
    passed: tuple[m.ColumnPass, ColumnStatistics, Array, float] | None = None
    """What a `CountCells` found, with the counts of rows and their checksum, so that no pass is repeated."""
    summed: tuple[m.SumColumns, ColumnStatistics] | None = None
    prepared: tuple[m.Prepare, Term, float] | None = None
    started: LocalUpdate | None = None
    """Each of `described` and these three is set by the request that it is named after."""
    proposed: tuple[Propose, Spool] | None = None
    """The terms of a private run, and its rows."""
    rows_with_weight: Array = field(default_factory=lambda: np.zeros(2))
    """Of the training and the held-out rows last summed, those whose weight is above zero."""
    stored_term: Callable[[m.Prepare], tuple[Term, m.Prepared]] | None = None
    """In a stream, it answers `Prepare` in place of the rows."""
    unfamiliar: Unfamiliar | None = None
    """Watches the rows while a finished model is scored on them."""
    divide: Callable[[Chunk, Rows], Rows] | None = None
    """Places the rows in the holdout and the folds by their times, where their hashes otherwise would."""
    kept: tuple[object, Spool] | None = None
    """The rows last scored or tabulated, with what chose them."""
    watch: Callable[[Schema, Iterable[Rows]], Iterator[Rows]] | None = None
    """The site's host sees the rows of a pass through this."""
    _spool: tuple[object, Spool] | None = None

    @property
    def holdout(self) -> float:
        return after(self.summed)[0].holdout

    def training_rows(self) -> Iterator[Rows]:
        schema = after(self.summed)[0].schema
        for rows in self.rows(schema):
            yield from in_blocks(
                rows[usable(rows, schema) & (rows.draw >= self.holdout) & (rows.weights > 0)]
            )

    def spooled_rows(self) -> Iterator[Rows]:
        """The training rows again, for work that makes many passes. They are parsed only once."""
        summed = after(self.summed)
        if self._spool is None or self._spool[0] is not summed:
            self._spool = summed, Spool(summed[0].schema, self.training_rows())
        return self._spool[1].blocks()

    def rows(self, schema: Schema) -> Iterator[Rows]:
        batches = parse_batches(self.source(), schema, revise=self.divide)
        blocks = (rows for _, batch in batches for rows in in_blocks(batch))
        return self.counted(self.watch(schema, blocks) if self.watch else blocks)

    def counted(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        self.on_rows(count := 0)
        for rows in blocks:
            self.on_rows(count := count + len(rows))
            if self.unfamiliar:
                self.unfamiliar.add(rows)
            yield rows


@singledispatch
def handle(request: object, epoch: Epoch) -> object:
    """A request's sums. Each kind registers its own handler, in a module that `site` imports."""
    raise ProtocolError(f"A site has no answer to {type(request).__name__}.")


def after(earlier: T | None) -> T:
    if earlier is None:
        raise ProtocolError("A request came before the one that it builds on.")
    return earlier


def check(condition: bool) -> None:
    if not condition:
        raise ProtocolError("A request does not fit the ones before it, or holds a value out of range.")
