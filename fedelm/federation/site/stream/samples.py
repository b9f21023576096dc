"""The few rows that a site keeps, so that an update's model can be compared with the one before it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fedelm.federation.protocol.streaming import Compare, Comparison
from fedelm.tables.schema import Rows, Schema, labelled, usable

SAMPLE_ROWS = 256
"""Enough to show a doubled error, which is many standard errors."""
WORST = 4.0
"""The loss on a row of a class that a model lacks: that of full confidence in another."""


@dataclass(frozen=True)
class Samples:
    earlier: Rows
    fresh: Rows
    """A sample of the last update's rows. Their classes index the site's own labels."""

    def compare(self, request: Compare, seen_by: Callable[[Schema, Rows], Rows]) -> Comparison:
        """The loss is the squared error of the expected targets, which for classes is four Brier scores."""
        sums, first = request.blank(), request.models[0].encoding.target_spreads
        for part, own in enumerate((self.earlier, self.fresh)):
            sums.rows[part] = len(own)
            for place, model in enumerate(request.models):
                schema, rows = model.schema, seen_by(model.schema, own)
                rows = rows[usable(rows, schema)]
                T, share = model.encoding.targets(rows), 0.5 if schema.outputs > len(schema.targets) else 1
                # A renewed model has other spreads of the targets, so all take the first one's.
                units = np.divide(model.encoding.target_spreads, first) if schema.task == "regression" else 1
                errors = np.sum((units * (model.expected(model.scores(rows)) - T)) ** 2)
                sums.losses[part, place] = share * errors + WORST * (len(own) - len(rows))
                if place == 0:
                    sums.targets[part] = T.sum(axis=0) * share**0.5, np.sum(T**2, axis=0) * share
        return sums


class Reservoir:
    """An even sample of an update's rows, drawn as they pass."""

    def __init__(self, schema: Schema) -> None:
        self._schema, self._random = schema, np.random.default_rng(0)
        self._rows, self._keys = Rows.joined(schema), np.empty(0)

    def add(self, block: Rows) -> None:
        block = block[labelled(block) & (block.weights > 0)]
        keys = np.append(self._keys, self._random.random(len(block)))
        drawn = keys.argsort().argsort() < SAMPLE_ROWS
        self._rows, self._keys = Rows.joined(self._schema, [self._rows, block])[drawn], keys[drawn]

    def after(self, old: Samples) -> Samples:
        return Samples(Rows.joined(self._schema, [old.earlier, old.fresh])[-SAMPLE_ROWS:], self._rows)
