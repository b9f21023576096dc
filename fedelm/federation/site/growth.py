"""A site's answers to the requests that grow a layer."""

from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, Mask, Whole
from fedelm.federation.protocol.columns import CASE_BINS
from fedelm.federation.protocol.growth import CountRules, CountValues, RuleCounts, ValueCounts
from fedelm.federation.site.people import People
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Training, case_bins
from fedelm.layers.forest import folds_of
from fedelm.model.findings import FEWEST
from fedelm.optim.folds import PARTS
from fedelm.tables.schema import MISSING

BITS = 32


@answers(CountValues)
def _count_values(request: CountValues, site: Site) -> ValueCounts:
    check(request.schema == site[Training].schema)
    sums, schema = request.blank(), request.schema
    for rows in site[Training].spool.blocks():
        for values, edges, below, at in zip(rows.numbers.T, request.edges, sums.below, sums.at, strict=True):
            order = np.argsort(values)  # Missing cells come last.
            weights = np.append(0, np.cumsum(rows.weights[order]))
            under, upto = (weights[np.searchsorted(values[order], edges, side)] for side in ("left", "right"))
            below += upto
            at += upto - under
        if request.first:
            sums.cases[:] += np.bincount(case_bins(rows.draw), rows.weights, CASE_BINS)
            gaps = np.isnan(rows.numbers).sum(axis=0)
            levels = (
                np.roll(np.bincount(column - MISSING, minlength=len(feature.levels) + 2), -1)
                for column, feature in zip(rows.levels.T, schema.categories, strict=True)
            )
            sums.indicators[:] += np.concatenate([np.column_stack([0 * gaps, gaps]).ravel(), *levels])
    withheld = [place // 2 for place in site[Training].request.withheld]
    sums.below[withheld] = sums.at[withheld] = 0
    return sums


@answers(CountRules)
def _count_rules(request: CountRules, site: Site) -> RuleCounts:
    training, sums, L = site[Training], request.blank(), len(request.rules)
    check(request.encoding.schema == training.schema)
    filled = zip(request.encoding.inputs, request.gaps.tolist(), strict=True)
    inputs = tuple(replace(item, mean=item.centre + item.spread * gap) for item, gap in filled)
    encoding, pairs = replace(request.encoding, inputs=inputs), _Pairs(L)
    off, slopes = [People(2 * L) for _ in range(PARTS)], [People(L) for _ in sums.slopes]
    classes = People(PARTS * len(slopes))
    for block in training.spool.blocks():
        rows = block[folds_of(block.draw, training.holdout, 1) == 0] if request.lone else block
        H, parts = request.rules(encoding.features(rows)), request.folds.part_of(rows.draw, training.holdout)
        low, high = (np.abs(H - end) < 1e-6 for end in request.ends)
        labels = rows.targets[:, 0].astype(np.intp) if training.schema.classes else 0 * parts
        classes.add(parts * len(slopes) + labels, rows.person)
        for each, cells, marks in (off, parts, ~np.hstack([low, high])), (slopes, labels, ~(low | high)):
            for cell in np.unique(cells):
                each[cell].add_marked(marks[cells == cell], rows.person[cells == cell])
        pairs.add(low, high & ~low, rows.person)
        if request.shared:
            met = np.column_stack([np.ones(len(rows)), high]).astype(np.float32)
            sums.shared[:] += (met.T @ met).astype(np.int32)
    for total, each in (sums.off, off), (sums.slopes, slopes), (sums.classes, [classes]):
        total[:] = np.minimum([people.counts for people in each], FEWEST).reshape(total.shape)
    sums.apart[:] = np.minimum(
        pairs.rows + np.bitwise_count(pairs.groups) * (request.most // FEWEST), request.most
    )
    return sums


class _Pairs:
    """`RuleCounts.apart`. A group sets one of some bits, so no more are set than there are groups."""

    def __init__(self, rules: int) -> None:
        self.rows, self.groups = np.zeros((rules, rules)), np.zeros((rules, rules), np.uint32)
        self._firsts: dict[float, int] = {}
        """These each have a bit of their own, so a few groups are counted exactly."""

    def add(self, low: Mask, high: Mask, person: Array) -> None:
        self.rows += _apart(low[person == 0], high[person == 0])
        groups, places = np.unique(person, return_inverse=True)
        for group in groups[groups != 0][:BITS].tolist() if len(self._firsts) < BITS else ():
            self._firsts.setdefault(group, len(self._firsts) % BITS)
        bits = np.array([self._firsts.get(group, int(group * 2**24) % BITS) for group in groups.tolist()])[
            places
        ]
        for bit in np.unique(bits[person != 0]).tolist():
            own = (bits == bit) & (person != 0)
            self.groups |= (_apart(low[own], high[own]) > 0) * np.uint32(1 << bit)


def _apart(low: Mask, high: Mask) -> Whole:
    """Two rows' signs multiply to 1 at the same end, to -1 at opposite ends, and else to 0."""
    signs = high.astype(np.float32) - low
    ends, opposite = np.abs(signs), 2 * np.tri(len(low.T), k=-1, dtype=np.float32) - 1
    return np.asarray(len(low) - (ends.T @ ends - opposite * (signs.T @ signs)) / 2)
