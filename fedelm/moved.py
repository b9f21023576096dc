"""The migration of fedelm 0.1.0's pickles, which held working objects under module paths that are gone."""

import sys
from functools import cached_property
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_GONE = {
    "fedelm.summary": ("Candidate", "Metrics", "RowCounts", "Summary", "TargetMetrics", "Update"),
    "fedelm.hidden": ("HiddenLayer",),
    "fedelm.tables.encoding": ("Encoding", "Expansion", "Input"),
    "fedelm.federation.checkpoint": ("Course", "Progress"),
    "fedelm.federation.messages": ("Folded",),
    "fedelm.federation.pooling": ("Pool",),
    "fedelm.federation.stream": (),
    "fedelm.federation.stream.holdings": ("Holdings",),
}
"""A pickle's instances of these classes become `Fields`."""
_STREAM = "fedelm.federation.stream.memory"


class Fields:
    """The fields of a pickled instance, which are those of version 1 of its stored record."""


def pickled_record(state: Any) -> bytes:
    """A pickle's state as a stored record. Today's is one already; the release's held the objects."""
    from fedelm.formats.codec import seal

    def tree(value: Any) -> Any:
        kind, value = type(value), getattr(value, "__dict__", value)
        if isinstance(value, dict):
            cached = {name for name, item in vars(kind).items() if isinstance(item, cached_property)}
            return {
                name: tree(item) for name, item in value.items() if not (name[:1] == "_" or name in cached)
            }
        return list(map(tree, value)) if isinstance(value, list | tuple) else value

    # A model among them has been rebuilt by now, and has the fields of version 2.
    return state if isinstance(state, bytes) else seal(2, tree(state))


class _OldPaths(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in (*_GONE, _STREAM) else None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == _STREAM:
            vars(module)["LocalStream"] = import_module("fedelm.estimators.local_stream").LocalStream
        vars(module).update(dict.fromkeys(_GONE.get(module.__name__, ()), Fields))


def keep_old_paths() -> None:
    sys.meta_path.insert(0, _OldPaths())
