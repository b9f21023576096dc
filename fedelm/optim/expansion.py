"""A site's part of a likelihood loss, and its quadratic expansion. No row is kept between passes."""

from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import ClassVar, Protocol

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array
from fedelm.optim.backend import Block, fetch, gram, put, squared_norm, times
from fedelm.optim.batches import Batch, Batches
from fedelm.optim.folds import SLICES, by_slice
from fedelm.optim.linear import BlockGram, Gram, ThinBlocks, ThinGram, packed
from fedelm.optim.rounds import STEP_SIZES, Linearise, Linearised
from fedelm.optim.terms import Moments, RobustTerm, SquaredTerm

LARGEST_SCORE = 100.0
"""A step that is far too long must give a large loss, and not an infinite one."""
DAMPING = 1e-12
"""This share of the curvature is added in every direction, so that one which no row fixes stays put."""
LEAST_CURVATURE = 1e-6
"""Where an expansion is stored as least squares, a row's target is its gradient over its curvature."""


class Smooth(Protocol):
    """What an expansion needs of a `fedelm.losses.Likelihood`."""

    coupled: bool
    apart: float

    def value(self, S: Array, T: Array) -> Array: ...
    def constant(self, T: Array) -> Array: ...
    def mean(self, S: Array) -> Array: ...
    def descent(self, means: Array, T: Array) -> Array: ...
    def curvature(self, means: Array) -> Array: ...
    def hessian(self, means: Array, T: Array) -> Array: ...


@dataclass
class LikelihoodTerm:
    loss: Smooth
    batches: Batches
    earlier: Array | None = None
    """In a stream, what `products` gave for the earlier rows. It stands for them."""
    expansion: tuple[SquaredTerm, float] | None = None
    """The last one, with the sum of its rows' curvatures."""
    by_rows: ClassVar = True
    """Whether the curvature is a sum over single rows."""

    def linearise(self, request: Linearise) -> Linearised:
        """The problems share one curvature, over all their rows: only their gradients must be their own."""
        Z, sums, (count, size) = request.Z, request.blank(), request.blocks
        rows, own = self.batches.few_rows, request.reveal == "nothing" and self.earlier is None
        if rows is not None and own and self.by_rows and size == len(Z):
            self._add_rows(request, sums, roots := np.zeros((count, rows, size)))
            sums.neurons[:] = np.mean(
                [(root[:, 0] @ root, np.sum(root**2, axis=0)) for root in roots], axis=0
            )
            self.expansion = _around(Z, sums, ThinBlocks(list(map(ThinGram, roots)))), float(sums.sizes[0])
            return sums
        blocks = np.zeros((count, size, size))
        self._add_rows(request, sums, blocks)
        if self.earlier is not None:
            self._add_earlier(request, sums, blocks)
        L = len(Z)
        squares = [block[at : at + L, at : at + L] for block in blocks for at in range(0, size, L)]
        sums.neurons[:] = np.mean([(square[0], square.diagonal()) for square in squares], axis=0)
        self.expansion = expanded(Z, sums, blocks), float(sums.sizes[0])
        return sums if request.reveal == "nothing" else replace(sums, grams=packed(blocks))

    def _add_rows(self, request: Linearise, sums: Linearised, blocks: Array) -> None:
        Z, loss = request.Z, self.loss
        for batch in self.batches:
            H, S, T = batch.H, batch.scores(Z), batch.T[:, None]
            c = self.batches.weights(batch)
            values, means = loss.value(S, T), loss.mean(S)
            sums.loss[:] += (c * values).sum(axis=0)
            sums.constant[:] += c.sum(axis=1) @ loss.constant(batch.T)
            sums.descent[:] += times(H.T, c[:, :, None] * loss.descent(means, T))
            sums.validation[:] += self._by_slice(batch, values)
            if request.origin is not None:
                origin = batch.scores(request.origin)
                sums.shortened[:] += [
                    np.vdot(c, loss.value(origin + t * (S - origin), T)) for t in STEP_SIZES
                ]

            self._add_second_order(sums, blocks, batch, c.max(axis=1), means.mean(axis=1))

    def validate(self, Z: Array) -> Array:
        losses = (self._by_slice(b, self.loss.value(b.scores(Z), b.T[:, None])) for b in self.batches)
        return sum(losses, np.zeros(SLICES))

    def products(self, Z: Array) -> Array:
        """The expansion at Z as least squares: for each output, the weighted [H z]'[H z] for its target z."""
        products = np.zeros((Z.shape[2], len(Z) + 1, len(Z) + 1))
        for batch in self.batches:
            means = self.loss.mean(batch.scores(Z))[:, 0]
            W = np.maximum(self.loss.curvature(means), LEAST_CURVATURE) * (2 if self.loss.coupled else 1)
            targets = times(batch.H, Z[:, 0]) + self.loss.descent(means, batch.T) / W
            for product, z, w in zip(products, targets.T, batch.weights * W.T, strict=True):
                product[:-1, :-1] += gram(batch.H, w)
                product[-1] += np.append(times(batch.H.T, (w * z)[:, None]), w @ z**2)
                product[:, -1] = product[-1]
        return products

    def _add_second_order(
        self, sums: Linearised, blocks: Array, batch: Batch, c: Array, means: Array
    ) -> None:
        H, loss = batch.H, self.loss
        if loss.coupled and blocks.shape[2] == H.shape[1]:
            # With many classes, rows x m x m is too large to form. A softmax's W is diag(p) - p p'.
            W = diagonal = c[:, None] * loss.curvature(means)
            p = put(means, H)
            for total, h in zip(sums.by_intercept, H.T * put(c, H), strict=False):
                scaled = p * h[:, None]
                total += np.diag(fetch(scaled.sum(0))) - fetch(scaled.T @ p)
        else:
            W = c[:, None, None] * loss.hessian(means, batch.T)
            diagonal = W.diagonal(axis1=1, axis2=2) if loss.coupled else W[:, :, 0]
            if sums.by_intercept.size:
                sums.by_intercept[:] += times(H.T, W)
        sums.sizes[:] += diagonal.sum() / means.shape[1], squared_norm(H)
        _add_curvature(blocks, H, W if blocks.shape[2] > H.shape[1] else loss.apart * diagonal)

    def _by_slice(self, batch: Batch, values: Array) -> Array:
        return by_slice(batch.parts, batch.weights * self.batches.folds.left_out(batch.parts, values))

    def _add_earlier(self, request: Linearise, sums: Linearised, blocks: Array) -> None:
        assert self.earlier is not None
        Z, L = request.Z[:, 0], len(request.Z)
        G = self.earlier[:, :L, :L]
        moments = Moments(BlockGram(G), self.earlier[:, :L, L].T, self.earlier[:, L, L].sum(), Z[:, 0], Z[0])
        loss, descent = moments.loss(Z)
        sums.loss[:] += loss
        sums.descent[:, 0] += descent
        if request.origin is not None:
            origin = request.origin[:, 0]
            sums.shortened[:] += [moments.loss(origin + t * (Z - origin))[0] for t in STEP_SIZES]
        sums.sizes[0] += G[:, 0, 0].mean()
        ties = G[:, 0].T[: len(sums.by_intercept), :, None]
        sums.by_intercept[:] += ties * (np.eye(len(G)) if request.coupled else 1)
        blocks += G if blocks.shape == G.shape else scipy.linalg.block_diag(*G)


def expanded(Z: Array, sums: Linearised, blocks: Array) -> SquaredTerm:
    """The quadratic with these sums and this curvature at Z."""
    level = BlockGram(blocks).level
    damped = BlockGram(blocks + (DAMPING * level + np.finfo(float).tiny ** 0.5) * np.eye(blocks.shape[1]))
    return _around(Z, sums, damped)


def _around(Z: Array, sums: Linearised, curvature: Gram) -> SquaredTerm:
    return SquaredTerm(
        [Moments.around(Z[:, k], curvature, loss, sums.descent[:, k]) for k, loss in enumerate(sums.loss)]
    )


def _add_curvature(blocks: Array, H: Block, W: Array) -> None:
    """H'WH, where W is a diagonal for each block or, for the one block of a softmax, rows x m x m.

    Blocks that are wider than high take its root instead.
    """
    if blocks.shape[1] < blocks.shape[2]:
        blocks[:] = np.sqrt(W.T)[:, :, None] * fetch(H)
        return
    if W.ndim == 2:
        for block, w in zip(blocks, W.T, strict=True):
            block += gram(H, w)
        return
    grid = blocks.reshape(W.shape[1], H.shape[1], W.shape[1], H.shape[1])
    for a, b in combinations_with_replacement(range(W.shape[1]), 2):
        product = gram(H, np.abs(W[:, a, b]))
        if a == b:
            grid[a, :, a] += product
        else:  # Off its diagonal, a softmax's curvature is never positive.
            grid[a, :, b] -= product
            grid[b, :, a] -= product


Term = SquaredTerm | RobustTerm | LikelihoodTerm
