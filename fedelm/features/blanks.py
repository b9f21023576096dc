"""Noticing rows that hold next to nothing, for which a model still gives a confident-looking number."""

import numpy as np

from fedelm.features.encoding import Encoding, feature_names
from fedelm.tables.account import counted
from fedelm.tables.schema import MISSING, Rows

LEFT = 0.2
"""A row is nearly blank if it fills at most this share of the cells that a training row filled on average."""


class Blanks:
    def __init__(self, encoding: Encoding) -> None:
        # One input stands for each column in use. Its flag does, if it has one.
        inputs = sorted(encoding.inputs, key=lambda item: item.role.endswith("missing"))
        own = dict(zip(feature_names(encoding.schema, tuple(inputs)), inputs, strict=True)).values()
        self._numbers = [item.column for item in own if item.of_numbers]
        self._levels = [item.column for item in own if not item.of_numbers]
        self._usual = sum(1 - item.mean if item.role.endswith("missing") else 1 for item in own)
        self._rows = self._count = self._first = 0

    def add(self, rows: Rows) -> None:
        filled = np.hstack(
            [~np.isnan(rows.numbers[:, self._numbers]), rows.levels[:, self._levels] != MISSING]
        )
        blank = np.flatnonzero(filled.sum(axis=1) <= LEFT * self._usual)
        if len(blank) and not self._count:
            self._first = self._rows + int(blank[0]) + 1
        self._rows, self._count = self._rows + len(rows), self._count + len(blank)

    def warnings(self) -> list[str]:
        if not (self._count and self._usual):
            return []
        return [
            f"Found {counted(self._count, 'row')} with all or nearly all of the model's columns missing "
            f"(the first is row {self._first:,} of the data). Their predictions say little about them."
        ]
