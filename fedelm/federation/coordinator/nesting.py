"""Levels that are nested but for a few people, whose outcomes a regression would fit exactly."""

from dataclasses import replace
from itertools import compress

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.federation.coordinator.coefficients import named
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.growth.counting import apart, commonest
from fedelm.federation.coordinator.statistics import PooledStatistics
from fedelm.federation.coordinator.study.suppression import WHY
from fedelm.federation.protocol.growth import CountRules
from fedelm.federation.protocol.limits import MAX_COVARIANCE_INPUTS
from fedelm.layers.rules import Rules
from fedelm.model.findings import FEWEST
from fedelm.optim.folds import Folds


def unnested(
    federation: Federation, statistics: PooledStatistics
) -> tuple[PooledStatistics, tuple[str, ...]]:
    """Without each input of two values that those before it give for all but a few people, and a warning."""
    encoding, inputs = statistics.encoding, statistics.encoding.inputs
    means, centres, spreads = np.reshape(
        [(each.mean, each.centre, each.spread) for each in inputs], (-1, 3)
    ).T
    lows, shares = (np.floor(means) - centres) / spreads, means % 1
    variances = statistics.columns[1, [2 * item.column * item.of_numbers for item in inputs]] ** 2
    places = np.flatnonzero(~statistics.numbers | np.isclose(variances, shares * (1 - shares), atol=0))
    if not (federation.guarded and 1 < len(places) <= MAX_COVARIANCE_INPUTS):
        return statistics, ()
    rules = Rules.of_ramps(np.column_stack([np.arange(len(inputs)), lows, lows + 1 / spreads])[places])
    gaps, ends = lows + commonest(encoding), np.outer([0, 1], rules.gains)
    counts = federation.total(CountRules(encoding, rules, gaps, ends, Folds.NONE, FEWEST, shared=True))
    kept = np.ones(len(inputs), bool)
    kept[places] = _unmixed(apart(kept[places], counts.apart, FEWEST), counts.shared)
    if kept.all():
        return statistics, ()
    warning = (
        f"{WHY}, so the model has no term for {named(encoding, np.flatnonzero(~kept))}: "
        "other columns give the same for all but so few. Their coefficients include its effect."
    )
    encoding = replace(encoding, inputs=tuple(compress(inputs, kept)))
    means, variances = statistics.means[kept], statistics.variances[kept]
    return replace(statistics, encoding=encoding, means=means, variances=variances), (warning,)


def _unmixed(kept: Mask, shared: Array) -> Mask:
    """As where a hospital's rows are those of its wards, and one more.

    Each input is regressed on the earlier ones. With the coefficients rounded to whole numbers, the squared
    residuals add up to at least the number of rows in which the two differ.
    """
    kept, mixes = np.append(True, kept), np.eye(len(shared))
    for at in np.flatnonzero(kept):
        whole, products = mixes[at].round(), shared @ mixes[at]
        kept[at] = not at or not 0 < whole @ shared @ whole < FEWEST
        if kept[at] and products[at] > 1e-6:
            mixes[at + 1 :] -= np.outer(products[at + 1 :] / products[at], mixes[at])
    return kept[1:]
