"""How an earlier run saw a site's rows, and the counts of them that the site keeps."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.federation.site.census import Census
from fedelm.federation.site.lots import among, moved_by, packed, ready, unpacked, value_hashes
from fedelm.federation.site.spool import Spool
from fedelm.model.findings import FEWEST
from fedelm.tables import hashing
from fedelm.tables.account import Account
from fedelm.tables.conditions import Condition
from fedelm.tables.names import canonical, find_column
from fedelm.tables.parsing import parse_batches
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows, Schema, in_blocks, summed
from fedelm.tables.sieve import Sieve, beyond
from fedelm.tables.table import Chunk
from fedelm.tables.units.draws import STRATA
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
    trained: bytes = b""
    """If the latest rows are held out, the `value_hashes` of the others."""
    moved: Array = field(default_factory=lambda: np.zeros((2, 0)))
    """The draws of the rows that stay on their side against their time, and those that keep them there."""


@dataclass(frozen=True)
class Timed:
    spool: Spool
    hashes: Indices
    draws: Array


def in_time(source: Source, view: View) -> Timed | None:
    if not (view.holdout and find_units(source, view.schema).time):
        return None
    spool = rows_of(source, view)[0]
    draws = np.concatenate([np.zeros(0), *(rows.draw for rows in spool.blocks())])
    return Timed(spool, value_hashes(spool.blocks()), draws)


def with_sides(source: Source, views: list[Counted], in_lots: bool) -> tuple[Counted, ...]:
    """As time moves on, held-out rows begin to train. They must make a lot too, and the others stay."""
    timed = {at: own for at, counted in enumerate(views) if (own := in_time(source, counted.view))}
    staying, settled = {counted.view.holdout: np.zeros(0) for counted in views}, -1
    while in_lots and settled != (settled := sum(map(len, staying.values()))):
        for at, own in timed.items():
            schema, share = views[at].view.schema, views[at].view.holdout
            trains, before = own.draws >= share, np.empty(len(own.draws), bool)
            order = np.argsort(~trains, kind="stable")
            before[order] = among(own.hashes[order], unpacked(views[at].trained))
            new = trains & ~before & ~np.isin(own.draws, staying[share])
            waits = new & ~ready(own.spool.blocks, new, schema, 0.0, len(schema.classes), FEWEST)
            staying[share] = np.union1d(
                staying[share], own.draws[(waits & before.any()) | (before & ~trains)]
            )
    for at, own in timed.items():
        draws = staying[share := views[at].view.holdout]
        moved = np.array(
            [draws, share + np.where(draws < share, 1 + draws, -draws) * share * (1 - share) / STRATA]
        )
        trained = packed(own.hashes[moved_by([moved], own.draws) >= share])
        views[at] = replace(views[at], trained=trained, moved=moved)
    return tuple(views)


def value_counts(view: View, blocks: Iterable[Rows]) -> Array:
    def columns(rows: Rows) -> Array:
        durations = [rows.durations[:, None]] * bool(view.schema.options.duration)
        return np.hstack([rows.numbers, rows.levels, rows.targets, *durations])

    counts = np.zeros((columns(Rows.joined(view.schema)).shape[1], VALUE_BUCKETS))
    for rows in blocks:
        tokens = hashing.mix(hashing.number_tokens(columns(rows)))
        np.add.at(counts, (np.arange(len(counts)), (tokens % VALUE_BUCKETS).astype(np.intp)), 1)
    return counts


def cell_counts(census: Census, blocks: Iterable[Rows]) -> Array:
    """Each cell's rows that are a person each, and the others by buckets of people. These subtract."""
    counts = np.zeros((census.starts[-1], 1 + BUCKETS))
    for rows in blocks:
        buckets = (rows.person > 0) * (1 + (rows.person * 2**32).astype(np.intp) % BUCKETS)
        np.add.at(counts, (census.cells(rows), buckets[:, None]), 1)
    return counts[1:]


def people_in(counts: Array) -> Array:
    """In each cell, at least so many."""
    return np.asarray(counts[:, 0] + np.count_nonzero(counts[:, 1:], axis=1))


def rows_of(source: Source, view: View) -> tuple[Spool, Indices]:
    """The rows that the view sums, and their places in the source."""
    # Whatever the run looked for, rows that recur as one person's do count as one.
    schema, options = (
        view.schema if view.holdout else replace(view.schema, split="groups"),
        view.schema.options,
    )
    later, *where = (
        each and replace(each, column=find_column(each.column, source.columns) or each.column)
        for each in (view.later, *view.where)
    )
    # With accounts of their own, so that the doubts of an earlier run are not raised in this one.
    tables = [
        replace(t, account=Account(), sieve=Sieve(tuple(filter(None, where)), options)) for t in source.tables
    ]
    numbers, places = {table.name: number for number, table in enumerate(tables)}, []

    def covered(chunk: Chunk, rows: Rows) -> Rows:
        kept = summed(rows, schema)
        if later:
            after = beyond(chunk, later, options)
            rows, kept = replace(rows, draw=rows.draw - (after > 0)), kept & ~np.isnan(after)
        before = sum(table.account.rows for table in tables[: numbers[chunk.table.name]])
        places.append(before + chunk.rows[kept])
        return rows[kept]

    batches = parse_batches(replace(source, tables=tuple(tables)), schema, revise=covered)
    spool = Spool(schema, (block for _, rows in batches for block in in_blocks(rows)))
    return spool, np.concatenate([np.empty(0, np.intp), *places])


def too_near(source: Source, view: View, earlier: Iterable[View]) -> float | None:
    """An earlier holdout, if the rows between it and this one would not make a lot."""
    shares = {each.holdout for each in earlier if (each.where, each.later) == (view.where, view.later)} - {0}
    if not (view.holdout and shares) or view.holdout in shares:
        return None
    blocks = rows_of(source, view)[0].blocks
    draws = np.concatenate([np.zeros(0), *(rows.draw for rows in blocks())])
    for share in sorted(shares):
        between = (draws < share) != (draws < view.holdout)
        if np.any(between != ready(blocks, between, view.schema, 0.0, len(view.schema.classes), FEWEST)):
            return share
    return None
