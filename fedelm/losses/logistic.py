"""The likelihoods of labels and of classes. T is -1 or +1."""

import math
from functools import reduce

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array
from fedelm.losses.base import Loss
from fedelm.losses.likelihood import RAREST, Likelihood

TYPICAL_RESIDUAL = 0.4


class Logistic(Likelihood):
    """log(1 + exp(-t z)) for each output."""

    name, link, tasks = "logistic", "logit", ("classification", "multilabel")
    typical_effect = 2.0

    def over_classes(self) -> Loss:
        return Softmax()

    def mean(self, S: Array) -> Array:
        return np.asarray(scipy.special.expit(S))

    def descent(self, means: Array, T: Array) -> Array:
        return (T > 0) - means

    def value(self, S: Array, T: Array) -> Array:
        return np.asarray(np.logaddexp(0, -T * S).sum(axis=-1))

    def curvature(self, means: Array) -> Array:
        return means * (1 - means)

    def constant_scores(self, means: Array) -> Array:
        return np.asarray(scipy.special.logit(np.clip((means + 1) / 2, RAREST, 1 - RAREST)))

    def constant_loss(self, shares: Array, means: Array) -> float:
        return float(-shares @ np.log(shares))

    def typical_curvature(self, means: Array) -> float:
        return 0.15

    def typical_residual(self, outputs: int) -> float:
        return float(TYPICAL_RESIDUAL * outputs**0.5)

    def scores_for(self, means: Array) -> Array:
        return np.log(means / (1 - means))


class Softmax(Logistic):
    """log(sum_k exp(z_k)) - z_k for the class k whose t is +1."""

    coupled, apart = True, 1.5

    def mean(self, S: Array) -> Array:
        return np.asarray(scipy.special.softmax(S, axis=-1))

    def value(self, S: Array, T: Array) -> Array:
        return np.asarray(-((T > 0) * scipy.special.log_softmax(S, axis=-1)).sum(axis=-1))

    def hessian(self, means: Array, T: Array) -> Array:
        return means[:, :, None] * (np.eye(means.shape[1]) - means[:, None, :])

    def constant_scores(self, means: Array) -> Array:
        logs: Array = np.log(np.maximum((means + 1) / 2, RAREST))
        return logs - float(logs.mean())

    def typical_residual(self, outputs: int) -> float:
        return super().typical_residual(2)  # Most of it lies in the true class and in one rival.

    def mean_by_row(self, S: Array) -> Array:
        odds: Array = scipy.special.exp2((S - S.max(axis=1, keepdims=True)) / math.log(2))
        return np.asarray(odds / reduce(np.add, odds.T)[:, None])

    def scores_for(self, means: Array) -> Array:
        return np.log(means)


LOSS = Logistic()
