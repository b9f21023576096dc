"""Choosing the level that a regression compares a category's others with."""

from dataclasses import replace

import numpy as np

from fedelm.arrays import Mask
from fedelm.features.encoding import whole_categories
from fedelm.features.references import named_levels, ranked
from fedelm.federation.coordinator.problems import Run
from fedelm.layers.hidden import HiddenLayer
from fedelm.optim.folds import Folds
from fedelm.optim.linear import unpacked


def with_references(run: Run) -> Run:
    """Unless it is named, a reference must have every outcome. Or no level has a finite ratio."""
    encoding, schema = run.statistics.encoding, run.statistics.encoding.schema
    named, inputs, whole = (
        dict(named_levels(schema, run.options.reference)),
        list(encoding.inputs),
        whole_categories(encoding),
    )
    sound = _has_every_outcome(run) if whole else np.zeros(0, bool)
    for column, feature in enumerate(schema.categories):
        places = {
            item.level: at for at, item in enumerate(inputs) if (item.role, item.column) == ("level", column)
        }
        shares = np.zeros(len(feature.levels) + 1)
        shares[list(places)] = [inputs[at].mean for at in places.values()]
        order = ranked(feature, shares, schema, run.options.reference).tolist()
        if column in whole:
            own = [places[level] for level in order if level in places]
            chosen = own[0 if feature.name in named else sound[own].argmax()]
            inputs[chosen] = replace(inputs[chosen], reference=True)
    return replace(run, statistics=replace(run.statistics, encoding=replace(encoding, inputs=tuple(inputs))))


def _has_every_outcome(run: Run) -> Mask:
    """For each input that marks a level, from the products that a linear model's sites sum anyway."""
    encoding, count = run.statistics.encoding, len(run.statistics.encoding.inputs)
    request = run.preparation(HiddenLayer(np.eye(count), np.zeros(count), "linear"), Folds.NONE)
    if run.loss.link == "identity" or request.reveal != "inputs":
        return np.ones(count, bool)
    G = unpacked(run.federation.total(replace(request, loss="squared")).grams[0])
    sums = G[1 : 1 + count] + np.outer([item.centre for item in encoding.inputs], G[0])
    mass, totals = sums[:, :1], sums[:, 1 + count :]
    # Classes are coded -1 and +1. A level may well have no censored row.
    sides = [totals] if run.loss.link == "log" else [mass + totals, mass - totals][: 2 - run.loss.stratified]
    return np.asarray(np.hstack(sides).min(axis=1) > 1e-6 * mass[:, 0])
