"""Growing the forest neuron: the size of its trees, and the neuron's gain."""

from dataclasses import replace

import numpy as np

from fedelm.federation.coordinator.checkpoint import Fitted
from fedelm.federation.coordinator.growth.levels import level_effects
from fedelm.federation.coordinator.growth.splits import binning_for
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.protocol.forest import CountHeld, PlantForest
from fedelm.forest.grower import Grower, Settings
from fedelm.forest.steps import MANY_OUTPUTS
from fedelm.layers.forest import HELD, Forest
from fedelm.model.findings import FEWEST

FEWEST_CASES = 400
"""With fewer there are no trees."""
MANY_ROWS, MANY_EVENTS = 30_000, (100, 3000)
"""From here on, one forest with a tenth left out does as well as five, at a fifth of the cost. Every class
needs the first number of rows for that, and the rarer side of some class the second."""
USUAL = Settings(folds=5, steps=160, depth=9, width=128, sample=0.8)
LARGE = Settings(folds=1, steps=320, depth=14, width=512, sample=0.5)
MIDDLE_STEPS = 200
"""A large table gets these, and one more for each 2,000 rows."""
AMPLE_ROWS = 500_000
"""A tree takes its shape from no more rows. Its leaves use all."""
GAIN = 8.0
"""A neuron's spread. It is so high that the ridge, which the other neurons need, hardly holds it back."""


def grown_forest(run: Run, plain: Fitted, *, readable: bool) -> Forest | None:
    """The sites hold the problem of the `plain` layer. A `readable` forest splits on single inputs only."""
    statistics, total = run.statistics, run.federation.total
    rows, outputs = statistics.rows.training, statistics.encoding.schema.outputs
    settings = LARGE if _can_spare_a_tenth(run) else USUAL
    steps, sample = min(settings.steps, MIDDLE_STEPS + rows // 2000), min(settings.sample, AMPLE_ROWS / rows)
    settings = replace(settings, steps=steps if outputs < MANY_OUTPUTS else 4 * steps // 5, sample=sample)
    effects, people = level_effects(run, plain, settings.folds) or (None, np.empty(0))
    binning, allowed = binning_for(run, plain, effects, people, settings.folds, readable)
    trees, spreads = None, []
    if effects:
        spreads.append(np.average(np.mean(effects.levels.table**2, axis=1), weights=people) ** 0.5)
    if allowed.any(axis=1).all() and run.distributions.cases >= FEWEST_CASES:
        constant = run.loss.constant_scores(statistics.target_means)
        planted = total(
            PlantForest(
                binning, constant, effects, settings.folds, settings.depth, settings.sample, statistics.noise
            )
        )
        grower = Grower(settings, binning.ranges, allowed, rows, outputs, run.options.seed)
        if trees := grower.grow(total, grouped=bool(planted.grouped[0])):
            spreads.append(trees(binning(run.synthetic(1024))).std(axis=0).mean())
    gains = np.repeat([float(f"{GAIN / max(spread, 0.1):.2g}") for spread in spreads], outputs)
    forest = Forest(settings.folds, effects, binning if trees else None, trees, np.diag(gains))
    return forest if spreads else None


def _can_spare_a_tenth(run: Run) -> bool:
    """The fit will rest on that tenth alone. Rare events, or a few large groups, would leave it thin."""
    rows, means = run.statistics.rows.training, run.statistics.target_means
    events = rows * (1 - np.abs(means)) / 2
    rare = events.min() < MANY_EVENTS[0] or events.max() < MANY_EVENTS[1]
    if rows < MANY_ROWS or (rare and run.statistics.encoding.schema.task != "regression"):
        return False
    held = run.federation.total(CountHeld())
    return bool(held.people.min() >= FEWEST and held.rows.min() >= HELD * rows / len(held.rows) / 3)
