"""The module paths of release 0.1.0 that its docs or its pickles name, and that have moved since."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_HOMES = {
    "fedelm.summary": "model.summary",
    "fedelm.model_file": "model.network",
    "fedelm.solving": "estimators.solving",
    "fedelm.onnx_export": "export.onnx_file",
    "fedelm.hidden": "layers.hidden",
    "fedelm.tables.encoding": "features.encoding",
    "fedelm.federation.consensus": "optim.consensus",
    "fedelm.federation.stream.memory": "estimators.local_stream",
}
_REPLACED = ("checkpoint", "messages", "pooling", "stream", "stream.holdings")
"""Modules of `fedelm.federation` whose classes are gone. A pickle's instances of them become `Fields`."""
_REPLACED_CLASSES = ("Course", "Progress", "Folded", "Pool", "Holdings")


class Fields:
    """The fields of a pickled instance, which are those of version 1 of its stored record."""


def pickled_record(state: Any) -> bytes:
    """A pickle's state as a stored record. Today's is one already; the release's held the objects."""
    from fedelm.formats.codec import seal

    def tree(value: Any) -> Any:
        value = getattr(value, "__dict__", value)
        if isinstance(value, dict):
            return {name: tree(item) for name, item in value.items() if not name.startswith("_")}
        return list(map(tree, value)) if isinstance(value, list | tuple) else value

    # A model among them has been rebuilt by now, and has the fields of version 2.
    return state if isinstance(state, bytes) else seal(2, tree(state))


def _old_attributes(name: str) -> Any:
    """The `__getattr__` of a module that once held what another now does."""

    def attribute(wanted: str) -> Any:
        home = _HOMES.get(name)
        if home and wanted == "__all__":
            return [public for public in dir(import_module(f"fedelm.{home}")) if not public.startswith("_")]
        if home and not wanted.startswith("__"):
            return getattr(import_module(f"fedelm.{home}"), wanted)
        if not home and wanted in _REPLACED_CLASSES:
            return Fields
        raise AttributeError(f"module {name!r} has no attribute {wanted!r}")

    return attribute


class _OldPaths(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        old = name in _HOMES or name in (f"fedelm.federation.{module}" for module in _REPLACED)
        return ModuleSpec(name, self, is_package=True) if old else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _old_attributes(module.__name__)


def keep_old_paths() -> None:
    sys.meta_path.insert(0, _OldPaths())
