"""Rules that are read off a forest's trees, for a model that can be printed whole."""

from dataclasses import replace

import numpy as np

from fedelm.federation.coordinator.problems import Run
from fedelm.forest.predictor import LEAF
from fedelm.forest.splitting import FEWEST_ROWS
from fedelm.layers.forest import Forest
from fedelm.layers.hidden import HiddenLayer, with_intercept
from fedelm.layers.rules import MAX_CONDITIONS, NO_INPUT, SHARP, Rules

RULE_ROUNDS = 60
"""Rules are read off so many trees."""

Path = tuple[tuple[float, float, float], ...]


def rules_of(run: Run, forest: Forest, layer: HiddenLayer, count: int) -> Rules:
    """Nodes of the first fold's trees: one by one, that which adds most to the layer in mimicking them.

    A node is passed over if the others come within a few rows of it, as its weight would rest on those.
    """
    assert forest.trees and forest.binning
    X, candidates = run.synthetic(1024), _nodes(run, forest)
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
