"""Fitting an additive model to noisy gradients, in a fixed number of steps.

Each step is Newton's for every column on its own, with the cells' counts as the curvature. It is shortened
so that it is stable however the columns correlate, and momentum makes up for that. The later steps are
averaged, which averages their noise too.

The penalty is a Gaussian prior on each column's effect. A cell of curvature h, whose gradient has noise s,
carries the information h^2 / (h + s^2) in place of h, so its prior counts 1 + s^2 / h times as much.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import splu

from fedelm.arrays import Array, Indices, Mask
from fedelm.features.private import Basis
from fedelm.federation.coordinator.private.spending import Spender
from fedelm.federation.protocol.private.requests import NoisyGradient
from fedelm.losses import Loss

STEPS, AVERAGED = 30, 23
MOMENTUM = 0.8
STRIDE = 2.5
"""Over the number of columns. Columns that were all alike would diverge at 2 (1 + `MOMENTUM`)."""
LONGEST_STEP = 0.4
"""That of the intercept, and of the columns if there are few."""
FAVOUR, RAREST = 0.25, 0.02
"""A cell's gain rises by this power as its share of the rows falls, down to this share. Noise harms a small
cell most, and few rows are lengthened by its gain."""
LEVEL, SLOPE, BEND = 0.6, 2.0, 16.0
"""In typical effects: that of a level, and the slope and the curvature of a line over all its knots."""
WARM_UP = 6
"""After so many steps, each column's prior widens or narrows with the effect that it has shown."""


@dataclass(frozen=True)
class Design:
    loss: Loss
    basis: Basis
    rows: float
    counts: Array
    """The rows in each cell: above zero, and adding up to `rows` in each column."""
    noise: float
    """The standard deviation of each count's noise."""
    known: Mask
    """The cells whose counts stand out from the noise. Any other takes its column's mean effect."""
    scaling: Array
    """2 x m: the centres and the spreads of a regression's targets."""
    means: Array
    """The share of the rows that have each class or label. A scaled target's mean is 0."""


def descend(spender: Spender, design: Design, share: float) -> Array:
    """The weights, cells x outputs. Each column's have a mean of zero, and cell 0 holds the intercept."""
    basis, loss, outputs = design.basis, design.loss, len(design.means)
    cells, columns, W = _Cells(design), len(basis.columns), np.zeros((basis.size, outputs))
    W[0], curvature = loss.scores_for(design.means), design.counts * np.max(loss.curvature(design.means))
    gains = cells.gains / loss.typical_residual(outputs)
    noise = spender.noise(share * AVERAGED / STEPS) / gains
    D, owners = _contrasts(basis)
    precisions = (1 + (abs(D) @ noise**2) / (abs(D) @ curvature)) * columns / loss.typical_effect**2
    strides = np.append(LONGEST_STEP, np.full(basis.size - 1, min(STRIDE / columns, LONGEST_STEP)))[:, None]

    velocity, recent, average = np.zeros((3, *W.shape))
    for step in range(STEPS):
        widths = cells.relative_effects(recent) if step >= WARM_UP else np.ones(columns)
        P = D.T @ sp.diags_array(precisions / widths[owners]) @ D
        request = partial(
            NoisyGradient, basis=basis, weights=W, gains=gains * cells.asked, scaling=design.scaling
        )
        G = cells.gradient(spender.total(share / STEPS, request).values / gains[cells.asked, None])
        move = splu(sp.csc_array(P + sp.diags_array(curvature))).solve(G - P @ W)
        velocity = MOMENTUM * velocity + strides * cells.centred(move)
        W = W + velocity
        recent += (W - recent) / min(step + 1, WARM_UP)
        average += W / AVERAGED * (step >= STEPS - AVERAGED)
    return np.asarray(average)


class _Cells:
    """A cell that holds most of a column's rows is not asked for: the others give it, and rows shorten."""

    def __init__(self, design: Design) -> None:
        basis, self._known, self._shares = design.basis, design.known, design.counts / design.rows
        sizes = [cells.stop - cells.start for cells in basis.columns]
        owners = np.repeat(np.arange(len(sizes)), sizes)
        self._member = sp.csr_array((np.ones(len(owners)), (owners, np.arange(1, basis.size))))
        self._common = design.known & (self._shares > 0.5) & (np.arange(basis.size) > 0)
        self.asked = design.known & ~self._common
        # A value between two knots has shares whose squares add up to less than 1.
        squares = np.append(1, np.where(owners < len(basis.knots), 0.8, 1))
        usual = self._by_column(self._shares**2)[1:]
        gains = np.append(1, (usual / np.maximum(self._shares[1:], RAREST)) ** FAVOUR)
        self.gains = gains / np.sqrt(np.sum(self._shares * self.asked * squares * gains**2))
        """With these, a typical row whose residual is 1 has a length of 1."""

    def gradient(self, sums: Array) -> Array:
        """In all cells, and with the intercept's part taken out of each column."""
        G = np.zeros((len(self.asked), sums.shape[1]))
        G[self.asked] = sums
        G[self._common] = (G[0] - self._by_column(G))[self._common]
        return np.asarray(G - (self._shares * self._known)[:, None] * self._by_column(G))

    def centred(self, W: Array) -> Array:
        return W - self._by_column(self._shares[:, None] * W)

    def relative_effects(self, W: Array) -> Array:
        sizes = np.sqrt(self._member @ (self._shares * np.square(W).sum(axis=1)))
        return np.asarray(sizes / (np.sqrt(np.mean(sizes**2)) or 1) + 0.05)

    def _by_column(self, values: Array) -> Array:
        """In each cell, the total of its column. Cell 0 has none."""
        return np.asarray(self._member.T @ (self._member @ values))


def _contrasts(basis: Basis) -> tuple[sp.csr_array, Indices]:
    """The combinations of the weights that the prior takes to be small, and the column of each."""
    blocks = []
    for column, cells in enumerate(basis.columns):
        if column >= len(basis.knots):
            blocks.append(sp.eye_array(cells.stop - cells.start) / LEVEL)
            continue
        eye, gaps = np.eye(cells.stop - cells.start), len(basis.knots[column]) - 1
        slopes, bends = (np.diff(eye[:-1], order, axis=0) * gaps ** (order - 0.5) for order in (1, 2))
        blocks.append(np.vstack([slopes / SLOPE, bends / BEND, eye[-1:] / LEVEL]))
    owners = np.repeat(np.arange(len(blocks)), [block.shape[0] for block in blocks])
    return sp.csr_array(sp.block_diag([np.zeros((0, 1)), *blocks])), owners
