"""What every engine tells the coordinator's observer about its sites."""

from collections.abc import Set

from fedelm.events import Notice, Observer, RowsRead


class Reporter:
    """Passes on only what has changed."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._rows = observer, 0
        self._present: set[str] = set()

    def rows_read(self, rows: int) -> None:
        if rows != self._rows:
            self._rows = rows
            self._observer(RowsRead(rows))

    def present(self, names: Set[str], places: int) -> None:
        for name in [*sorted(self._present - names), *sorted(names - self._present)]:
            self._present ^= {name}
            left = name not in names
            text = f"Site {name} has {'left' if left else 'arrived'} ({len(self._present)} of {places})."
            self._observer(Notice(text, warning=left))
