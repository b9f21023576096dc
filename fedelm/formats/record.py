"""A record lists the fields that a stored file may hold, and the version that brought each.

Reading refuses any other field, because it might change a result. Writing refuses one too, so a working
class cannot gain a field without its record.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from fedelm.formats.codec import UNDECODABLE, from_tree, seal, to_tree, unseal

T = TypeVar("T")


class NewerError(Exception):
    """A file holds a version, a field or a value that this release does not know."""


@dataclass(frozen=True)
class Since:
    """A field that a later version brought."""

    version: int
    absent: object
    """What a file without it means. That value is not written, so earlier releases can read the file."""
    record: "Record | None" = None


@dataclass(frozen=True)
class ByName:
    """A dictionary of records, whose keys are not fields."""

    record: "Record"


class Record:
    """`plain` names the fields of version 1 that hold no record. `NEW=OLD` is stored under the name OLD.

    Unknown fields of a `descriptive` record are skipped, since no result depends on them.
    """

    def __init__(self, plain: str, descriptive: bool = False, /, **others: "Record | ByName | Since") -> None:
        names = [item.partition("=") for item in plain.split()]
        self._stored = {name: name for name in others} | {new: old or new for new, _, old in names}
        self._working = {stored: name for name, stored in self._stored.items()}
        self._later = {name: part for name, part in others.items() if isinstance(part, Since)}
        self._parts = others | {name: part.record for name, part in self._later.items()}
        self._descriptive = descriptive

    def read(self, stored: dict[str, Any], version: int) -> dict[str, Any]:
        """From the tree in a file to that of the working class."""
        tree = {name: part.absent for name, part in self._later.items()}
        for key, value in stored.items():
            name = self._working.get(key, "")
            if name and (name not in self._later or self._later[name].version <= version):
                tree[name] = self._within(name, value, lambda record, item: record.read(item, version))
            elif not self._descriptive:
                raise NewerError(f"it has the field {key!r}")
        return tree

    def write(self, tree: dict[str, Any], versions: set[int]) -> dict[str, Any]:
        """The reverse. `versions` gains those that the fields need."""
        stored = {}
        for name, value in tree.items():
            if later := self._later.get(name):
                if value == later.absent:
                    continue
                versions.add(later.version)
            stored[self._stored[name]] = self._within(
                name, value, lambda record, item: record.write(item, versions)
            )
        return stored

    def _within(self, name: str, value: Any, convert: Callable[["Record", Any], object]) -> object:
        part = self._parts.get(name)
        if isinstance(part, ByName):
            return {key: convert(part.record, item) for key, item in value.items()}
        if not isinstance(part, Record) or value is None:
            return value
        return convert(part, value) if isinstance(value, dict) else [convert(part, item) for item in value]


@dataclass(frozen=True)
class Format:
    """One kind of stored file. It is written in the earliest version that can hold its content."""

    record: Record
    latest: int
    earliest: int = 1
    """The earliest version that is still written."""
    migrate: Callable[[Any], Any] = lambda stored: stored
    """Brings the tree of a version before that up to it."""

    def stored(self, tree: dict[str, Any]) -> tuple[int, dict[str, Any]]:
        versions = {self.earliest}
        stored = self.record.write(tree, versions)
        return max(versions), stored

    def tree(self, version: int, stored: Any) -> dict[str, Any]:
        if version > self.latest:
            raise NewerError(f"it has format {version}, and this fedelm reads up to {self.latest}")
        return self.record.read(self.migrate(stored) if version < self.earliest else stored, version)

    def dumps(self, value: object) -> bytes:
        return seal(*self.stored(to_tree(value)))

    def loads(self, data: bytes, kind: type[T]) -> T:
        """Raises `NewerError`, or `ValueError` for bytes that are damaged."""
        try:
            version, body = unseal(data, int)
            return from_tree(self.tree(version, msgspec.msgpack.decode(body)), kind)
        except (*UNDECODABLE, AttributeError) as error:
            raise ValueError("damaged") from error
