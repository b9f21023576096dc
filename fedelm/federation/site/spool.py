"""Parsed rows, kept for further passes in a temporary file that has no name, and so outlives no kill."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator

from fedelm.tables.schema import BLOCK_ROWS, Rows, Schema

MEMORY_BYTES = 2**24
"""Up to this size the file stays in memory."""


class Spool:
    def __init__(self, schema: Schema, blocks: Iterable[Rows] = ()) -> None:
        self._schema, self._file = schema, tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._end = 0
        self.extend(blocks)

    def extend(self, blocks: Iterable[Rows]) -> None:
        """Add all the blocks or, if reading them fails, none."""
        self._file.seek(self._end)
        for rows in blocks:
            # Only this process can reach the file. NumPy's own format is read with `ast`, which in
            # Python 3.11 can fail when several sites' threads use it at once.
            pickle.dump(rows, self._file, pickle.HIGHEST_PROTOCOL)
        self._end = self._file.tell()

    def blocks(self) -> Iterator[Rows]:
        """Rows that came a few at a time are joined, because each block costs a pass over L x L numbers."""
        pieces: list[Rows] = []
        place = count = 0
        while place < self._end:
            self._file.seek(place)
            pieces.append(pickle.load(self._file))
            place, count = self._file.tell(), count + len(pieces[-1])
            if 2 * count > BLOCK_ROWS or place == self._end:
                yield Rows.joined(self._schema, pieces)
                pieces, count = [], 0
