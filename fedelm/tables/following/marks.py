"""How far each file has been read. A mark belongs to the content, and moves with it from name to name."""

import hashlib
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import BinaryIO

from fedelm.tables.following.fingerprints import Fingerprint, Overlap
from fedelm.tables.following.rotation import DAMAGED, UNPACKERS, Followed
from fedelm.tables.table import Dialect

SAMPLE_BYTES = 4096
"""What has been read of a file is recognised by this many bytes from each of its ends."""
REMEMBERED = 1000
"""The marks of so many files that are gone are kept, in case their rows come back."""


@dataclass(frozen=True)
class Mark:
    size: int = 0
    digest: bytes = b""
    rows: int = 0
    lines: int = 0
    dialect: Dialect | None = None
    fingerprint: Fingerprint | None = None
    """A mark of format 1 has none, until its file is next read."""
    shared: bool = False
    """Whether another file holds the same rows, and may be ahead with them."""
    torn: int = 0
    """The bytes that were last seen after `size`, without a line end."""
    keys: tuple[int, ...] = ()
    """Of a database's table, the latest keys. `rows` then counts the rows below them."""


class Marks(dict[str, Mark]):
    """By name, oldest first. A mark whose name has passed to other rows stands under NAME/DIGEST."""

    def holds(self, file: Followed, name: str) -> bool:
        """Whether the file begins with what has been read under that name."""
        if (mark := self.get(name)) and (mark.size or name == file.name) and file.path.is_file():
            with suppress(OSError), file.path.open("rb") as opened:
                return begins_with(opened, mark)
        return False

    def follow_renames(self, changed: list[Followed], present: Collection[str]) -> None:
        """Afterwards each of these files begins with its mark, or has none."""
        strangers = [file for file in changed if not self.holds(file, file.name)]
        for file in strangers:
            if mark := self.pop(file.name, None):
                self[f"{file.name}/{mark.digest.hex()[:16]}"] = mark
        for file in strangers:
            loose = [name for name in reversed(self) if name not in present]
            if former := next((name for name in loose if self.holds(file, name)), None):
                self[file.name] = self.pop(former)
            elif former := next((name for name in loose if _packed(file, self[name])), None):
                self[file.name] = Mark(rows=self.pop(former).rows)

    def displaced(self, name: str) -> bool:
        """Whether other rows stood under this name, and have not been seen since."""
        return any(key.rpartition("/")[0] == name for key in self)

    def fingerprints(self, but: str) -> dict[str, Fingerprint]:
        return {name: mark.fingerprint for name, mark in self.items() if mark.fingerprint and name != but}

    def enter(self, name: str, mark: Mark, found: Overlap, present: Collection[str]) -> None:
        """Of files with the same rows, only the one that is furthest may go on from its last byte."""
        new = name not in self
        for other in found.related:
            if other in found.continued and other not in present:
                del self[other]
            elif not found.behind:
                self[other] = replace(self[other], shared=True)
        self.pop(name, None)
        self[name] = replace(mark, shared=found.behind)
        # One at a time, so that a folder which is away for a while is not forgotten.
        if new and len(gone := [key for key in self if key not in present]) > REMEMBERED:
            del self[gone[0]]


def digest_of(file: BinaryIO, size: int) -> bytes:
    sample, digest = min(size, SAMPLE_BYTES), hashlib.sha256()
    for start in (0, size - sample):
        file.seek(start)
        digest.update(file.read(sample))
    return digest.digest()


def begins_with(file: BinaryIO, mark: Mark) -> bool:
    return not mark.size or digest_of(file, mark.size) == mark.digest


def _packed(file: Followed, mark: Mark) -> bool:
    """A mark without a fingerprint knows its compressed file only by the bytes within."""
    if file.packing and not mark.fingerprint:
        with suppress(OSError, *DAMAGED), UNPACKERS[file.packing](file.path) as opened:
            return begins_with(opened, mark)
    return False
