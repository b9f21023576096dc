"""The pools in which a later lot's people share their outcomes."""

from dataclasses import replace

import numpy as np
import pytest

from fedelm.federation.site.pools import by_lot, pools, traded
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import BLOCK_ROWS, Rows, Schema, in_blocks


def lot_of(count, random, people=0):
    return Rows(
        numbers=np.zeros((count, 0)),
        levels=np.zeros((count, 0), np.intp),
        targets=random.integers(3, size=(count, 1)).astype(float),
        weights=random.integers(8, size=count).astype(float),
        draw=random.random(count),
        person=random.integers(1, people + 1, count) / 99 if people else np.zeros(count),
        lot=np.ones(count),
    )


@pytest.mark.parametrize("people", [0, 9, 40])
def test_each_pool_has_five_people_and_shows_only_what_they_share(people):
    for seed in range(60):
        random = np.random.default_rng(seed)
        rows = lot_of(count := 30 + seed, random, people)
        values = np.where(random.random(count) < 0.1, np.nan, random.normal(size=count).round(1))
        sides = random.geometric(0.6, count) - 1
        places, pool = pools(rows, values, sides)
        assert sorted(places) == list(np.flatnonzero(~np.isnan(values) & (rows.weights > 0)))
        who, mixed = rows.person if people else rows.draw, np.arange(count)
        for own in (places[pool == each] for each in np.unique(pool)):
            assert len(set(who[own])) >= 5
            mixed[own] = random.permutation(own)
        other = replace(rows, targets=rows.targets[mixed], weights=rows.weights[mixed])
        carried = [
            np.c_[each.targets, each.weights][traded(each, values, each.targets[:, 0], sides)]
            for each in (rows, other)
        ]
        np.testing.assert_array_equal(*carried)


def test_no_block_holds_two_lots_or_a_scrap_of_a_large_one():
    random = np.random.default_rng(0)
    lots = random.permutation(np.repeat([0, 1, 2], [500, 12, 3 * BLOCK_ROWS + 2]))
    rows = replace(lot_of(len(lots), random), lot=lots.astype(float))
    schema = Schema(options=ColumnOptions(), task="regression", targets=("y",), features=())
    blocks = list(by_lot(in_blocks(rows), schema))
    assert sorted(Rows.joined(schema, blocks).draw) == sorted(rows.draw)
    assert all(len(set(each.lot)) == 1 for each in blocks)
    assert sorted(len(each) for each in blocks if each.lot[0]) == [12, *[BLOCK_ROWS] * 2, BLOCK_ROWS + 2]
