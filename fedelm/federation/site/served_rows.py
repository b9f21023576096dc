"""The rows that a site has put into totals, and which of its present rows a next run may cover.

Two totals can be subtracted only in a cell that both have. So a lot must suit the earlier runs, whatever the
next one asks, and every run gets the same rows. Of those, the site keeps only hashes and counts.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.errors import InputError
from fedelm.federation.site.lots import Census, chosen, ready
from fedelm.federation.site.spool import Spool
from fedelm.model.findings import FEWEST
from fedelm.tables import hashing
from fedelm.tables.account import Account
from fedelm.tables.conditions import Condition
from fedelm.tables.names import canonical, find_column
from fedelm.tables.parsing import parse_batches
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows, Schema, in_blocks, usable
from fedelm.tables.sieve import Sieve, beyond
from fedelm.tables.table import Chunk

BUCKETS = 64


@dataclass(frozen=True)
class View:
    """How a run chose the rows, and divided them into cells."""

    schema: Schema
    holdout: float = 0.0
    where: tuple[Condition, ...] = ()
    later: Condition | None = None
    """The rows that meet it are held out."""

    @property
    def columns(self) -> set[str]:
        schema, conditions = self.schema, filter(None, (*self.where, self.later))
        features = (feature.name for feature in schema.features)
        others = (*schema.targets, *schema.options.group, schema.options.weight, schema.options.duration)
        names = filter(None, (*features, *others, *(each.column for each in conditions)))
        return {canonical(own) for name in names for own in schema.options.sources(name)}


@dataclass(frozen=True)
class Counted:
    view: View
    usual: Array
    counts: Array
    """These two are of the view's `Census`, without a holdout: a row can change sides as others come."""


@dataclass(frozen=True)
class Served:
    """One table, as the site's totals have covered it."""

    columns: tuple[str, ...] = ()
    hashes: bytes = b""
    """Of each row's cells in those columns, sorted. A column that no run has used may change freely."""
    views: tuple[Counted, ...] = ()

    @property
    def rows(self) -> Indices:
        return np.frombuffer(self.hashes, "<i8")


@dataclass(frozen=True)
class Lot:
    """The site's rows for the next run."""

    source: Source
    served: Served = Served()
    """What the site has served once the run has summed them."""
    table: int | None = None
    changed: bool = False
    """Which of the earlier tables that replaces, and whether it differs."""
    waiting: int = 0
    gone: int = 0
    """Rows that were served, and have since been removed or changed."""
    shows: bool = False
    """Whether the lack of those would show a few people. No waiting can mend that."""


def next_lot(source: Source, tables: Mapping[int, Served], least: int | None) -> Lot:
    """Rows that are mostly unlike each earlier table's begin a new one. Without `least`, no row waits."""
    lot = Lot(source)
    for number, served in tables.items():
        if served.views and all(find_column(name, source.columns) for name in served.columns):
            hashes, sizes = _hashes(source, served.columns)
            old = _among(hashes, served.rows)
            if 2 * old.sum() >= min(len(hashes), len(served.rows)):
                return replace(_grown(source, served, hashes, sizes, old, least), table=number)
            # The same people and a few more would look like this too, if one column was rewritten.
            if 0 < abs(len(hashes) - len(served.rows)) < FEWEST:
                lot = Lot(source, table=number, gone=len(served.rows), shows=True)
    return lot


def with_view(source: Source, served: Served, view: View) -> Served:
    """After a run has summed the rows of a lot's source."""
    for counted in served.views:
        if view == counted.view or view == replace(counted.view, holdout=0.0, later=None):
            return served
    present = {name for name in view.columns if find_column(name, source.columns)}
    columns = tuple(sorted({*served.columns, *present}))
    hashes = served.rows if columns == served.columns else np.sort(_hashes(source, columns)[0])
    blocks = _parsed(source, view)[0].blocks
    census = Census.like(blocks(), view.schema, 0.0, len(view.schema.classes))
    return Served(
        columns, hashes.tobytes(), (*served.views, Counted(view, census.usual, _count(census, blocks())))
    )


def waiting_rows(source: Source) -> Source | None:
    """Those that a lot's source leaves out."""
    tables = [replace(t, only=~t.only) for t in source.tables if t.only is not None and not t.only.all()]
    return replace(source, tables=tuple(tables)) if tables else None


def _grown(
    source: Source, served: Served, hashes: Indices, sizes: list[int], old: Mask, least: int | None
) -> Lot:
    taken, gone = np.ones(len(old), bool), len(served.rows) - int(old.sum())
    if old.all() and not gone:
        return Lot(_only(source, taken, sizes), served)
    try:
        parsed = [_parsed(source, counted.view) for counted in served.views]
    except InputError as error:
        error.detail += " An earlier run used this column. If this is another table, give another --state."
        raise
    settled = -1
    while least and settled != (settled := int(taken.sum())):
        for counted, (spool, places) in zip(served.views, parsed, strict=True):
            schema, new = counted.view.schema, (taken & ~old)[places]
            fit = ready(spool.blocks, new, schema, counted.view.holdout, len(schema.classes), least)
            taken[places[new & ~fit]] = False

    views, shows = [], False
    for counted, (spool, places) in zip(served.views, parsed, strict=True):
        view = counted.view
        census = Census(view.schema, 0.0, len(view.schema.classes) or 1, counted.usual)
        stayed, came = (_count(census, chosen(spool.blocks(), part[places])) for part in (old, taken & ~old))
        left = _people(np.maximum(counted.counts - stayed, 0))
        shows |= bool(gone and np.any((left > 0) & (np.maximum(left, _people(came)) < FEWEST)))
        views.append(replace(counted, counts=stayed + came))
    after = Served(served.columns, np.sort(hashes[taken]).tobytes(), tuple(views))
    return Lot(
        _only(source, taken, sizes),
        after,
        None,
        bool(gone or (taken & ~old).any()),
        int(np.sum(~taken)),
        gone,
        shows,
    )


def _count(census: Census, blocks: Iterable[Rows]) -> Array:
    """Each cell's rows that are a person each, and the others by buckets of people. These subtract."""
    counts = np.zeros((census.size, 1 + BUCKETS))
    for rows in blocks:
        buckets = (rows.person > 0) * (1 + (rows.person * 2**32).astype(np.intp) % BUCKETS)
        np.add.at(counts, (census.cells(rows), buckets[:, None]), 1)
    return counts[1 : 1 + census.size // 2]  # Those of the training rows repeat these.


def _people(counts: Array) -> Array:
    """In each cell, at least so many."""
    return np.asarray(counts[:, 0] + np.count_nonzero(counts[:, 1:], axis=1))


def _hashes(source: Source, columns: tuple[str, ...]) -> tuple[Indices, list[int]]:
    """With the number of rows in each file."""
    names = [find_column(name, source.columns) for name in columns]
    files = [
        [hashing.row_hashes(chunk.batch.select(names)) for chunk in table.chunks()] for table in source.tables
    ]
    hashes = np.concatenate([np.empty(0, np.uint64), *(part for file in files for part in file)])
    return hashes.view(np.int64).astype("<i8", copy=False), [sum(map(len, file)) for file in files]


def _among(hashes: Indices, served: Indices) -> Mask:
    """Of equal rows, the first so many as were served."""
    order = np.argsort(hashes, kind="stable")
    ordered, old = hashes[order], np.empty(len(hashes), bool)
    copies = np.searchsorted(served, ordered, "right") - np.searchsorted(served, ordered)
    old[order] = np.arange(len(hashes)) - np.searchsorted(ordered, ordered) < copies
    return old


def _only(source: Source, taken: Mask, sizes: list[int]) -> Source:
    parts = np.split(taken, np.cumsum(sizes)[:-1])
    return replace(
        source, tables=tuple(replace(t, only=p) for t, p in zip(source.tables, parts, strict=True))
    )


def _parsed(source: Source, view: View) -> tuple[Spool, Indices]:
    """The rows that the view sums, and their places in the source."""
    # Whatever the run looked for, rows that recur as one person's do count as one.
    schema, options = (
        view.schema if view.holdout else replace(view.schema, split="groups"),
        view.schema.options,
    )
    where = [_as_spelled(condition, source) for condition in view.where]
    # With accounts of their own, so that the doubts of an earlier run are not raised in this one.
    tables = [replace(t, account=Account(), sieve=Sieve(where, options)) for t in source.tables]
    numbers, places = {table.name: number for number, table in enumerate(tables)}, []

    def summed(chunk: Chunk, rows: Rows) -> Rows:
        kept = (rows.weights > 0) & (usable(rows, schema) if schema.targets else True)
        if view.later:
            after = beyond(chunk, _as_spelled(view.later, source), options)
            rows, kept = replace(rows, draw=rows.draw - (after > 0)), kept & ~np.isnan(after)
        before = sum(table.account.rows for table in tables[: numbers[chunk.table.name]])
        places.append(
            before + chunk.start + (np.flatnonzero(kept) if chunk.places is None else chunk.places[kept])
        )
        return rows[kept]

    batches = parse_batches(replace(source, tables=tuple(tables)), schema, revise=summed)
    spool = Spool(schema, (block for _, rows in batches for block in in_blocks(rows)))
    return spool, np.concatenate([np.empty(0, np.intp), *places])


def _as_spelled(condition: Condition, source: Source) -> Condition:
    return replace(condition, column=find_column(condition.column, source.columns) or condition.column)
