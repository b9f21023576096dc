"""The arithmetic on one block of rows, arranged so that the symmetric product is nearly all of it."""

import threading
from itertools import product

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.features.encoding import Encoding
from fedelm.forest.compiled import compiled
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import NO_INPUT, Rules
from fedelm.optim.backend import Backend, Block, fetch, put, times
from fedelm.options import Precision

TILE = 48, 512
"""On a CPU, so many dense neurons and rows are computed at a time. They stay in its cache."""
MANY_VALUES = 2**18
"""In blocks of so many, a compiled loop saves more time than Numba takes to load."""


class BlockKernel:
    """Computes [1 S T] in place, where H = gain S + offset. That map is applied once, to the totals.

    In single precision the offset also takes each neuron's value at the mean input. The digits then go to
    how a neuron varies, and not to its mean.
    """

    def __init__(self, layer: HiddenLayer, encoding: Encoding, device: str, precision: Precision) -> None:
        self._layer, self._precision, self.backend = layer, precision, Backend(device)
        self.width = 1 + layer.neurons + encoding.schema.outputs
        self.exact = self.backend.zeros(0)
        """An empty block of doubles, to `put` others beside."""
        (stretch, gain, offset), dense = layer.form, slice(1, 1 + len(layer.biases))
        weights, centre = stretch * np.vstack([layer.biases, layer.weights]), np.zeros(len(layer.biases))
        if precision == "single":
            mean = [1, *((item.mean - item.centre) / item.spread for item in encoding.inputs)]
            centre = layer.activate(np, mean @ weights).astype(np.float32).astype(float)
        self._weights = put(weights.T.copy(), self.backend.zeros(0, precision=precision))
        self._centre = put(centre[:, None], self._weights)
        self._gains, self._offsets = np.ones(self.width), np.zeros(self.width)
        self._gains[dense], self._offsets[dense] = gain, gain * centre + offset
        self._logistic = precision == "double" and layer.activation in ("sigmoid", "tanh")
        self._local = threading.local()

    def products(
        self, X: Array, fitted: Array, T: Array, weights: Array, groups: Indices
    ) -> dict[int, Block]:
        """`fitted` has the values of any forest's neurons."""
        order = np.argsort(groups, kind="stable") if np.any(groups) else slice(None)
        A = self._activated(X[order], fitted[order])
        A[:, 1 + self._layer.neurons :] = put(T[order], A)
        if np.any(weights != 1):
            A *= put(np.sqrt(weights[order])[:, None], A)
        ends = np.cumsum(np.bincount(groups)).tolist()
        parts = (A[start:end] for start, end in zip([0, *ends], ends, strict=False))
        return {group: part.T @ part for group, part in enumerate(parts) if len(part)}

    def in_terms_of_H(self, totals: Block) -> Array:
        products = fetch(totals)
        for each in products if np.any(self._gains != 1) or self._offsets.any() else ():
            for side in (each, each.T):
                side *= self._gains
                side += np.outer(side[:, 0], self._offsets)
        return products

    def hidden(self, X: Array, fitted: Array, intercept: bool, *, exact: bool = True) -> Block:
        """H as a block of its own: of doubles if `exact`, and otherwise in the kernel's precision."""
        columns = slice(int(not intercept), 1 + self._layer.neurons)
        beside = self.exact if exact else self._weights
        H = self._activated(X, fitted)[:, columns] * put(self._gains[columns], beside)
        H += put(self._offsets[columns], H)
        return H

    def scores(self, X: Array, fitted: Array, Z: Array) -> Array:
        """H Z, without making H. Z begins with any intercept."""
        columns = slice(1 + self._layer.neurons - len(Z), 1 + self._layer.neurons)
        S = times(self._activated(X, fitted)[:, columns], self._gains[columns, None, None] * Z)
        return S + np.tensordot(self._offsets[columns], Z, 1)

    def _activated(self, X: Array, fitted: Array) -> Block:
        """The result lives in the calling thread's buffer, until that thread's next block.

        Each neuron's values lie together. The symmetric product is a tenth quicker that way.
        """
        layer, xp, dense = self._layer, self.backend.xp, len(self._layer.biases)
        if not hasattr(self._local, "buffer") or self._local.buffer.shape[1] < len(X):
            # With a power of two between them, the neurons would compete for the same places in the cache.
            self._local.buffer = self.backend.zeros(self.width, len(X) + 8, precision=self._precision)
        A = self._local.buffer.T[: len(X)]
        A[:, 0] = 1
        if dense and len(X):
            self._add_dense(put(np.vstack([np.ones(len(X)), layer.warped(X).T]), A), self._local.buffer[1:])
        A[:, 1 + dense : 1 + layer.first_rule] = put(fitted, A)
        if rules := layer.rules:
            values = rules(X) if xp is np else _on_device(rules, put(X, self.exact))
            A[:, 1 + layer.first_rule : 1 + layer.neurons] = values
        return A

    def _add_dense(self, inputs: Block, out: Block) -> None:
        """Both have the rows along their second axis."""
        xp, dense, rows = self.backend.xp, len(self._weights), inputs.shape[1]
        height, width = TILE if xp is np else (dense, rows)
        fused = xp is np and self._logistic and dense * rows >= MANY_VALUES
        for start, first in product(range(0, rows, width), range(0, dense, height)):
            some = slice(first, min(first + height, dense))
            tile = self._weights[some] @ inputs[:, start : start + width]
            if fused:
                _logistic(tile, out[some], start)
            else:
                place = out[some, start : start + tile.shape[1]]
                xp.subtract(self._layer.activate(xp, tile), self._centre[some], out=place)


@compiled
def _logistic(Z: Array, out: Array, start: int) -> None:
    """1 / (1 + exp(Z)), into the columns from `start` on, in a third of the time of NumPy's four sweeps.

    exp(z) = 2^k exp(r) with |r| <= log(2) / 2. There Pade's (even + odd) / (even - odd) is exact to rounding.
    """
    for row in range(len(Z)):
        values = out[row, start:]
        for column in range(Z.shape[1]):
            z = min(max(Z[row, column], -700.0), 700.0)
            k = np.rint(z * (1 / np.log(2)))
            r = z - k * np.log(2)
            square = r * r
            even = 1 + square * (5 / 44 + square * (1 / 792 + square * (1 / 665280)))
            odd = r * (1 / 2 + square * (1 / 66 + square * (1 / 15840)))
            power = np.int64(np.int32(k) + 1023 << 52).view(np.float64)
            values[column] = (even - odd) / (even - odd + power * (even + odd))


def _on_device(rules: Rules, X: Block) -> Block:
    """As `Rules.__call__`. X holds doubles, since a step is narrower than single precision can tell."""
    products = put(rules.gains, X)
    for inputs, starts, ends in rules.conditions.T.swapaxes(0, 1)[: rules.depths.max()]:
        ramps = (X[:, inputs.astype(int).tolist()] - put(starts, X)) / put(ends - starts, X)
        products = products * ramps.clip(put(1.0 * (inputs == NO_INPUT), X)).clip(max=1)
    return products
