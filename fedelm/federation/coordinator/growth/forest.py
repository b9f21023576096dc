"""Growing the forest neuron: the columns that its trees split on, their size, and rules read off them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.federation.coordinator.checkpoint import Fitted
from fedelm.federation.coordinator.growth.columns import places_of
from fedelm.federation.coordinator.growth.levels import level_effects
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.protocol.forest import CountHeld, PlantForest
from fedelm.forest.binning import BEYOND, EDGES, Binning, Lookup, padded
from fedelm.forest.grower import Grower, Settings
from fedelm.forest.predictor import LEAF
from fedelm.forest.splitting import FEWEST_ROWS
from fedelm.forest.steps import CELLS, MANY_OUTPUTS
from fedelm.layers.forest import HELD, Effects, Forest
from fedelm.layers.hidden import HiddenLayer, with_intercept
from fedelm.layers.rules import MAX_CONDITIONS, NO_INPUT, SHARP, Rules
from fedelm.model.findings import FEWEST

FEWEST_CASES = 400
"""With fewer there are no trees."""
MANY_ROWS, MANY_EVENTS = 30_000, (100, 3000)
"""From here on, one forest with a tenth left out does as well as five, at a fifth of the cost. Every class
needs the first number of rows for that, and the rarer side of some class the second."""
USUAL = Settings(folds=5, steps=160, depth=9, width=128, sample=0.8)
LARGE = Settings(folds=1, steps=320, depth=14, width=512, sample=0.5)
MIDDLE_STEPS = 200
"""A large table gets these, and one more for each 2,000 rows."""
AMPLE_ROWS = 500_000
"""A tree takes its shape from no more rows. Its leaves use all."""
GAIN = 8.0
"""A neuron's spread. It is so high that the ridge, which the other neurons need, hardly holds it back."""
ORDERS = 2
"""With several outputs, a category's levels are ordered along so many of their effects' main directions."""
ALIKE = 0.25
"""The least correlation of two columns whose difference is split on too."""
RULE_ROUNDS = 60
"""Rules are read off so many trees."""

Path = tuple[tuple[float, float, float], ...]


def grown_forest(run: Run, plain: Fitted, *, readable: bool) -> Forest | None:
    """The sites hold the problem of the `plain` layer. A `readable` forest splits on single inputs only."""
    statistics, total = run.statistics, run.federation.total
    rows, outputs = statistics.rows.training, statistics.encoding.schema.outputs
    settings = LARGE if _can_spare_a_tenth(run) else USUAL
    steps, sample = min(settings.steps, MIDDLE_STEPS + rows // 2000), min(settings.sample, AMPLE_ROWS / rows)
    settings = replace(settings, steps=steps if outputs < MANY_OUTPUTS else 4 * steps // 5, sample=sample)
    effects, people = level_effects(run, plain, settings.folds) or (None, np.empty(0))
    binning, allowed = _binning(run, plain, effects, people, settings.folds, readable)
    trees, spreads = None, []
    if effects:
        spreads.append(np.average(np.mean(effects.levels.table**2, axis=1), weights=people) ** 0.5)
    if allowed.any(axis=1).all() and run.distributions.cases >= FEWEST_CASES:
        constant = run.loss.constant_scores(statistics.target_means)
        planted = total(
            PlantForest(
                binning, constant, effects, settings.folds, settings.depth, settings.sample, statistics.noise
            )
        )
        grower = Grower(settings, binning.ranges, allowed, rows, outputs, run.options.seed)
        if trees := grower.grow(total, grouped=bool(planted.grouped[0])):
            spreads.append(trees(binning(_synthetic(run))).std(axis=0).mean())
    gains = np.repeat([float(f"{GAIN / max(spread, 0.1):.2g}") for spread in spreads], outputs)
    forest = Forest(settings.folds, effects, binning if trees else None, trees, np.diag(gains))
    return forest if spreads else None


def _can_spare_a_tenth(run: Run) -> bool:
    """The fit will rest on that tenth alone. Rare events, or a few large groups, would leave it thin."""
    rows, means = run.statistics.rows.training, run.statistics.target_means
    events = rows * (1 - np.abs(means)) / 2
    rare = events.min() < MANY_EVENTS[0] or events.max() < MANY_EVENTS[1]
    if rows < MANY_ROWS or (rare and run.statistics.encoding.schema.task != "regression"):
        return False
    held = run.federation.total(CountHeld())
    return bool(held.people.min() >= FEWEST and held.rows.min() >= HELD * rows / len(held.rows) / 3)


def _binning(
    run: Run, plain: Fitted, effects: Effects | None, people: Array, folds: int, readable: bool
) -> tuple[Binning, Mask]:
    """With the columns that each fold may use. An order of levels by their effects is for one fold alone."""
    inputs, own_edges = run.statistics.encoding.inputs, run.distributions.edges
    assert own_edges is not None
    weights = np.zeros((len(inputs), *plain.Z.shape[1:]))
    weights[places_of(plain.layer)] = plain.Z[1:]
    alone, directions, edges, owners = own_edges[:, 0] < BEYOND, list[Array](), [], []
    for column in {item.column for item in inputs if item.role == "level" and not readable}:
        places = [at for at, item in enumerate(inputs) if (item.role, item.column) == ("level", column)]
        shares = np.array([inputs[at].mean for at in places])
        if len(places) <= 2:
            continue
        alone[places] = False
        by_fold = np.resize(weights[places].swapaxes(0, 1), (folds, len(places), weights.shape[2]))
        for owner, ranks in _orders(shares, by_fold):
            directions.append(np.bincount(places, ranks, len(inputs)).astype(float))
            # The indicators are centred. A missing cell lies at zero, which must not be an edge.
            edges.append(padded(np.unique(np.append(ranks, 0))[:-1] + 0.4321 - ranks @ shares))
            owners.append(owner)
    for direction in () if readable else _differences(run):
        directions.append(direction)
        edges.append(
            np.quantile(_synthetic(run) @ direction, (np.arange(EDGES) + 0.5) / EDGES).round(5) + 1e-7
        )
        owners.append(-1)
    coded, tables = [], [np.empty(0)]
    for place, start in zip(effects.levels.inputs, effects.levels.starts, strict=True) if effects else ():
        assert effects
        own = slice(
            start, start + 1 + len(run.statistics.encoding.schema.categories[inputs[place].column].levels)
        )
        for owner, ranks in _orders(people[own] * (effects.masses[own, 0] > 0), effects.outside[:, own]):
            coded.append(place)
            tables.append(ranks)
            edges.append(padded(np.unique(ranks)[:-1] + 0.5))
            owners.append(owner)
    starts = np.cumsum([len(table) for table in tables[:-1]], dtype=np.int32)
    binning = Binning(
        np.flatnonzero(alone).astype(np.int32),
        np.array(directions, float).reshape(len(directions), len(inputs)).T,
        Lookup(np.array(coded, np.int32), starts, np.concatenate(tables)),
        np.vstack([own_edges[alone], *edges]),
    )
    owned = np.append(np.full(alone.sum(), -1), owners)
    return binning, ((owned == -1) | (owned == np.arange(folds)[:, None])) & (binning.edges[:, 0] < BEYOND)


def _differences(run: Run) -> Iterator[Array]:
    """Of the most alike columns, such as two prices. A tree needs many splits to find their gap."""
    covariance, edges = run.guess.covariance, run.distributions.edges
    assert edges is not None
    numbers = np.flatnonzero(edges[:, CELLS] < BEYOND)
    if covariance is None or len(numbers) < 2:
        return
    one, other = numbers[np.array(np.triu_indices(len(numbers), 1))]
    ties = (covariance[one, other] / np.sqrt(covariance[one, one] * covariance[other, other])).round(6)
    for pair in np.argsort(-np.abs(ties), kind="stable")[: min(len(numbers), np.sum(np.abs(ties) > ALIKE))]:
        yield np.bincount([one[pair], other[pair]], [1, -np.sign(ties[pair])], len(edges)).astype(float)


def _orders(sizes: Array, effects: Array) -> Iterator[tuple[int, Array]]:
    """Ranks of the levels: by their sizes for all folds (-1), and by each fold's own effects."""
    values = [(-1, sizes / (sizes.max() or 1))]
    for fold, own in enumerate(effects):
        axes = np.linalg.svd(own * np.sqrt(sizes)[:, None], full_matrices=False).Vh[:ORDERS]
        values += [(fold, own @ axis * np.sign(axis[np.abs(axis).argmax()])) for axis in axes]
    for owner, each in values:
        # Zero has a rank too: that of the levels which have no effect of their own.
        *ranks, zero = np.unique(np.append(each, 0).round(9), return_inverse=True)[1]
        scale = min(1, (EDGES - 1) / max(*ranks, zero, 1))
        yield owner, np.floor(scale * np.array(ranks)) - np.floor(scale * zero)


def _synthetic(run: Run) -> Array:
    return run.guess.rows(run.statistics, run.options.seed, 1024)


def rules_of(run: Run, forest: Forest, layer: HiddenLayer, count: int) -> Rules:
    """Nodes of the first fold's trees: one by one, that which adds most to the layer in mimicking them.

    A node is passed over if the others come within a few rows of it, as the difference would show those.
    """
    assert forest.trees and forest.binning
    X, candidates = _synthetic(run), _nodes(run, forest)
    basis = np.linalg.qr(with_intercept(layer(X), True)).Q
    H, Y = candidates(X), forest.trees(forest.binning(X), 0)
    shares, chosen = H.mean(axis=0), []
    H -= basis @ (basis.T @ H)
    least = max(2 * FEWEST_ROWS * len(X) / run.distributions.cases, FEWEST_ROWS)
    # Of each candidate's part outside the basis. Updating these costs far less than updating H.
    sizes, ties = np.einsum("ij,ij->j", H, H), Y.T @ H
    for _ in range(count * bool(len(candidates))):
        gains = np.sum(ties**2, axis=0) / (sizes + least) * (sizes > least / 2) / candidates.depths**0.5
        if not gains[best := int(gains.argmax())]:
            break
        chosen.append(best)
        direction = (H[:, best] - basis @ (basis.T @ H[:, best])) / np.sqrt(sizes[best])
        basis, along = np.column_stack([basis, direction]), direction @ H
        sizes -= along**2
        ties -= np.outer(Y.T @ direction, along)
    return replace(candidates[np.array(chosen, np.intp)], gains=(shares * (1 - shares))[chosen] ** -0.35 / 4)


def _nodes(run: Run, forest: Forest) -> Rules:
    trees, binning, inputs = forest.trees, forest.binning, run.statistics.encoding.inputs
    assert trees and binning
    paths: list[tuple[int, Path]] = [(int(root), ()) for root in trees.roots[:RULE_ROUNDS]]
    children = trees.children
    found: set[Path] = set()
    for node, path in paths:
        if (column := trees.columns[node]) == LEAF or len(path) == MAX_CONDITIONS:
            continue
        place, edge = int(binning.inputs[column]), float(binning.edges[column, trees.cuts[node]])
        low, high = (edge, edge + SHARP) if inputs[place].role == "number" else (edge - 0.5, edge + 0.5)
        for side, ramp in enumerate([(place, high, low), (place, low, high)]):
            # A later cut of an input on the same side makes the earlier one needless.
            kept = [old for old in path if (old[0], old[1] < old[2]) != (place, bool(side))]
            paths.append((int(children[node]) + side, tuple(sorted([*kept, ramp]))))
            found.add(paths[-1][1])
    rows = [[*path, *[(NO_INPUT, 0, 1)] * (MAX_CONDITIONS - len(path))] for path in sorted(found)]
    return Rules(np.reshape(rows, (-1, MAX_CONDITIONS, 3)), np.ones(len(rows)))
