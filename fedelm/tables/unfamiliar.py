"""Noticing columns that are coded quite differently from the rows that a model was trained on."""

from itertools import compress

import numpy as np

from fedelm.tables.encoding import Encoding
from fedelm.tables.names import listing
from fedelm.tables.schema import MISSING, Rows

DEVIATIONS = 4
"""By Chebyshev's inequality, at most a sixteenth of the training rows lie so far from their mean."""


class Unfamiliar:
    """Counts each column's filled cells, and how many more of them are unfamiliar than were in training."""

    def __init__(self, encoding: Encoding) -> None:
        schema = self._schema = encoding.schema
        # Columns that were constant in training have no effect, and keep these neutral values.
        self._means, self._reach = np.zeros(len(schema.numbers)), np.full(len(schema.numbers), np.inf)
        self._usual = np.ones(len(schema.categories))
        """The share of "other" in training."""
        self._other = np.array([len(feature.levels) for feature in schema.categories])
        for item in encoding.inputs:
            # Only a standardised number has its deviation as its spread.
            if item.role == "number" and item.centre == item.mean:
                self._means[item.column], self._reach[item.column] = item.mean, DEVIATIONS * item.spread
            elif item.role == "level":  # "Other" comes last, if training had any.
                self._usual[item.column] = item.mean if item.level == self._other[item.column] else 0
        self._filled, self._unfamiliar = np.zeros((2, len(schema.numbers) + len(schema.categories)))

    def add(self, rows: Rows) -> None:
        named = (rows.levels != MISSING).sum(axis=0)
        far = (np.abs(rows.numbers - self._means) > self._reach).sum(axis=0)
        other = (rows.levels == self._other).sum(axis=0) - self._usual * named
        self._filled += np.concatenate([np.isfinite(rows.numbers).sum(axis=0), named])
        self._unfamiliar += np.concatenate([far, other])

    def warnings(self) -> list[str]:
        schema = self._schema
        far, unknown = np.split(2 * self._unfamiliar > self._filled, [len(schema.numbers)])
        found = {
            "lie far outside those of training": compress(schema.number_features, far),
            "are levels that the model does not know": compress(schema.categories, unknown),
        }
        return [
            f"Most values of {listing(names)} {problem}, so the predictions may be poor. "
            "Check that they have the units and codes that `fedelm inspect` shows."
            for problem, features in found.items()
            if (names := list(dict.fromkeys(feature.name for feature in features)))
        ]
