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
from fedelm.optim.folds import SLICES
from fedelm.tables import hashing
from fedelm.tables.account import Account
from fedelm.tables.conditions import Condition
from fedelm.tables.names import canonical, find_column
from fedelm.tables.parsing import parse_batches
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows, Schema, in_blocks, summed
from fedelm.tables.sieve import Sieve, beyond
from fedelm.tables.table import Chunk
from fedelm.tables.units.finding import find_units

BUCKETS, VALUE_BUCKETS = 64, 128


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
    values: Array
    """Columns x buckets of their values' hashes: the rows."""
    training: Array
    """The counts of each class's training rows, if the latest rows are held out."""


@dataclass(frozen=True)
class Served:
    """One table, as the site's totals have covered it."""

    columns: tuple[str, ...] = ()
    hashes: bytes = b""
    """Of each row's cells in those columns, sorted."""
    views: tuple[Counted, ...] = ()
    whole: bytes = b""
    """Likewise of all its cells, which choose its fold."""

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
    counted = Counted(
        view, census.usual, _count(census, blocks()), _values(view, blocks()), _training(source, view)
    )
    whole = served.whole or np.sort(_whole(source)).tobytes()
    return Served(columns, hashes.tobytes(), (*served.views, counted), whole)


def waiting_rows(source: Source) -> Source | None:
    """Those that a lot's source leaves out."""
    tables = [replace(t, only=~t.only) for t in source.tables if t.only is not None and not t.only.all()]
    return replace(source, tables=tuple(tables)) if tables else None


def _grown(
    source: Source, served: Served, hashes: Indices, sizes: list[int], old: Mask, least: int | None
) -> Lot:
    taken, gone, whole = np.ones(len(old), bool), len(served.rows) - int(old.sum()), _whole(source)
    moved = int(old.sum() - _among(whole, np.frombuffer(served.whole, "<i8")).sum())
    if old.all() and not (gone or moved):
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

    # As time moves on, rows that were held out begin to train. They must make a lot too.
    training = [_training(_only(source, taken, sizes), counted.view) for counted in served.views]
    if least and not gone and any(map(_few_apart, training, (each.training for each in served.views))):
        taken, training = old, [each.training for each in served.views]

    # An edit of an unused cell takes its row to another fold, and nothing else would differ between two runs.
    drawn = not all(counted.view.schema.options.group for counted in served.views)
    shows = drawn and 0 < moved < min(FEWEST * SLICES, len(served.rows)) and not (taken & ~old).any()
    views = []
    for counted, (spool, places), trains in zip(served.views, parsed, training, strict=True):
        view = counted.view
        census = Census(view.schema, 0.0, len(view.schema.classes) or 1, counted.usual)
        stayed, came = (_count(census, chosen(spool.blocks(), part[places])) for part in (old, taken & ~old))
        left = _people(np.maximum(counted.counts - stayed, 0))
        kept, added = (_values(view, chosen(spool.blocks(), part[places])) for part in (old, taken & ~old))
        thin = np.any((left > 0) & (np.maximum(left, _people(came)) < FEWEST))
        shows |= bool(gone and (thin or _few_corrected(counted.values - kept, added)))
        views.append(Counted(view, counted.usual, stayed + came, kept + added, trains))
    rows, cells = (np.sort(each[taken]).tobytes() for each in (hashes, whole))
    return Lot(
        _only(source, taken, sizes),
        Served(served.columns, rows, tuple(views), cells),
        changed=bool(gone or moved or (taken & ~old).any()),
        waiting=int(np.sum(~taken)),
        gone=gone or moved * shows,
        shows=shows,
    )


def _few_corrected(left: Array, came: Array) -> bool:
    """Whether the rows that left have come back, and some column has changed for only a few of them.

    Other people would have other values in most of the columns that have many.
    """
    changed = np.maximum((left - came).clip(0).sum(axis=1), (came - left).clip(0).sum(axis=1))
    distinct = np.count_nonzero(left, axis=1)
    alike = (2 * changed < distinct)[distinct >= FEWEST]
    return bool(0 < len(alike) <= 2 * alike.sum() and np.any((changed > 0) & (changed < FEWEST)))


def _values(view: View, blocks: Iterable[Rows]) -> Array:
    schema = view.schema
    counts = np.zeros((len(schema.numbers) + len(schema.categories) + len(schema.targets), VALUE_BUCKETS))
    for rows in blocks:
        tokens = hashing.mix(hashing.number_tokens(np.hstack([rows.numbers, rows.levels, rows.targets])))
        np.add.at(counts, (np.arange(len(counts)), (tokens % VALUE_BUCKETS).astype(np.intp)), 1)
    return counts


def _training(source: Source, view: View) -> Array:
    if not (view.holdout and find_units(source, view.schema).time):
        return np.zeros((0, 1 + BUCKETS))
    blocks = _parsed(source, view)[0].blocks
    census = Census.like(blocks(), view.schema, 0.0, len(view.schema.classes))
    counts = _count(census, (rows[rows.draw >= view.holdout] for rows in blocks()))
    return counts[census.classes : 2 * census.classes]


def _few_apart(now: Array, before: Array) -> bool:
    return now.shape == before.shape and any(0 < people < FEWEST for people in _people(np.abs(now - before)))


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


def _whole(source: Source) -> Indices:
    return _hashes(source, tuple(sorted(source.columns, key=canonical)))[0]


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

    def covered(chunk: Chunk, rows: Rows) -> Rows:
        kept = summed(rows, schema)
        if view.later:
            after = beyond(chunk, _as_spelled(view.later, source), options)
            rows, kept = replace(rows, draw=rows.draw - (after > 0)), kept & ~np.isnan(after)
        before = sum(table.account.rows for table in tables[: numbers[chunk.table.name]])
        places.append(
            before + chunk.start + (np.flatnonzero(kept) if chunk.places is None else chunk.places[kept])
        )
        return rows[kept]

    batches = parse_batches(replace(source, tables=tuple(tables)), schema, revise=covered)
    spool = Spool(schema, (block for _, rows in batches for block in in_blocks(rows)))
    return spool, np.concatenate([np.empty(0, np.intp), *places])


def _as_spelled(condition: Condition, source: Source) -> Condition:
    return replace(condition, column=find_column(condition.column, source.columns) or condition.column)
