"""A site's answers on its units, and on whether a trend holds for its later rows."""

from itertools import pairwise

import numpy as np

from fedelm.arrays import Array, Mask, ratio
from fedelm.federation.protocol.units import PERIODS, UNITS, CountUnits, TrendGains, TryTrends, UnitCounts
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Described, Training
from fedelm.model.findings import FEWEST
from fedelm.optim.folds import SLICES
from fedelm.tables.names import canonical, require_column
from fedelm.tables.schema import Rows

TREND_ROWS, TREND_COLUMNS = 5000, 100


@answers(CountUnits)
def _count_units(request: CountUnits, site: Site) -> UnitCounts:
    if (time := request.schema.options.time) and site.find(Described):
        require_column(time, site.source.columns, site.source.name, "--time")
    site.facts.rows = site.facts.rows or sum(map(len, site.rows(request.schema)))
    units, sums = site.units(request.schema), request.blank()
    if time and not units.time and request.schema.split == "units" and not request.schema.options.group:
        site.warn(f"Its column {time!r} holds too few dates or numbers to order the rows by --time.")
    named = {*map(canonical, (*units.time, *units.clocks) if units.time else units.key)}
    if site.disclosure.columns is not None:
        named &= {*map(canonical, site.disclosure.columns)}
    used = [canonical(name) in named for name in request.names]
    sums.sites[UNITS.index(units.kind)], sums.columns[UNITS.index(units.kind)] = 1, used
    sums.identifiers[:] = np.multiply(used, units.named)
    return sums


@answers(TryTrends)
def _try_trends(request: TryTrends, site: Site) -> TrendGains:
    training, sums = site[Training], request.blank()
    schema, share = training.schema, TREND_ROWS / max(site.facts.training_rows, 1)
    check(all(0 <= column < len(schema.numbers) for column in (*request.trends, *request.others)))
    rows = Rows.joined(schema, (block[block.draw * 2**20 % 1 < share] for block in training.rows()))
    if len(rows) < FEWEST * SLICES:
        return sums
    T = _standard(1.0 * (rows.targets == np.arange(len(schema.classes))) if schema.classes else rows.targets)
    X = _standard(rows.numbers[:, list(request.others[:TREND_COLUMNS])])
    for gains, times in zip(sums.gains, _standard(rows.numbers[:, list(request.trends)]).T, strict=True):
        cuts = np.quantile(times, np.arange(SLICES - PERIODS, SLICES + 1) / SLICES)
        for period, (start, end) in enumerate(pairwise(cuts)):
            if (later := (start < times) & (times <= end)).sum() >= FEWEST:
                held = np.column_stack([X, np.minimum(times, start)])
                plain, trended = (_error(each, T, times <= start, later) for each in (X, held))
                gains[period] = np.round(ratio(plain - trended, np.maximum(plain, trended)), 2)
    return TrendGains(sums.gains * len(rows), sums.rows + len(rows))


def _standard(values: Array) -> Array:
    masked = np.ma.masked_invalid(values)
    return np.asarray(((masked - masked.mean(axis=0)) / masked.std(axis=0)).filled(0))


def _error(X: Array, T: Array, earlier: Mask, later: Mask) -> Array:
    """The squared error on the later rows of a ridge regression on the earlier ones."""
    X, T = X - X[earlier].mean(axis=0), T - T[earlier].mean(axis=0)
    B = np.linalg.solve(X[earlier].T @ X[earlier] + np.eye(X.shape[1]), X[earlier].T @ T[earlier])
    return np.asarray(np.sum((T[later] - X[later] @ B) ** 2))
