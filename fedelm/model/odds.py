"""The log odds of each class against all the others, on which its calibration is judged."""

import numpy as np

from fedelm.arrays import Array
from fedelm.model.network import Model, log_probabilities

NEAREST_TO_ONE = 1e-16


def against_the_rest(model: Model, scores: Array) -> Array:
    """Rows x outputs."""
    if model.schema.outputs == len(model.schema.targets):
        return model.log_odds(scores)
    return odds_of(log_probabilities(model.log_odds(scores), model.schema)[:, 0])


def odds_of(log_probability: Array) -> Array:
    logs = np.minimum(log_probability, -NEAREST_TO_ONE)
    return np.asarray(logs - np.log(-np.expm1(logs)))
