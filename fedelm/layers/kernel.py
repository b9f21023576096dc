"""The arithmetic on one block of rows, arranged so that the symmetric product is nearly all of it."""

import threading

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.features.encoding import Encoding
from fedelm.layers.hidden import HiddenLayer
from fedelm.optim.backend import Backend, Block


def self_product(A: Block) -> Block:
    return A.T @ A  # NumPy sees the transpose, and calls BLAS's symmetric rank-k product.


class BlockKernel:
    """Computes [1 S T] in place, where H = gain S + offset. That map is applied once, to the totals.

    In single precision the offset also takes each neuron's value at the mean input. The digits then go to
    how a neuron varies, and not to its mean.
    """

    def __init__(self, layer: HiddenLayer, encoding: Encoding, backend: Backend) -> None:
        self._layer, self.backend = layer, backend
        self._neurons = slice(1, 1 + layer.neurons)
        self._dense = dense = slice(1, 1 + len(layer.biases))
        self.width = 1 + layer.neurons + encoding.schema.outputs
        weights, centre = np.zeros((1 + len(layer.weights), self.width)), np.zeros(self.width)
        stretch, gain, offset = layer.form
        weights[:, dense] = stretch * np.vstack([layer.biases, layer.weights])
        if backend.single:
            mean = [1, *((item.mean - item.centre) / item.spread for item in encoding.inputs)]
            centre = layer.activate(np, mean @ weights).astype(np.float32).astype(float)
            centre[dense.stop :] = 0
        self._weights, self._centre = (
            backend.put(weights[:, : dense.stop] if layer.neurons >= dense.stop else weights),
            backend.put(centre),
        )
        self._gains, self._offsets = np.ones(self.width), np.zeros(self.width)
        self._gains[dense] = gain
        self._offsets[dense] = gain * centre[dense] + offset
        self._local = threading.local()

    def products(
        self, X: Array, fitted: Array, T: Array, weights: Array, groups: Indices
    ) -> dict[int, Block]:
        """`fitted` has the values of any forest's neurons."""
        order = np.argsort(groups, kind="stable")
        A = self._activated(X[order], fitted[order])
        A[:, self._neurons.stop :] = self.backend.put(T[order])
        if np.any(weights != 1):
            A *= self.backend.put(np.sqrt(weights[order])[:, None])
        ends = np.cumsum(counts := np.bincount(groups))
        return {
            group: self_product(A[ends[group] - count : ends[group]])
            for group, count in enumerate(counts)
            if count
        }

    def in_terms_of_H(self, totals: Block) -> Array:
        products = self.backend.fetch(totals)
        for product in products:
            for side in (product, product.T):
                side *= self._gains
                side += np.outer(side[:, 0], self._offsets)
        return products

    def hidden(self, X: Array, fitted: Array, intercept: bool) -> Block:
        columns = slice(int(not intercept), self._neurons.stop)
        return self._activated(X, fitted)[:, columns] * self.backend.put(
            self._gains[columns]
        ) + self.backend.put(self._offsets[columns])

    def _activated(self, X: Array, fitted: Array) -> Block:
        """The result lives in the calling thread's buffer, until that thread's next block."""
        backend = self.backend
        if len(getattr(self._local, "buffer", ())) < len(X):
            self._local.buffer = backend.zeros(len(X), self.width)
        A = self._local.buffer[: len(X)]
        inputs = backend.put(
            np.column_stack([np.ones(len(X)), self._layer.warped(X) if len(self._layer.biases) else X])
        )
        if self._neurons != self._dense:
            first_rule = self._dense.stop + fitted.shape[1]
            A[:, : self._dense.stop] = self._layer.activate(backend.xp, inputs @ self._weights)
            A[:, self._dense.stop : first_rule] = backend.put(fitted)
            if rules := self._layer.rules:
                A[:, first_rule : self._neurons.stop] = backend.put(rules(X))
        else:
            self._layer.activate(backend.xp, backend.xp.matmul(inputs, self._weights, out=A))
        if backend.single:
            A -= self._centre
        A[:, 0] = 1
        return A
