"""How H B changes when all rows get the same values in a few inputs.

Only what depends on those inputs is computed again, so a table's width counts once, and not squared.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Indices, Whole
from fedelm.forest.binning import Binning
from fedelm.forest.detours import detours
from fedelm.layers.forest import Forest
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import Rules

NUMBERS = 2**21
MOST_VARIANTS = 32
_SWAMPING = 1e4
"""A larger input cannot be taken out of a sum again, since the other inputs' digits are lost in it."""


@dataclass(frozen=True)
class Variation:
    inputs: Indices
    values: Array
    """Variants x those inputs. There are at most `MOST_VARIANTS`."""


def stretches(rows: int, layer: HiddenLayer, outputs: int, variants: int) -> list[slice]:
    """Of the rows, so short that the arrays of `changes` hold about `NUMBERS` each. There is at least one."""
    step = NUMBERS // max(variants * outputs, MOST_VARIANTS * len(layer.weights), layer.neurons, 1) or 1
    return [slice(start, start + step) for start in range(0, rows or 1, step)]


def changes(layer: HiddenLayer, B: Array, X: Array, variations: Sequence[Variation]) -> Array:
    """Rows x all the variants x outputs."""
    dense, fitted, rules = np.split(B, [len(layer.biases), layer.first_rule])
    found = np.zeros((len(X), sum(len(each.values) for each in variations), B.shape[1]))
    if found.size and len(dense):
        found += np.stack([*_of_dense(layer, dense, X, variations)], axis=1)
    if found.size and layer.forest:
        found += _of_forest(layer.forest, X, variations) @ (layer.forest.mixing @ fitted)
    if found.size and layer.rules:
        found += np.hstack([*_of_rules(layer.rules, rules, X, variations)])
    return found


def _of_dense(layer: HiddenLayer, B: Array, X: Array, variations: Sequence[Variation]) -> Iterator[Array]:
    (stretch, gain, _), seen = layer.form, layer.warped(X)
    Z = np.ascontiguousarray(stretch * (seen @ layer.weights + layer.biases))
    before, buffer = layer.activate(np, Z.copy()) @ B, np.empty_like(Z)
    for each in variations:
        warp = None if layer.warp is None else layer.warp[each.inputs]
        own = HiddenLayer(stretch * layer.weights[each.inputs], layer.biases, layer.activation, warp=warp)
        wild = np.flatnonzero((np.abs(given := seen[:, each.inputs]) > _SWAMPING).any(axis=1))
        anew = seen[wild]
        for values in own.warped(each.values):
            np.dot(values - given, own.weights, out=buffer)
            buffer += Z
            anew[:, each.inputs] = values
            buffer[wild] = stretch * (anew @ layer.weights + layer.biases)
            yield gain * (layer.activate(np, buffer) @ B - before)


def _of_rules(rules: Rules, B: Array, X: Array, variations: Sequence[Variation]) -> Iterator[Array]:
    before = rules(X)
    for inputs, varied in _varied(X, variations):
        own = np.flatnonzero(np.isin(rules.conditions[:, :, 0], inputs).any(axis=1))
        after = rules[own](varied).reshape(len(varied) // len(X), len(X), -1)
        yield ((after - before[:, own]) @ B[own]).swapaxes(0, 1)


def _of_forest(forest: Forest, X: Array, variations: Sequence[Variation]) -> Array:
    """Before the mixing."""
    parts = []
    if effects := forest.effects:
        after = np.vstack([effects(varied) for _, varied in _varied(X, variations)])
        parts.append((after.reshape(-1, len(X), after.shape[1]) - effects(X)).swapaxes(0, 1))
    if forest.trees and forest.binning:
        parts.append(detours(forest.trees, forest.binning(X), [*_rebinned(forest.binning, X, variations)]))
    return np.concatenate(parts, axis=2)


def _rebinned(binning: Binning, X: Array, variations: Sequence[Variation]) -> Iterator[tuple[Indices, Whole]]:
    """For each variant, the binned columns that depend on its inputs, and the rows' bins in those."""
    directions, lookup = binning.directions, binning.lookup
    for inputs, varied in _varied(X, variations):
        plain, looked_up = np.isin(binning.inputs, inputs), np.isin(lookup.inputs, inputs)
        summed = directions[inputs[inputs < len(directions)]].any(axis=0)
        columns = np.flatnonzero(np.concatenate([plain, summed, looked_up]))
        tables = replace(lookup, inputs=lookup.inputs[looked_up], starts=lookup.starts[looked_up])
        own = Binning(binning.inputs[plain], directions[:, summed], tables, binning.edges[columns])
        yield from ((columns, bins) for bins in np.split(own(varied), len(varied) // len(X)))


def _varied(X: Array, variations: Sequence[Variation]) -> Iterator[tuple[Indices, Array]]:
    """For each variation, a copy of the rows for each of its variants. All share one buffer."""
    copies = np.tile(X.T, max(len(each.values) for each in variations)).T
    for each in variations:
        varied = copies[: len(each.values) * len(X)]
        kept, varied[:, each.inputs] = varied[:, each.inputs], np.repeat(each.values, len(X), axis=0)
        yield each.inputs, varied
        varied[:, each.inputs] = kept
