"""What a site keeps for further passes, in temporary files that have no name, and so outlive no kill."""

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from typing import Generic, TypeVar

from fedelm.errors import StorageError
from fedelm.tables.schema import BLOCK_ROWS, Rows, Schema

T = TypeVar("T")

MEMORY_BYTES = 2**23
"""Up to this size a file stays in memory."""


class Shelf(Generic[T]):
    """A list on disk, which only grows."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, _discard, self._file)
        self._spans: list[tuple[int, int]] = []
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._spans)

    def __iter__(self) -> Iterator[T]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> T:
        with self._lock:
            start, size = self._spans[index]
            self._file.seek(start)
            data = self._file.read(size)
        # Only this process can reach the file. NumPy's own format is read with `ast`, which in
        # Python 3.11 can fail when several sites' threads use it at once.
        item: T = pickle.loads(data)
        return item

    def append(self, item: T) -> int:
        data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        with self._lock:
            try:
                start = self._file.seek(0, os.SEEK_END)
                self._file.write(data)
                self._file.flush()
            except OSError as error:
                raise StorageError(
                    f"Its rows cannot be kept in the temporary folder ({error.strerror}): "
                    "make room there, or name another in the variable TMPDIR."
                ) from None
            self._spans.append((start, len(data)))
            return len(self._spans) - 1


def _discard(file: "tempfile.SpooledTemporaryFile[bytes]") -> None:
    with suppress(OSError):  # Closing writes what a full disk has refused.
        file.close()


class Replay(Generic[T]):
    """An iterator that can be gone through again and again. It is run once, as far as any pass needs."""

    def __init__(self, items: Iterator[T], shelf: Shelf[T] | None = None) -> None:
        self._items, self._shelf = items, Shelf[T]() if shelf is None else shelf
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
                self._places.append(self._shelf.append(item))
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
        self._places += [self._shelf.append(rows) for rows in blocks]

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
