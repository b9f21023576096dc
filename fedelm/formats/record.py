"""A stored record is a dataclass, written field by field. This is the one decoder of them.

It refuses a field that the class lacks, because that might change a result.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from fedelm.formats.codec import UNDECODABLE, pack_array, seal, unpack_array, unseal
from fedelm.formats.migrations import MIGRATIONS, npy_array

T = TypeVar("T")

VERSION = 3
"""Of the model, the checkpoint and a stream's files. A release that changes any of their fields raises it."""
_FIRST_WITH_CHECKSUM = 3
_STRICT = {"Summary": False, "TrainingOptions": True}
"""A summary only describes a run, so unknown fields within it are skipped, but for those of its options."""


class NewerError(Exception):
    """A file holds a version or a field that this release does not know."""


def dumps(record: object) -> bytes:
    body = msgspec.msgpack.encode(record, enc_hook=pack_array)
    return seal(VERSION, (hashlib.sha256(body).digest(), msgspec.Raw(body)))


def loads(data: bytes, kind: type[T]) -> T:
    """Raises `NewerError`, or `ValueError` for bytes that are damaged."""
    try:
        version, body = unseal(data, int)
        if known(version) >= _FIRST_WITH_CHECKSUM:
            checksum, body = msgspec.msgpack.decode(body, type=tuple[bytes, msgspec.Raw])
            if hashlib.sha256(body).digest() != checksum:
                raise ValueError("wrong checksum")
        return decode(msgspec.msgpack.decode(body), version, kind)
    except UNDECODABLE as error:
        raise ValueError("damaged") from error


def known(version: int, latest: int = VERSION) -> int:
    if version > latest:
        raise NewerError(f"it has format {version}, and this fedelm reads up to {latest}")
    return version


def decode(tree: object, version: int, kind: type[T]) -> T:
    """From dictionaries, lists and plain values, as that version wrote them."""
    current = _current(tree, _type_of(kind), earlier=version < VERSION, strict=True)
    return msgspec.convert(current, kind, dec_hook=unpack_array)


_type_of: Callable[[type], inspect.Type] = cache(inspect.type_info)


def _current(tree: Any, kind: inspect.Type, earlier: bool, strict: bool) -> Any:
    """Migrate each record within the tree, and check its fields. What has the wrong type is left to fail."""
    match kind, tree:
        case inspect.UnionType(types), _:
            for each in types:
                tree = _current(tree, each, earlier, strict)
        case inspect.CollectionType(item_type), list():
            return [_current(item, item_type, earlier, strict) for item in tree]
        case inspect.DictType(value_type=value_type), dict():
            return {key: _current(item, value_type, earlier, strict) for key, item in tree.items()}
        case inspect.CustomType(), bytes() if earlier:
            return npy_array(tree)
        case inspect.DataclassType(cls, fields), dict():
            if earlier and cls.__name__ in MIGRATIONS:
                tree = MIGRATIONS[cls.__name__](tree)
            kinds, strict = {field.name: field.type for field in fields}, _STRICT.get(cls.__name__, strict)
            if strict and (unknown := tree.keys() - kinds.keys()):
                raise NewerError(f"it has the field {unknown.pop()!r}")
            found = {key: _current(tree[key], kinds[key], earlier, strict) for key in tree if key in kinds}
            # msgspec would leave a default on the class, and then not encode it.
            return {
                each.name: each.default for each in fields if each.default is not msgspec.NODEFAULT
            } | found
    return tree
