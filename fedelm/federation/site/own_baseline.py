"""A site's own model of a time to an event: the shared hazard ratios, with a baseline from its own rows."""

from dataclasses import replace

import numpy as np
import scipy.special

from fedelm.arrays import Array, ratio
from fedelm.model.baseline import Baseline
from fedelm.model.network import Model
from fedelm.tables.schema import Rows

EVENTS_IN_A_PERIOD, MOST_PERIODS = 30, 6


def own_baseline(shared: Model, rows: Rows, scores: Array) -> tuple[Model, float] | None:
    """The shared baseline times observed over expected events, in each of a few periods.

    With it comes the share of the loss that it saves. None unless a likelihood ratio test at 5% prefers it.
    """
    assert shared.baseline
    times, hazards = np.append(0, shared.baseline.times), np.append(0, shared.baseline.hazards)
    weights, cells = rows.weights / rows.weights.mean(), np.searchsorted(times[1:], rows.durations)
    observed = np.bincount(cells, weights * rows.targets[:, 0], len(times))[:-1]
    risks, reached = (
        weights * np.exp(scores.clip(max=30)),
        np.interp(rows.durations, times, hazards),
    )
    expected = np.diff([risks @ np.minimum(reached, hazard) for hazard in hazards])
    if not observed.any():
        return None
    count = int(np.clip(observed.sum() // EVENTS_IN_A_PERIOD, 1, MOST_PERIODS))
    periods = np.minimum((np.cumsum(observed) - observed) / observed.sum() * count, count - 1).astype(np.intp)
    seen, due = (np.bincount(periods, each).astype(float) for each in (observed, expected))
    factors = np.where(seen * due > 0, ratio(seen, due), 1)
    gained = float(np.sum(seen * np.log(factors) - (factors - 1) * due))
    if scipy.special.chdtrc(count, 2 * gained) > 0.05:
        return None
    own = np.cumsum(np.diff(hazards) * factors[periods])
    # Half the deviance: each row's expected events, less 1 and their logarithm if it had one.
    events = rows.targets[:, 0] * (cells < len(observed))
    loss = np.sum(
        risks * reached - weights * events * (1 + np.log(np.maximum(risks / weights * reached, 1e-9)))
    )
    return replace(shared, baseline=Baseline(shared.baseline.times, tuple(own.tolist()))), gained / float(
        loss + gained
    )
