"""Training on arrays and frames in this process."""

from fedelm.lazy import on_first_use

__getattr__ = on_first_use(__name__, ELMClassifier="elm", ELMRegressor="elm", ELMSurvival="survival")
