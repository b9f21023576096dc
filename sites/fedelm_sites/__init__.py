"""Hosting sites, and training across them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fedelm_sites.coordinating import evaluate, train
    from fedelm_sites.following import follow
    from fedelm_sites.serving import serve

__all__ = ["evaluate", "follow", "serve", "train"]

# These load on first use, so that `fedelm --help` does not wait for SciPy.
_LAZY = {"evaluate": "coordinating", "follow": "following", "serve": "serving", "train": "coordinating"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'fedelm_sites' has no attribute {name!r}")
    return getattr(import_module(f"fedelm_sites.{_LAZY[name]}"), name)
