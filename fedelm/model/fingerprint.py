"""A short name for all that decides a model's predictions."""

import hashlib
from dataclasses import fields
from typing import Any

import msgspec

from fedelm.formats.codec import to_tree


def fingerprint_of(model: Any) -> str:
    """The same in a file, in a pickle and on the wire. The summary and the horizon do not count."""
    names = (field.name for field in fields(model) if field.name not in ("summary", "horizon"))
    parts = to_tree({name: getattr(model, name) for name in names})
    return hashlib.sha256(msgspec.msgpack.encode(_set(parts), order="sorted")).hexdigest()[:16]


def _set(tree: Any) -> Any:
    """Without its empty fields, so that those which a later release adds leave a fingerprint as it is.

    Nor does it change with the doubts that an evaluation accepts.
    """
    if isinstance(tree, dict):
        return {key: value for key, each in tree.items() if key != "accept" and (value := _set(each))}
    return [_set(each) for each in tree] if isinstance(tree, list | tuple) else tree
