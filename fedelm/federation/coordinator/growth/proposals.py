"""Which neurons to add to a layer, and which to take out.

A neuron h that is not in the layer would lower the loss by about ||h'Y||^2 / (2 h'h), with Y the residuals.
Those are sums. Many of the best candidates overlap, and all are admitted: under a ridge they average out each
other's noise, which measures better than choosing each beyond the last.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.federation.coordinator.growth.distributions import FEWEST_ROWS
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.protocol.growth import TryNeurons
from fedelm.federation.protocol.limits import MAX_COVARIANCE_INPUTS
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import MAX_CONDITIONS, NO_INPUT, Rules

RULE_GAIN = 0.5
"""Beside a dense neuron's gain of 1."""
RARITY = 0.35
"""A rule's gain also grows as its variance falls, by this power."""
DRAWN_SCALES, CHOSEN_SCALES = (0.7, 2.0), (0.5, 6.0)
"""The standard deviation of a dense neuron's input lies between these. Only rows can place a sharp one."""
FOCUS = 0.7
"""Dense neurons lean towards the directions that the layer already uses, by this power of their weight."""
WHITENED = 0.7
"""The share of them that sees the inputs decorrelated, and so can find the gap between similar columns."""
INHERITED, MUTATION = 0.3, 0.4
"""The share that vary one of the layer's own, and by how much."""
LEAST_COVER = 2 * FEWEST_ROWS
"""A rule's outputs must add up to this. Its edges are soft, and the margin keeps it above the limit."""
MOST_STEPS = 400
"""A stage tries each parent with this many steps at most. A site's work grows with their product."""
ROOT_SPLITS = 16
"""A stage takes up to this many single steps of one column. Any other parent splits on it once."""


def joined(layer: HiddenLayer, Z: Array, more: HiddenLayer) -> tuple[HiddenLayer, Array]:
    """The layer with more neurons, and weights that leave its outputs as they were."""
    assert layer.rules is not None and more.rules is not None
    weights, biases = np.hstack([layer.weights, more.weights]), np.append(layer.biases, more.biases)
    places = np.repeat([1 + len(layer.biases), len(Z)], [len(more.biases), len(more.rules)])
    return replace(layer, weights=weights, biases=biases, rules=layer.rules + more.rules), np.insert(
        Z, places, 0, axis=0
    )


def boosted(layer: HiddenLayer, Z: Array, rules: slice, factor: float) -> tuple[HiddenLayer, Array]:
    """The layer with a higher gain for some rules, and weights that leave its outputs as they were."""
    assert layer.rules is not None
    gains, Z = layer.rules.gains.copy(), Z.copy()
    gains[rules] *= factor
    Z[1 + len(layer.biases) :][rules] /= factor
    return replace(layer, rules=replace(layer.rules, gains=gains)), Z


def drawn(
    run: Run, layer: HiddenLayer, dense: int, steps: int, factors: Array, random: np.random.Generator
) -> HiddenLayer:
    """Neurons that know nothing of the residuals. `factors` say how much each input matters.

    They are smooth, and come in orthogonal sets, so that the model depends little on the draw.
    """
    ramps = run.distributions.steps
    ramps = _thinned(ramps[~_spans(run, ramps)], steps)
    width = min(len(factors), dense)
    sets = np.linalg.qr(random.standard_normal((dense // max(width, 1) + 1, len(factors), width))).Q
    weights = factors[:, None] * np.hstack(list(sets))[:, :dense] * random.choice([-1, 1], dense)
    rules = Rules.of_ramps(ramps, RULE_GAIN)
    return replace(_dense(run, layer, weights, DRAWN_SCALES, random), rules=rules)


def admitted(
    run: Run, layer: HiddenLayer, Z: Array, count: int, dense: int, random: np.random.Generator
) -> HiddenLayer:
    """The best `count` rules that split one of the layer's, and the best `dense` of many new dense neurons.

    Z is the optimum of the problem that the sites hold.
    """
    assert layer.rules is not None
    strengths = _strengths(run, layer, Z)
    parents = _parents(run, layer.rules, strengths[len(layer.biases) :], count // 2, random)
    steps = Rules.of_ramps(np.vstack([[NO_INPUT, 0, 1], _steps_to_try(run, random)]))
    weights = _half_sparse(*_directions(run, layer, strengths, 8 * dense, random), random)
    neurons = _dense(run, layer, weights, CHOSEN_SCALES, random)
    pulls = run.federation.total(TryNeurons(Z, parents, steps, neurons))

    rows, curvature, *residual = pulls.splits[0, 0]
    padding = FEWEST_ROWS * curvature / rows
    means = pulls.dense[:, 0] / curvature
    sizes = np.maximum(pulls.dense[:, 1] - curvature * means**2, 0) + padding
    gains = np.sum((pulls.dense[:, 2:] - means[:, None] * residual) ** 2, axis=1) / sizes
    neurons = neurons.keeping(_ranks(-gains) < dense)
    return replace(neurons, rules=_best_splits(pulls.splits, parents, steps, padding, count, layer.rules))


def strongest(run: Run, layer: HiddenLayer, Z: Array, count: int) -> tuple[HiddenLayer, Array]:
    """The neurons that move the outputs most, with their weights. The intercept takes the others' means."""
    if layer.neurons <= count:
        return layer, Z
    kept = _ranks(-_strengths(run, layer, Z)) < count
    means = run.guess.per_row(layer, run.statistics, True, run.options.seed)[0, 1:]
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


def _strengths(run: Run, layer: HiddenLayer, Z: Array) -> Array:
    gram = run.guess.per_row(layer, run.statistics, True, run.options.seed)
    variances = np.maximum(gram.diagonal() - gram[0] ** 2, FEWEST_ROWS / run.distributions.cases / 4)
    return np.asarray(np.sqrt(np.sum(Z**2, axis=(1, 2)) * variances)[1:])


def _ranks(values: Array) -> Indices:
    """Along the first axis."""
    return np.argsort(np.argsort(values, axis=0, kind="stable"), axis=0)


def _spans(run: Run, ramps: Array) -> Mask:
    """Whether each ramp spans its whole input, as those that the layer starts with do."""
    links = set(map(tuple, run.distributions.links.tolist()))
    return np.array([tuple(ramp) in links for ramp in ramps.tolist()], bool)


def _steps_to_try(run: Run, random: np.random.Generator) -> Array:
    """Of a wide table, each stage looks at some inputs, and oftener at those that vary more."""
    ramps, most = run.distributions.steps, MOST_STEPS // 2
    inputs = np.unique(ramps[:, 0]).astype(np.intp)
    if len(inputs) > most:
        rates = run.guess.rows(run.statistics, run.options.seed, 0)[:, inputs].var(axis=0) + 1e-9
        chosen = inputs[np.argsort(random.exponential(size=len(rates)) / rates)[:most]]
        ramps = ramps[np.isin(ramps[:, 0], chosen)]
    return _thinned(ramps, MOST_STEPS)


def _thinned(ramps: Array, most: int) -> Array:
    """At most so many, by joining neighbouring steps of a column into wider ones."""
    while len(ramps) > most:
        order = np.arange(len(ramps)) - np.searchsorted(ramps[:, 0], ramps[:, 0])
        firsts = np.flatnonzero(order % 2 == 0)
        if len(firsts) == len(ramps):
            return np.asarray(ramps[np.linspace(0, len(ramps) - 1, most).astype(int)])
        ramps = np.column_stack([ramps[firsts, :2], ramps[np.append(firsts[1:], len(ramps)) - 1, 2]])
    return ramps


def _parents(run: Run, rules: Rules, strengths: Array, count: int, random: np.random.Generator) -> Rules:
    """No condition; strong rules; those with their last condition reversed; and some with one fewer."""
    distributions, firsts = run.distributions, rules.conditions[:, 0]
    steps = np.bincount(distributions.steps[:, 0].astype(np.intp), minlength=len(distributions.warp))
    # A whole numeric column is no condition that a row meets or fails, so it is never split.
    whole = _spans(run, firsts) & (firsts[:, 2] - firsts[:, 1] > 1 + 1e-9)
    whole &= steps[firsts[:, 0].astype(np.intp)] > 1
    strengths = strengths * ~whole * random.exponential(size=len(rules)) ** 0.5
    strong = rules[np.argsort(-strengths, kind="stable")[: min(np.count_nonzero(strengths), count)]]
    each, last = np.arange(len(strong)), strong.depths - 1
    reversed_, shorter = strong.conditions.copy(), strong.conditions.copy()
    reversed_[each, last, 1:] = reversed_[each, last, :0:-1]
    shorter[each, random.integers(last + 1)] = shorter[each, last]
    shorter[each, last] = NO_INPUT, 0, 1
    room = last < MAX_CONDITIONS - 1
    root = Rules.of_ramps(np.array([NO_INPUT, 0, 1])).conditions
    conditions = np.concatenate(
        [root, strong.conditions[room], reversed_[room], shorter[last > 0][: count // 2]]
    )
    return Rules(conditions, np.ones(len(conditions)))


def _best_splits(
    splits: Array, parents: Rules, steps: Rules, padding: float, most: int, known: Rules
) -> Rules:
    """The smaller side of each. A parent splits at most once on each input."""
    whole, inside = splits[:, :1], splits
    outside = whole - inside
    gains = sum(
        sign * np.sum(s[:, :, 2:] ** 2, axis=2) / (np.maximum(s[:, :, 1], 0) + padding)
        for sign, s in ((1, inside), (1, outside), (-1, whole))
    )
    gains = np.where(np.minimum(inside[:, :, 0], outside[:, :, 0]) >= LEAST_COVER, gains, 0)
    uses: Counter[tuple[int, float]] = Counter()
    seen = {frozenset(map(tuple, rule)) for rule in known.conditions.tolist()}
    conditions: list[Array] = []
    covers: list[float] = []
    for parent, step in zip(
        *np.unravel_index(np.argsort(-gains, axis=None, kind="stable"), gains.shape), strict=True
    ):
        if len(covers) >= most or gains[parent, step] <= 0:
            break
        column, start, end = steps.conditions[step, 0]
        if uses[parent, column] >= (ROOT_SPLITS if parent == 0 else 1):
            continue
        rising = inside[parent, step, 0] <= outside[parent, step, 0]
        rule = parents.conditions[parent].copy()
        rule[np.sum(rule[:, 0] != NO_INPUT)] = (column, start, end) if rising else (column, end, start)
        if (key := frozenset(map(tuple, rule.tolist()))) not in seen:
            seen.add(key)
            uses[parent, column] += 1
            conditions.append(rule)
            covers.append((inside if rising else outside)[parent, step, 0])
    shares = np.array(covers) / splits[0, 0, 0]
    return Rules(
        np.reshape(conditions, (-1, MAX_CONDITIONS, 3)), RULE_GAIN * (10 * shares * (1 - shares)) ** -RARITY
    )


def _directions(
    run: Run, layer: HiddenLayer, strengths: Array, count: int, random: np.random.Generator
) -> tuple[Array, Array]:
    """Dense weights that lean towards what the layer uses, and how much it uses each input."""
    assert layer.rules is not None
    inputs, (dense, rules) = len(layer.weights), np.split(strengths, [len(layer.biases)])
    places = layer.rules.conditions[:, :, 0].astype(np.intp)
    shares = np.broadcast_to((rules**2 / layer.rules.depths)[:, None], places.shape)
    by_rules = np.bincount(places[places != NO_INPUT], shares[places != NO_INPUT], inputs)
    own = dense * layer.weights / np.linalg.norm(layer.weights, axis=0)
    usage, noise = by_rules + np.sum(own**2, axis=1), random.standard_normal((inputs, count))
    floor = 1e-3 * usage.mean() + 1e-30
    if inputs > MAX_COVARIANCE_INPUTS:
        return (usage[:, None] + floor) ** (FOCUS / 2) * noise, (usage + floor) ** FOCUS
    weights = _power(own @ own.T + np.diag(by_rules), floor, FOCUS / 2) @ noise
    if (covariance := run.guess.covariance) is not None:
        weights = np.where(random.random(count) < WHITENED, _power(covariance, 0.02, -0.5) @ weights, weights)
    if len(dense):
        heirs = slice(0, 2 * int(INHERITED * count), 2)
        elders = random.choice(np.argsort(-dense, kind="stable")[:40], weights[:, heirs].shape[1])
        X = _warped_rows(run, layer)
        weights[:, heirs] = _standard(layer.weights[:, elders], X) + MUTATION * _standard(
            weights[:, heirs], X
        )
    return weights, (usage + floor) ** FOCUS


def _power(matrix: Array, floor: float, power: float) -> Array:
    values, axes = np.linalg.eigh(matrix)
    return np.asarray(axes * (np.maximum(values, 0) + floor) ** power @ axes.T)


def _half_sparse(weights: Array, rates: Array, random: np.random.Generator) -> Array:
    """Every other neuron is drawn anew on two to four inputs, which are picked at these rates."""
    few = weights[:, 1::2]
    arrivals = _ranks(random.exponential(size=few.shape) / rates[:, None])
    few[:] = random.standard_normal(few.shape) * (arrivals < random.integers(2, 5, few.shape[1]))
    return weights


def _dense(
    run: Run, layer: HiddenLayer, weights: Array, limits: tuple[float, float], random: np.random.Generator
) -> HiddenLayer:
    """Neurons in these directions, with scales between these limits."""
    X, (low, high) = _warped_rows(run, layer), np.log(limits)
    scales = run.options.scale or np.exp(random.uniform(low, high, weights.shape[1]))
    weights = scales * _standard(weights, X)
    biases = scales * random.standard_normal(weights.shape[1]) - X.mean(axis=0) @ weights
    return replace(layer, weights=weights, biases=biases, rules=None)


def _standard(weights: Array, X: Array) -> Array:
    """Scaled so that each neuron's input has a spread of 1."""
    return np.asarray(weights / np.maximum((X @ weights).std(axis=0), 0.05 * np.linalg.norm(weights, axis=0)))


def _warped_rows(run: Run, layer: HiddenLayer) -> Array:
    return layer.warped(run.guess.rows(run.statistics, run.options.seed, 0))
