"""Train one Extreme Learning Machine across sites that may not pool their rows."""

from typing import TYPE_CHECKING

from fedelm.errors import FedelmError, FitWarning, InputError, RunError
from fedelm.lazy import on_first_use
from fedelm.options import SolverOptions

if TYPE_CHECKING:
    from fedelm.estimators import ELMClassifier, ELMRegressor
    from fedelm.federation.consensus import Solution
    from fedelm.model import Model
    from fedelm.model_file import load
    from fedelm.solving import solve
else:
    __getattr__ = on_first_use(
        __name__,
        ELMClassifier="estimators",
        ELMRegressor="estimators",
        Model="model",
        Solution="federation.consensus",
        load="model_file",
        solve="solving",
    )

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
