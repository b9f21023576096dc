"""Public names that load on first use, so that `fedelm --help` does not wait for SciPy and scikit-learn."""

from collections.abc import Callable
from importlib import import_module


def on_first_use(package: str, **homes: str) -> Callable[[str], object]:
    """The `__getattr__` of a package, given the module in it that holds each name."""

    def attribute(name: str) -> object:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"{package}.{homes[name]}"), name)

    return attribute
