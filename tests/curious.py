"""An honest but curious coordinator, who keeps every total and looks for people in them."""

import numpy as np

from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.site.site import Site
from fedelm.tables.readers.sources import open_source


class Curious:
    """Keeps each request with its total."""

    def __init__(self, monkeypatch):
        self.heard, total = [], Federation.total

        def kept(federation, request):
            sums = total(federation, request)
            # The coordinator goes on to work in these arrays.
            self.heard.append((request, {name: np.array(part) for name, part in vars(sums).items()}))
            return sums

        monkeypatch.setattr(Federation, "total", kept)

    def knows(self, value):
        """Whether it is in a total, or is the difference of two."""
        numbers = np.unique(
            np.concatenate([part.ravel() for _, sums in self.heard for part in sums.values()])
        )
        # Among very many small numbers, some two differ by any amount.
        numbers = np.append(0, numbers[np.abs(numbers) > 30])
        numbers.sort()
        nearest = numbers.take(np.searchsorted(numbers, numbers + value - 1e-9), mode="clip")
        return bool(np.any(np.abs(nearest - numbers - value) < 1e-9))


def effects(requests, table, classes=2):
    """People x other classes x entries of the totals: how far each entry moves if a person is of that one."""

    def added(row, outcome):
        site = Site(open_source(table.slice(row, 1).set_column(table.num_columns - 1, "y", [[outcome]])))
        return np.concatenate(
            [part.ravel() for each in requests for part in vars(site.answer(each)).values()]
        )

    moves = np.array([[added(row, outcome) for outcome in range(classes)] for row in range(len(table))])
    moves = (moves[:, 1:] - moves[:, :1]).round(9)
    return np.unique(moves[..., moves.any(axis=(0, 1))], axis=2)


def singled_out(moves):
    """Those whose outcome moves an entry, or the sum or difference of two, that under five people's move."""
    moves = np.pad(moves, ((0, 0), (0, 0), (1, 0)))
    moved = np.hstack([(moves[..., None] != sign * moves[:, :, None]).any(axis=1) for sign in (1, -1)])
    return set(np.flatnonzero(moved[:, moved.sum(axis=0) < 5].any(axis=1)).tolist())
