"""The few rows that a site keeps, so that an update's model can be compared with the one before it."""

from dataclasses import dataclass

import numpy as np

from fedelm.federation.protocol.classes import in_classes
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

    def compare(self, request: Compare, labels: tuple[str, ...]) -> Comparison:
        """The loss is the squared error of the expected targets, which for classes is four Brier scores."""
        sums = request.blank()
        for part, own in enumerate((self.earlier, self.fresh)):
            sums.rows[part] = len(own)
            for place, model in enumerate(request.models):
                schema, rows = model.schema, in_classes(own, labels, model.schema)
                rows = rows[usable(rows, schema)]
                T, share = model.encoding.targets(rows), 0.5 if schema.outputs > len(schema.targets) else 1
                errors = np.sum((model.expected(model.scores(rows)) - T) ** 2)
                sums.losses[part, place] = share * errors + WORST * (len(own) - len(rows))
                if part == place == 0:
                    sums.targets[:] = T.sum(axis=0) * share**0.5, np.sum(T**2, axis=0) * share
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
