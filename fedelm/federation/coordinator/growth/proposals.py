"""Drawing neurons for a layer, and taking out those that it can best do without."""

from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.federation.coordinator.problems import Run
from fedelm.forest.splitting import FEWEST_ROWS
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import Rules

RULE_GAIN = 0.5
"""Beside a dense neuron's gain of 1."""
SCALES = 0.7, 2.0
"""The standard deviation of a dense neuron's input lies between these."""


def joined(layer: HiddenLayer, Z: Array, more: HiddenLayer) -> tuple[HiddenLayer, Array]:
    """The layer with more neurons, and weights that leave its outputs as they were."""
    assert layer.rules is not None and more.rules is not None
    weights, biases = np.hstack([layer.weights, more.weights]), np.append(layer.biases, more.biases)
    counts = len(more.biases), len(more.forest or ()), len(more.rules)
    places = np.repeat([1 + len(layer.biases), 1 + layer.first_rule, len(Z)], counts)
    rules, forest = layer.rules + more.rules, layer.forest or more.forest
    return replace(layer, weights=weights, biases=biases, rules=rules, forest=forest), np.insert(
        Z, places, 0, axis=0
    )


def boosted(layer: HiddenLayer, Z: Array, rules: slice, factor: float) -> tuple[HiddenLayer, Array]:
    """The layer with a higher gain for some rules, and weights that leave its outputs as they were."""
    assert layer.rules is not None
    gains, Z = layer.rules.gains.copy(), Z.copy()
    gains[rules] *= factor
    Z[1 + layer.first_rule :][rules] /= factor
    return replace(layer, rules=replace(layer.rules, gains=gains)), Z


def drawn(
    run: Run,
    layer: HiddenLayer,
    dense: int,
    steps: int,
    factors: Array,
    random: np.random.Generator,
    between: tuple[float, float] = SCALES,
) -> HiddenLayer:
    """Neurons that know nothing of the residuals. `factors` say how much each input matters.

    They are smooth, and come in orthogonal sets, so that the model depends little on the draw.
    """
    ramps = run.distributions.steps
    ramps = _thinned(ramps[~_spans(run, ramps) & (factors[ramps[:, 0].astype(np.intp)] > 1 - 1e-6)], steps)
    width = min(len(factors), dense)
    sets = np.linalg.qr(random.standard_normal((dense // max(width, 1) + 1, len(factors), width))).Q
    weights = factors[:, None] * np.hstack(list(sets))[:, :dense] * random.choice([-1, 1], dense)
    X = layer.warped(run.synthetic(0))
    scales = run.options.scale or np.exp(random.uniform(np.log(between[0]), np.log(between[1]), dense))
    weights = scales * (
        weights / np.maximum((X @ weights).std(axis=0), 0.05 * np.linalg.norm(weights, axis=0))
    )
    biases = scales * random.standard_normal(dense) - X.mean(axis=0) @ weights
    return replace(layer, weights=weights, biases=biases, rules=Rules.of_ramps(ramps, RULE_GAIN), forest=None)


def strongest(run: Run, layer: HiddenLayer, Z: Array, count: int) -> tuple[HiddenLayer, Array]:
    """The neurons that move the outputs most, with their weights. The intercept takes the others' means."""
    if layer.neurons <= count:
        return layer, Z
    gram = run.guess.per_row(layer, run.statistics, True, run.options.seed)
    means = gram[0, 1:]
    variances = np.maximum(gram.diagonal()[1:] - means**2, FEWEST_ROWS / run.distributions.cases / 4)
    kept = np.argsort(np.argsort(-np.sum(Z[1:] ** 2, axis=(1, 2)) * variances, kind="stable")) < count
    intercept = Z[0] + np.tensordot(means[~kept], Z[1:][~kept], 1)
    return layer.keeping(kept), np.concatenate([[intercept], Z[1:][kept]])


def condensed(run: Run, layer: HiddenLayer, Z: Array, ridge: float, count: int) -> tuple[HiddenLayer, Array]:
    """Take out, one by one, the neuron that the others can best make up for. `ridge` is per row."""
    if layer.neurons <= count:
        return layer, Z
    gram = run.guess.per_row(layer, run.statistics, True, run.options.seed)
    inverse = np.linalg.inv(gram + ridge * np.eye(len(gram)))
    kept, Z = np.ones(len(Z), bool), Z.copy()
    factors, diagonal = np.zeros((layer.neurons - count, len(Z))), inverse.diagonal().copy()
    for number in range(len(factors)):
        costs = np.where(kept, np.sum(Z**2, axis=(1, 2)) / np.maximum(diagonal, 1e-300), np.inf)
        worst = 1 + int(np.argmin(costs[1:]))
        root, kept[worst] = max(diagonal[worst], 1e-300) ** 0.5, False
        factors[number] = (inverse[worst] - factors[:number, worst] @ factors[:number]) / root
        Z -= factors[number][:, None, None] * Z[worst] / root
        diagonal -= factors[number] ** 2
    return layer.keeping(kept[1:]), Z[kept]


def _spans(run: Run, ramps: Array) -> Mask:
    """Whether each ramp spans its whole input, as those that the layer starts with do."""
    links = set(map(tuple, run.distributions.links.tolist()))
    return np.array([tuple(ramp) in links for ramp in ramps.tolist()], bool)


def _thinned(ramps: Array, most: int) -> Array:
    """At most so many, by joining neighbouring steps of a column into wider ones."""
    while len(ramps) > most:
        order = np.arange(len(ramps)) - np.searchsorted(ramps[:, 0], ramps[:, 0])
        firsts = np.flatnonzero(order % 2 == 0)
        if len(firsts) == len(ramps):
            return np.asarray(ramps[np.linspace(0, len(ramps) - 1, most).astype(int)])
        ramps = np.column_stack([ramps[firsts, :2], ramps[np.append(firsts[1:], len(ramps)) - 1, 2]])
    return ramps
