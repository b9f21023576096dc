"""Public names that load on first use, so that `fedelm --help` does not wait for SciPy and scikit-learn."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec


def on_first_use(package: str, **homes: str) -> Callable[[str], object]:
    """The `__getattr__` of a package, given the module in it that holds each name."""

    def attribute(name: str) -> object:
        if name in homes:
            return getattr(import_module(f"{package}.{homes[name]}"), name)
        if name.isidentifier() and find_spec(f"{package}.{name}"):
            return import_module(f"{package}.{name}")
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return attribute
