"""The `moments` curvature: a guess at the pooled Gram matrix from synthetic rows like the sites'."""

import numpy as np
import scipy.linalg
import scipy.special

from fedelm.arrays import Array, ratio
from fedelm.features.pooled import QUANTILES, InputStatistics
from fedelm.layers.hidden import HiddenLayer, with_intercept

ROWS_PER_NEURON = 4
DOUBT = 0.003
"""The share of a neuron's variance that the synthetic rows are not trusted to explain by the others."""
COPULA_ROWS = 1024, 4096


class GramGuess:
    """Keeps the inputs' covariance once the sites have summed it, and the guess for the last layer."""

    def __init__(self, covariance: Array | None = None) -> None:
        self.covariance = covariance
        self._rows: Array | None = None
        self._last: tuple[HiddenLayer, Array] | None = None

    def per_row(self, layer: HiddenLayer, statistics: InputStatistics, intercept: bool, seed: int) -> Array:
        if self._last is None or self._last[0] is not layer:
            if statistics.distributions:
                H = with_intercept(layer(self.rows(statistics, seed, layer.neurons)), intercept)
                gram = H.T @ H / len(H)
            else:
                covariance = statistics.variances if self.covariance is None else self.covariance
                gram = synthetic_gram(layer, statistics.means, covariance, intercept, seed)
            self._last = layer, gram
        return self._last[1]

    def match(self, neurons: Array) -> Array:
        """Give the last guess the neurons' true means and variances, from the totals of 1, h and h^2."""
        assert self._last
        layer, gram = self._last
        means, squares = neurons / neurons[0, 0]
        guessed, spreads = gram - np.outer(gram[0], gram[0]), np.sqrt(np.maximum(squares - means**2, 0))
        scales = ratio(spreads, np.sqrt(np.where(guessed.diagonal() > 1e-12, guessed.diagonal(), 0)))
        matched = (1 - DOUBT) * guessed * np.outer(scales, scales)
        np.fill_diagonal(matched, spreads**2)
        self._last = layer, matched + np.outer(means, means)
        return self._last[1]

    def rows(self, statistics: InputStatistics, seed: int, neurons: int) -> Array:
        """Enough encoded rows for a grown layer of this size. The first ones are always the same."""
        count = int(np.clip(ROWS_PER_NEURON * neurons, *COPULA_ROWS))
        if self._rows is None or len(self._rows) < count:
            self._rows = copula_rows(statistics, self.covariance, min(2 * count, COPULA_ROWS[1]), seed)
        return self._rows[:count]


def copula_rows(statistics: InputStatistics, covariance: Array | None, count: int, seed: int) -> Array:
    """Rows with each input's own distribution, tied together by the covariance of the warped inputs."""
    assert statistics.distributions
    quantiles, inputs = statistics.distributions.quantiles, statistics.encoding.inputs
    normal = np.random.default_rng([seed, 1]).standard_normal((count, len(inputs)))
    if covariance is not None:
        variances, axes = np.linalg.eigh(covariance)
        root = np.sqrt(np.maximum(variances, 1e-9 * variances.max(initial=1e-9)))[:, None] * axes.T
        root = axes @ root  # The symmetric root does not depend on the signs of the axes.
        normal = normal @ (root / np.linalg.norm(root, axis=0))
    shares = scipy.special.ndtr(normal).clip(1e-12, 1 - 1e-12)
    X: Array = np.empty_like(shares, order="F")
    levels: dict[int, list[int]] = {}
    for place, item in enumerate(inputs):
        if item.role == "number":
            X[:, place] = np.interp(shares[:, place], QUANTILES, quantiles[place])
        else:
            X[:, place] = (shares[:, place] > 1 - item.mean) - item.centre
        if item.role == "level":
            levels.setdefault(item.column, []).append(place)
    for places in levels.values():
        # A row has one level of a category: the first to arrive, in a race at the levels' own rates.
        means = np.array([inputs[place].mean for place in places])
        first = np.argmin(-np.log(shares[:, places]) / np.maximum(means, 1e-12), axis=1)
        named = np.random.default_rng([seed, places[0]]).random(count) < means.sum()
        X[:, places] = ((first[:, None] == np.arange(len(places))) & named[:, None]) - means
    return X


def synthetic_gram(layer: HiddenLayer, means: Array, covariance: Array, intercept: bool, seed: int) -> Array:
    """H'H per row, for Gaussian rows. `covariance` is a matrix, or a vector of variances."""
    random = np.random.default_rng([seed, 1])
    if covariance.ndim == 1:
        root = np.sqrt(covariance)[:, None] * layer.weights
    else:
        variances, axes = np.linalg.eigh(covariance)
        root = np.sqrt(np.maximum(variances, 0))[:, None] * (axes.T @ layer.weights)
    whitened = HiddenLayer(root, layer.biases + means @ layer.weights, layer.activation)
    gram = np.zeros((whitened.neurons + intercept,) * 2)
    for _ in range(ROWS_PER_NEURON):
        H = with_intercept(whitened(random.standard_normal((layer.neurons, len(root)))), intercept)
        gram += H.T @ H
    # Of the rules that a stream has added, nothing is known.
    rules = np.eye(layer.neurons - whitened.neurons)
    return np.asarray(scipy.linalg.block_diag(gram / (ROWS_PER_NEURON * layer.neurons), rules))
