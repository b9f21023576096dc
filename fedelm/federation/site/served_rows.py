"""The rows that a site has put into totals, and which of its present rows a next run may cover.

Two totals can be subtracted only in a cell that both have. So a lot must suit the earlier runs, whatever the
next one asks, and every run gets the same rows. Of those, the site keeps only hashes and counts.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.errors import InputError
from fedelm.federation.site.census import Census
from fedelm.federation.site.lots import (
    among,
    chosen,
    moved_by,
    packed,
    places_in,
    ready,
    unpacked,
    value_hashes,
)
from fedelm.federation.site.views import (
    Counted,
    View,
    cell_counts,
    in_time,
    people_in,
    rows_of,
    value_counts,
    with_sides,
)
from fedelm.model.findings import FEWEST
from fedelm.optim.folds import SLICES
from fedelm.tables import hashing
from fedelm.tables.names import canonical, find_column
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Schema

PARTS = 4


@dataclass(frozen=True)
class Streamed:
    """How a stream's rows differ from those of ordinary runs, by their `value_hashes` under its first schema.

    Each side takes the other's rows first, and only then makes a lot of the rest.
    """

    schema: Schema
    ahead: bytes = b""
    behind: bytes = b""
    """The rows that only the stream has taken, and those that it has yet to."""

    def after(self, hashes: Indices, *, streamed: bool) -> "Streamed":
        ours, theirs = map(unpacked, (self.ahead, self.behind)[:: 1 if streamed else -1])
        both = np.append(ours, hashes[~among(hashes, theirs)]), theirs[~among(theirs, hashes)]
        return Streamed(self.schema, *map(packed, both[:: 1 if streamed else -1]))


@dataclass(frozen=True)
class Served:
    """One table, as the site's totals have covered it."""

    columns: tuple[str, ...] = ()
    hashes: bytes = b""
    """Of each row's cells in those columns."""
    views: tuple[Counted, ...] = ()
    whole: bytes = b""
    """Likewise of all its cells, which choose its fold."""
    parts: bytes = b""
    """Rows x `PARTS`, among which the columns are dealt. They find a row after a column has changed."""
    stream: Streamed | None = None
    lots: bytes = b""
    """Each row's `Rows.lot`, unless all are 0. These and the `parts` are in the order of the `hashes`."""

    def lots_at(self, places: Indices) -> Indices:
        """A row that has no place here has -1."""
        return np.append(unpacked(self.lots or bytes(len(self.hashes))), -1)[places]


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
    tables = {number: served for number, served in tables.items() if served.views}
    for number, served in tables.items():
        if all(find_column(name, source.columns) for name in served.columns):
            places = places_in(_hashes(source, served.columns)[:, 0], before := unpacked(served.hashes))
            if 2 * np.sum(places >= 0) >= min(len(places), len(before)):
                return replace(_grown(source, served, served.lots_at(places), least), table=number)
    lot = Lot(source)
    for number, served in tables.items():
        lots, rows = served.lots_at(_found_by_parts(source, served)), len(unpacked(served.hashes))
        if (found := lots >= 0).any() and (revised := _revised(_only(source, found, lots), served)).views:
            lot, gone = _grown(source, revised, lots, least), rows - int(found.sum())
            altered = _few_altered(served, revised)
            return replace(lot, table=number, changed=True, gone=gone or altered, shows=bool(gone or altered))
        # The same people and a few more would look like this too, if most columns were rewritten.
        if 0 < abs(len(found) - rows) < FEWEST and all(
            find_column(n, source.columns) for n in served.columns
        ):
            lot = Lot(source, table=number, gone=rows, shows=True)
    return lot


def with_view(source: Source, served: Served, view: View) -> Served:
    """After a run has summed the rows of a lot's source."""
    for counted in served.views:
        if view == counted.view or view == replace(counted.view, holdout=0.0, later=None):
            return served
    present = {name for name in view.columns if find_column(name, source.columns)}
    if (columns := tuple(sorted({*served.columns, *present}))) != served.columns:
        served = _hashed(source, replace(served, columns=columns))
    blocks = rows_of(source, view)[0].blocks
    census = Census.like(blocks(), view.schema, len(view.schema.classes))
    counted = Counted(view, census.usual, cell_counts(census, blocks()), value_counts(view, blocks()))
    if timed := in_time(source, view):
        moves = [each.moved for each in served.views]
        counted = replace(counted, trained=packed(timed.hashes[moved_by(moves, timed.draws) >= view.holdout]))
    return replace(served, views=(*served.views, counted))


def waiting_rows(source: Source) -> Source | None:
    """Those that a lot's source leaves out."""
    tables = [replace(t, only=~t.only) for t in source.tables if t.only is not None and not t.only.all()]
    return replace(source, tables=tuple(tables)) if tables else None


def _grown(source: Source, served: Served, lots: Indices, least: int | None) -> Lot:
    old = lots >= 0
    lots = np.where(old, lots, lots.max(initial=0) + 1 if least else 0)
    taken, gone = np.ones(len(old), bool), len(unpacked(served.hashes)) - int(old.sum())
    moved = int(old.sum() - among(_hashes(source, _all(source))[:, 0], unpacked(served.whole)).sum())
    if old.all() and not (gone or moved):
        return Lot(_only(source, taken, lots), served)
    try:
        parsed = [rows_of(source, counted.view) for counted in served.views]
    except InputError as error:
        error.detail += " An earlier run used this column. If this is another table, give another --state."
        raise
    free, settled = ~old, -1
    if stream := served.stream:
        spool, at = rows_of(source, View(stream.schema))
        at, hashes = at[~old[at]], value_hashes(chosen(spool.blocks(), ~old[at]))
        free[at[among(hashes, unpacked(stream.ahead))]] = False
    while least and settled != (settled := int(taken.sum())):
        for counted, (spool, places) in zip(served.views, parsed, strict=True):
            schema, new = counted.view.schema, (taken & free)[places]
            fit = ready(spool.blocks, new, schema, counted.view.holdout, len(schema.classes), least)
            taken[places[new & ~fit]] = False

    # An edit of an unused cell takes its row to another fold, and nothing else would differ between two runs.
    drawn = not all(counted.view.schema.options.group for counted in served.views)
    shows = drawn and 0 < moved < min(FEWEST * SLICES, old.sum() + gone) and not (taken & ~old).any()
    source, views = _only(source, taken, lots), []
    for counted, (spool, places) in zip(served.views, parsed, strict=True):
        view = counted.view
        census = Census(view.schema, len(view.schema.classes) or 1, counted.usual)
        stayed, came = (
            cell_counts(census, chosen(spool.blocks(), part[places])) for part in (old, taken & ~old)
        )
        left = people_in(np.maximum(counted.counts - stayed, 0))
        kept, added = (
            value_counts(view, chosen(spool.blocks(), part[places])) for part in (old, taken & ~old)
        )
        thin = np.any((left > 0) & (np.maximum(left, people_in(came)) < FEWEST))
        shows |= bool(gone and (thin or _few_corrected(counted.values - kept, added)))
        views.append(Counted(view, counted.usual, stayed + came, kept + added, counted.trained))
    stream = stream and stream.after(hashes[taken[at]], streamed=False)
    return Lot(
        source,
        _hashed(source, Served(served.columns, views=with_sides(source, views, bool(least)), stream=stream)),
        changed=bool(gone or moved or (taken & ~old).any()),
        waiting=int(np.sum(~taken)),
        gone=gone or moved * shows,
        shows=bool(shows),
    )


def _found_by_parts(source: Source, served: Served) -> Indices:
    """The earlier rows' places, by the parts that most still have. None, if those could match by chance."""
    before = np.frombuffer(served.parts, "<u4").reshape(-1, PARTS).astype(np.int64)
    parts = [served.columns[at::PARTS] for at in range(PARTS)]
    whole = [own if all(find_column(name, source.columns) for name in own) else () for own in parts]
    now = _hashes(source, *whole).astype(np.uint32).astype(np.int64)
    keys, found = (np.zeros(len(before), np.int64), np.zeros(len(now), np.int64)), np.full(len(now), -1)
    for at in sorted(range(PARTS), key=lambda at: -len(np.unique(before[:, at]))):
        tried = tuple(
            key * 0x1E3779B97F4A7C15 + own[:, at] for key, own in zip(keys, (before, now), strict=True)
        )
        places = places_in(tried[1], tried[0])
        if whole[at] and 2 * np.sum(places >= 0) >= max(min(len(now), len(before)), 1):
            keys, found = (tried[0], tried[1]), places
    sure = np.sum(found >= 0) == len(before) or 2 * len(np.unique(keys[0])) > len(before)
    return np.where(sure, found, -1)


def _revised(source: Source, served: Served) -> Served:
    """As if the earlier runs had seen these rows as they are now, and without any column that is gone."""
    gone, revised = {name for name in served.columns if not find_column(name, source.columns)}, Served()
    for view in (counted.view for counted in served.views):
        sources = view.schema.options.sources
        features = tuple(f for f in view.schema.features if not gone & {*map(canonical, sources(f.name))})
        if not gone & (view := replace(view, schema=replace(view.schema, features=features))).columns:
            with suppress(InputError):
                revised = with_view(source, revised, view)
    stream = served.stream
    return replace(revised, stream=stream if stream and not gone & View(stream.schema).columns else None)


def _few_altered(served: Served, revised: Served) -> int:
    """The fewest rows in which some column has changed, if they are only a few."""

    def by_column(own: Served) -> dict[object, Array]:
        """A view that has lost columns is still known by its options."""
        found: dict[object, Array] = {}
        for counted in own.views:
            view, schema = counted.view, counted.view.schema
            names = *schema.numbers, *schema.categories, *schema.targets, schema.options.duration
            key = schema.options, schema.classes, schema.complete, view.where, view.later
            found |= {(repr(key), name): row for name, row in zip(names, counted.values, strict=False)}
        return found

    before, now = by_column(served), by_column(revised)
    changes = (int((before[key] - now[key]).clip(0).sum()) for key in before.keys() & now.keys())
    return min((rows for rows in changes if 0 < rows < FEWEST), default=0)


def _few_corrected(left: Array, came: Array) -> bool:
    """Whether the rows that left have come back, and some column has changed for only a few of them.

    Other people would have other values in most of the columns that have many.
    """
    changed = np.maximum((left - came).clip(0).sum(axis=1), (came - left).clip(0).sum(axis=1))
    distinct = np.count_nonzero(left, axis=1)
    alike = (2 * changed < distinct)[distinct >= FEWEST]
    return bool(0 < len(alike) <= 2 * alike.sum() and np.any((changed > 0) & (changed < FEWEST)))


def _hashes(source: Source, *parts: tuple[str, ...]) -> Indices:
    """Rows x parts, each of which is some columns."""
    names = [[find_column(name, source.columns) for name in part] for part in parts]
    chunks = (chunk for table in source.tables for chunk in table.chunks())
    found = (np.transpose([hashing.row_hashes(chunk.batch.select(own)) for own in names]) for chunk in chunks)
    return np.vstack([np.empty((0, len(parts)), np.uint64), *found]).view(np.int64)


def _all(source: Source) -> tuple[str, ...]:
    return tuple(sorted(source.columns, key=canonical))


def _hashed(source: Source, served: Served) -> Served:
    found = _hashes(source, served.columns, _all(source), *(served.columns[at::PARTS] for at in range(PARTS)))
    numbered = [t.lots[t.only] for t in source.tables if t.lots is not None]
    lots = np.concatenate(numbered) if numbered else np.zeros(len(found), np.intp)
    found = found[order := np.lexsort([lots, found[:, 0]])]
    return replace(
        served,
        hashes=packed(found[:, 0]),
        whole=packed(np.sort(found[:, 1])),
        parts=found[:, 2:].astype("<u4").tobytes(),
        lots=packed(lots[order]) if lots.any() else b"",
    )


def _only(source: Source, taken: Mask, lots: Indices) -> Source:
    """Of a source that has been read to its end."""
    ends = np.cumsum([table.account.rows for table in source.tables[:-1]], dtype=np.intp)
    tables = zip(source.tables, np.split(taken, ends), np.split(lots, ends), strict=True)
    return replace(source, tables=tuple(replace(table, only=own, lots=lot) for table, own, lot in tables))
