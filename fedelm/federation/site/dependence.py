"""How far the rows that a site scores depend on each other, and whether they trained the model."""

from collections.abc import Callable, Iterable

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.federation.protocol.columns import MARKS
from fedelm.model.network import Model
from fedelm.tables import hashing
from fedelm.tables.schema import Rows, usable
from fedelm.tables.units.draws import STRATA

BUCKETS = 2**16


def design_effect(model: Model, blocks: Callable[[], Iterable[Rows]], *, timed: bool) -> Array:
    """The factor on an AUC's variance times the rows' weight, and that weight.

    With d the distance of a row's score from its class's mean, the factor is

        sum over units of (sum of w d)^2 / sum of w d^2

    Units share buckets, with random signs that cancel their products, so that memory stays flat.
    """

    def usable_rows() -> Iterable[Rows]:
        return (block[usable(block, model.schema)] for block in blocks())

    if not (timed or any(rows.person.any() or np.any(rows.weights != 1) for rows in usable_rows())):
        return np.full(2, 1.0 * sum(map(len, usable_rows())))
    buckets, moments = np.zeros((2, 2, BUCKETS)), np.zeros((2, 3))
    for rows in usable_rows():
        scores, sides = np.tanh(model.scores(rows)[:, 0] / 2), 1 * (model.encoding.targets(rows)[:, 0] > 0)
        units = np.floor(rows.draw * STRATA) if timed else rows.draw
        hashes = (
            (hashing.draw([hashing.number_tokens(units)]) * 2 * BUCKETS).astype(np.intp)
            if len(rows)
            else sides
        )
        powers = rows.weights[:, None] * scores[:, None] ** np.arange(3)
        np.add.at(moments, sides, powers)
        np.add.at(
            buckets,
            (sides[:, None], np.arange(2), hashes[:, None] // 2),
            powers[:, :2] * (hashes[:, None] % 2 * 2 - 1),
        )
    mass, totals, squares = moments.T
    means = totals / np.where(mass > 0, mass, 1)
    between, within = (
        np.sum((buckets[:, 1] - means[:, None] * buckets[:, 0]) ** 2),
        np.sum(squares - means * totals),
    )
    factor = 1 if within <= 1e-12 * mass.sum() else between / within
    return np.asarray(np.array([factor, 1.0]) * mass.sum())


def marks_of(blocks: Iterable[Rows]) -> Indices:
    """Four places that all the rows choose together, as in a Bloom filter. They say nothing of any one."""
    total = 0
    for rows in filter(len, blocks):
        cells = np.column_stack([rows.numbers, rows.levels, rows.targets])
        total += int((hashing.draw(list(hashing.number_tokens(cells.T))) * 2**40).astype(np.int64).sum())
    return np.array([total // MARKS**place % MARKS for place in range(4)])
