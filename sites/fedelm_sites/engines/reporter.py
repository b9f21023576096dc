"""What every engine tells the coordinator's observer about its sites."""

from fedelm.events import Observer, RowsRead


class Reporter:
    """Passes on only what has changed."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._rows = observer, 0

    def rows_read(self, rows: int) -> None:
        if rows != self._rows:
            self._rows = rows
            self._observer(RowsRead(rows))
