"""Train one Extreme Learning Machine across sites that may not pool their rows."""

from importlib import import_module
from typing import TYPE_CHECKING

from fedelm.errors import FedelmError, FitWarning, InputError, RunError
from fedelm.options import SolverOptions

if TYPE_CHECKING:
    from fedelm.estimators import ELMClassifier, ELMRegressor
    from fedelm.federation.consensus import Solution
    from fedelm.model import Model
    from fedelm.model_file import load
    from fedelm.solving import solve

__all__ = [
    "ELMClassifier",
    "ELMRegressor",
    "FedelmError",
    "FitWarning",
    "InputError",
    "Model",
    "RunError",
    "Solution",
    "SolverOptions",
    "load",
    "solve",
]

# These load on first use, so that `fedelm --help` does not wait for SciPy and scikit-learn.
_LAZY = {
    "ELMClassifier": "estimators",
    "ELMRegressor": "estimators",
    "Model": "model",
    "Solution": "federation.consensus",
    "load": "model_file",
    "solve": "solving",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'fedelm' has no attribute {name!r}")
    return getattr(import_module(f"fedelm.{_LAZY[name]}"), name)
