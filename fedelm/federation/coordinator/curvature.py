"""The `moments` curvature: a guess at the pooled Gram matrix from the inputs' covariance alone."""

import numpy as np

from fedelm.arrays import Array
from fedelm.features.random_layer import HiddenLayer, with_intercept
from fedelm.federation.coordinator.statistics import PooledStatistics

ROWS_PER_NEURON = 4


class GramGuess:
    """Keeps the inputs' covariance once the sites have summed it, and the guess for the last layer."""

    def __init__(self, covariance: Array | None = None) -> None:
        self.covariance = covariance
        self._last: tuple[HiddenLayer, Array] | None = None

    def per_row(self, layer: HiddenLayer, statistics: PooledStatistics, intercept: bool, seed: int) -> Array:
        if self._last is None or self._last[0] is not layer:
            covariance = statistics.variances if self.covariance is None else self.covariance
            self._last = layer, synthetic_gram(layer, statistics.means, covariance, intercept, seed)
        return self._last[1]


def synthetic_gram(layer: HiddenLayer, means: Array, covariance: Array, intercept: bool, seed: int) -> Array:
    """H'H per row, for Gaussian rows. `covariance` is a matrix, or a vector of variances."""
    random = np.random.default_rng([seed, 1])
    if covariance.ndim == 1:
        root = np.sqrt(covariance)[:, None] * layer.weights
    else:
        variances, axes = np.linalg.eigh(covariance)
        root = np.sqrt(np.maximum(variances, 0))[:, None] * (axes.T @ layer.weights)
    whitened = HiddenLayer(root, layer.biases + means @ layer.weights, layer.activation)
    gram = np.zeros((layer.neurons + intercept,) * 2)
    for _ in range(ROWS_PER_NEURON):
        H = with_intercept(whitened(random.standard_normal((layer.neurons, len(root)))), intercept)
        gram += H.T @ H
    return gram / (ROWS_PER_NEURON * layer.neurons)
