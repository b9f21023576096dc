"""What a site keeps for further passes, in temporary files that have no name, and so outlive no kill."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Generic, TypeVar, cast

from fedelm.errors import StorageError
from fedelm.tables.schema import BLOCK_ROWS, Rows, Schema

T = TypeVar("T")

MEMORY_BYTES = 2**23
"""Up to this size a file stays in memory."""


class Shelf(Generic[T]):
    """Items on disk, each at the place that `put` gave it."""

    def __init__(self) -> None:
        self._file, self._lock = tempfile.SpooledTemporaryFile(MEMORY_BYTES), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)

    def __getitem__(self, place: int) -> T:
        # Only this process can reach the file. NumPy's own format is read with `ast`, which in
        # Python 3.11 can fail when several sites' threads use it at once.
        with self._lock:
            self._file.seek(place)
            return cast(T, pickle.load(self._file))

    def put(self, item: T) -> int:
        try:
            with self._lock:
                place = self._file.seek(0, os.SEEK_END)
                pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
        except OSError as error:
            raise StorageError(
                f"Its rows cannot be kept in the temporary folder ({error.strerror}): "
                "make room there, or name another in the variable TMPDIR."
            ) from None
        return place


def _discard(file: "tempfile.SpooledTemporaryFile[bytes]") -> None:
    with suppress(OSError):  # Closing writes what a full disk has refused.
        file.close()


class Replay(Generic[T]):
    """An iterator that can be gone through again and again. It is run once, as far as any pass needs."""

    def __init__(self, items: Iterator[T], shelf: Shelf[T] | None = None) -> None:
        self._items, self._shelf = items, shelf or Shelf[T]()
        self._places: list[int] = []
        self._failure: BaseException | None = None
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[T]:
        for index in count():
            with self._lock:
                if index == len(self._places) and not self._advance():
                    return
            yield self._shelf[self._places[index]]

    def _advance(self) -> bool:
        if self._failure:  # An iterator that has failed would seem to have ended.
            raise self._failure
        try:
            for item in self._items:
                self._places.append(self._shelf.put(item))
                return True
        except BaseException as error:
            self._failure = error
            raise
        return False


class Spool:
    """Parsed rows, in the same blocks on every pass."""

    def __init__(self, schema: Schema, blocks: Iterable[Rows] = ()) -> None:
        self._schema, self._shelf = schema, Shelf[Rows]()
        self._places: list[int] = []
        self.extend(blocks)

    def extend(self, blocks: Iterable[Rows]) -> None:
        """Add all the blocks or, if reading them fails, none."""
        self._places += [self._shelf.put(rows) for rows in blocks]

    def blocks(self) -> Iterator[Rows]:
        """Rows that came a few at a time are joined, because each block costs a pass over L x L numbers."""
        pieces: list[Rows] = []
        size = 0
        for place in self._places:
            pieces.append(self._shelf[place])
            size += len(pieces[-1])
            if 2 * size > BLOCK_ROWS or place == self._places[-1]:
                yield Rows.joined(self._schema, pieces)
                pieces, size = [], 0
