"""A site's counts of the people in each column's cells."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count

import numpy as np

from fedelm.arrays import Array
from fedelm.features.encoding import CONSTANT
from fedelm.federation.protocol.columns import CellCounts, CountCells
from fedelm.federation.protocol.limits import CODES
from fedelm.federation.protocol.study import CountCohort
from fedelm.federation.site.people import People
from fedelm.federation.site.site import Returned, Site, answers
from fedelm.model.findings import FEWEST
from fedelm.optim.folds import SLICES, Folds
from fedelm.tables.schema import MISSING, Rows, Schema, summed

FIRST = 2 * FEWEST - 1
"""If all but a few people share a value, most of any so many do."""
_SUMMABLE = 1e30


@answers(CountCells)
def _count_cells(request: CountCells, site: Site) -> CellCounts:
    sums = request.blank()
    folds = People(len(sums.folds))

    if request.returned:
        # A person's rows share their draw, and so move together.
        share, blocks = request.holdout, counting(site.rows(request.schema), request.schema)
        found = (
            rows.draw[(rows.draw < share) & np.isin(rows.targets[:, 0], request.returned)] for rows in blocks
        )
        draws = np.unique(np.concatenate([np.zeros(0), *found]))
        site[Returned].moves.append(np.array([draws, share + draws / share * (1 - share)]))

    def side() -> Iterator[Rows]:
        for rows in counting(site.rows(request.schema, request.holdout), request.schema):
            held = rows.draw < request.holdout
            sums.rows[:2] += np.bincount(held, minlength=2)
            folds.add(np.where(held, SLICES, Folds.CROSS.part_of(rows.draw, request.holdout)), rows.person)
            if request.cells:
                values = numbers_of(rows[~held], request.schema)
                sums.zeros[:] += np.count_nonzero([values == 0, ~np.isnan(values)], axis=1)
            yield rows[held == request.held]

    _count(CountCohort(request.schema, usual=request.usual), side(), sums)
    sums.folds[:], site.facts.training_rows = folds.counts, sums.rows[0]
    return sums


@answers(CountCohort)
def _count_cohort(request: CountCohort, site: Site) -> CellCounts:
    sums = request.blank()
    sums.rows[0] = _count(request, counting(site.rows(request.schema), request.schema), sums)
    sums.rows[2] = site.rows_read - sums.rows[0]
    return sums


def counting(blocks: Iterable[Rows], schema: Schema) -> Iterator[Rows]:
    return (rows[summed(rows, schema)] for rows in blocks)


def numbers_of(rows: Rows, schema: Schema) -> Array:
    return rows.numbers if schema.classes else np.hstack([rows.numbers, rows.targets])


def _count(request: CountCohort, blocks: Iterable[Rows], sums: CellCounts) -> int:
    """Fill the counts of people, and return the number of rows."""
    schema, serial, total = request.schema, count(1), 0
    sizes = np.array([len(feature.levels) + 2 for feature in schema.categories], dtype=np.intp)
    groups, classes = People(len(sums.groups)), People(len(sums.classes))
    numbers, levels = ([People(own.size) for own in part] for part in (sums.numbers, sums.levels))
    firsts = [[dict[float, float]() for _ in own] for own in sums.shared]
    for rows in blocks:
        person, total = rows.person * (not request.in_rows), total + len(rows)
        labels = rows.targets[:, 0].astype(np.intp) if schema.classes else np.zeros(len(rows), np.intp)
        places = np.where(rows.levels == MISSING, sizes - 1, rows.levels) + np.cumsum(sizes) - sizes
        if schema.classes:
            classes.add(labels, person)
        for group in range(len(sums.groups)):
            own = np.take(request.classes, labels) == group - 1 if group else np.ones(len(rows), bool)
            groups.add(np.array(group), person[own])
            if group >= len(numbers):
                continue
            values, cells, who = numbers_of(rows[own], schema), places[own], person[own]
            if group:
                cells = np.array(request.levels, np.intp)[cells]
                values = np.where(np.isin(np.arange(values.shape[1]), request.withheld), np.nan, values)
                for number, code in request.rare_codes:
                    values[values[:, number] == code, number] += 0.5
            gaps, usual = np.isnan(values), np.nan if request.usual is None else request.usual[group]
            marks = [
                ~gaps,
                gaps,
                np.abs(values - usual) > CONSTANT * np.abs(usual),
                *(values == c for c in CODES),
            ]
            numbers[group].add_marked(np.stack(marks, axis=2).reshape(len(values), sums.numbers[0].size), who)
            levels[group].add(cells, who[:, None])
            for seen, column in zip(firsts[group], values.T, strict=True):
                for row in np.flatnonzero(~np.isnan(column)) if len(seen) < FIRST else ():
                    seen.setdefault(who[row] or next(serial), column[row])
                    if len(seen) == FIRST:
                        break
    sums.groups[:], sums.classes[:] = groups.counts, classes.counts
    for group, columns in enumerate(firsts):
        sums.numbers[group].flat, sums.levels[group] = numbers[group].counts, levels[group].counts
        for shared, seen in zip(sums.shared[group], columns, strict=True):
            for value, people in Counter(seen.values()).items():
                if people >= FEWEST and abs(value) < _SUMMABLE:
                    shared[:] = 1, value
    return total
