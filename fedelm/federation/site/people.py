"""Counting the people in some cells, before anything is summed within them."""

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.model.findings import FEWEST
from fedelm.tables.schema import Rows


class People:
    """A person is a group where rows are grouped, and otherwise a row.

    Groups are counted up to `FEWEST` in each cell. That is all that a decision needs, and keeps memory flat.
    """

    def __init__(self, cells: int) -> None:
        self._single = np.zeros(cells)
        self._groups = np.zeros(0, complex)
        """Each is a cell plus i times a person in it. NumPy orders these by cell."""

    @property
    def counts(self) -> Array:
        return self._single + np.bincount(self._groups.real.astype(np.intp), minlength=len(self._single))

    def add(self, cells: Indices, person: Array) -> None:
        """The two are broadcast together, so a row may lie in several cells."""
        cells, person = np.broadcast_arrays(cells, person)
        self._single += np.bincount(cells[person == 0], minlength=len(self._single))
        if (wanted := (person != 0) & (self.counts < FEWEST)[cells]).any():
            pairs = np.union1d(self._groups, cells[wanted] + 1j * person[wanted])
            self._groups = pairs[np.arange(len(pairs)) - np.searchsorted(pairs.real, pairs.real) < FEWEST]

    def add_marked(self, marks: Mask, person: Array) -> None:
        """Given rows x cells."""
        self._single += np.count_nonzero(marks[person == 0], axis=0)
        rows, cells = np.nonzero(marks[person != 0] & (self.counts < FEWEST))
        self.add(cells, person[person != 0][rows])


class FirstRows:
    """Picks each person's first row. Counts of those never exceed the people, and they add up over cells."""

    def __init__(self) -> None:
        self._seen = np.zeros(0)

    def __call__(self, rows: Rows) -> Rows:
        first = np.zeros(len(rows), bool)
        people, places = np.unique(rows.person, return_index=True)
        first[places] = ~np.isin(people, self._seen, assume_unique=True)
        self._seen = np.union1d(self._seen, people)
        return rows[first | (rows.person == 0)]
