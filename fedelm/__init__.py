"""Train one Extreme Learning Machine across sites that may not pool their rows."""

from typing import TYPE_CHECKING

from fedelm.errors import FedelmError, FitWarning, InputError, RunError
from fedelm.lazy import on_first_use
from fedelm.moved import keep_old_paths
from fedelm.options import SolverOptions

if TYPE_CHECKING:
    from fedelm.estimators.elm import ELMClassifier, ELMRegressor
    from fedelm.estimators.solving import solve
    from fedelm.estimators.survival import ELMSurvival
    from fedelm.model.network import Model, load
    from fedelm.optim.consensus import Solution
else:
    __getattr__ = on_first_use(
        __name__,
        ELMClassifier="estimators.elm",
        ELMRegressor="estimators.elm",
        ELMSurvival="estimators.survival",
        Model="model.network",
        Solution="optim.consensus",
        load="model.network",
        solve="estimators.solving",
    )

keep_old_paths()

__all__ = [
    "ELMClassifier",
    "ELMRegressor",
    "ELMSurvival",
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
