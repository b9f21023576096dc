"""The pass over a site's rows. They stream through in blocks, so H is never held whole unless it is small.

One symmetric product per block, [1 H T]'[1 H T] with rows scaled by their root weights, gives G, H'T,
||T||^2 and the column sums together.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.errors import RunError
from fedelm.federation.protocol.rounds import Prepare, Prepared
from fedelm.layers.forest import Effects, folds_of
from fedelm.layers.kernel import BlockKernel, self_product
from fedelm.losses import LOSSES, Loss, loss_for
from fedelm.optim.backend import Backend, Block
from fedelm.optim.expansion import Batch, Term
from fedelm.optim.folds import PARTS, Folds
from fedelm.optim.linear import gram_of, packed
from fedelm.optim.memory import ROBUST_STATE, SOLVER_MATRICES, check_memory
from fedelm.optim.terms import Moments, RobustTerm, SquaredTerm
from fedelm.tables.schema import Rows
from fedelm.threads import cores, in_order

SMALL_H_BYTES = 2**25
"""A likelihood loss keeps an H up to this size between its passes. A larger one is computed anew for each."""

RowBlocks = Callable[[], Iterator[Rows]]


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What one site may use of its host."""

    threads: int = field(default_factory=cores)
    device: str = "cpu"
    cache_bytes: int = 2**30
    """Robust losses keep this much of H, and compute the rest again in every round."""


def prepare(
    request: Prepare, blocks: RowBlocks, holdout: float, resources: Resources, rows: float
) -> tuple[Term, Prepared]:
    design = _Design(request, blocks, holdout, resources, int(rows), request.blank())
    return loss_of(request).prepare(design), design.sums


def loss_of(request: Prepare) -> Loss:
    return loss_for(request.loss, request.encoding.schema)


def _kernel(request: Prepare, resources: Resources) -> BlockKernel:
    return BlockKernel(request.layer, request.encoding, Backend(resources.device, request.precision))


@dataclass
class _Design:
    """The `Design` of a site's rows. Reading it sets `sums`."""

    request: Prepare
    blocks: RowBlocks
    holdout: float
    resources: Resources
    size: int
    sums: Prepared

    def moments(self) -> SquaredTerm:
        request = self.request
        # A problem holds its part's product, its training and validation Gram matrices, and a factor.
        check_memory(request.layer.neurons, SOLVER_MATRICES + 4 * len(request.folds.parts), "It")
        products, self.sums = sum_blocks(request, self.blocks, self.holdout, self.resources)
        return SquaredTerm.of_products(
            products, request.folds, request.encoding.schema.outputs, request.intercept
        )

    def rows(self, r: int) -> RobustTerm:
        request = self.request
        per_row = ROBUST_STATE * self.size * len(request.folds.trains) * request.encoding.schema.outputs
        check_memory(request.layer.neurons, SOLVER_MATRICES + 4, "It", per_row=per_row)
        kept = _KeptRows(request, self.blocks, self.holdout, self.resources)
        products, self.sums = sum_blocks(request, kept.first_pass, self.holdout, self.resources)
        return kept.term(r, products[0])

    def batches(self) -> tuple[Callable[[], Iterable[Batch]], Folds]:
        request, kernel = self.request, _kernel(self.request, self.resources)
        check_memory(request.layer.neurons, SOLVER_MATRICES + 4 * request.encoding.schema.outputs, "It")

        def batch(rows: Rows) -> Batch:
            H = kernel.backend.fetch(kernel.hidden(*encoded(request, rows, self.holdout), request.intercept))
            parts = request.folds.part_of(rows.draw, self.holdout)
            return Batch(
                H,
                request.encoding.targets(rows),
                row_weights(request, rows),
                parts,
                request.encoding.offsets(rows),
                rows.durations,
            )

        for rows in self.blocks():
            loss_of(request).check_targets(rows.targets)
            _count(self.sums, request, rows, request.folds.part_of(rows.draw, self.holdout))
        if 8 * self.sums.rows.sum() * kernel.width <= min(self.resources.cache_bytes, SMALL_H_BYTES):
            kept = list(map(batch, self.blocks()))
            return lambda: kept, request.folds
        return lambda: in_order(batch, self.blocks(), self.resources.threads), request.folds


def sum_blocks(
    request: Prepare, blocks: RowBlocks, holdout: float, resources: Resources
) -> tuple[Array, Prepared]:
    """[1 H T]'[1 H T] for each part in use; for a robust loss, one over all rows and without weights."""
    kernel, sums = _kernel(request, resources), request.blank()

    def work(rows: Rows) -> tuple[Rows, Indices, dict[int, Block]]:
        (X, own), T = encoded(request, rows, holdout), request.encoding.targets(rows)
        weights, parts = row_weights(request, rows), request.folds.part_of(rows.draw, holdout)
        if LOSSES[request.loss].robust:
            return rows, parts, kernel.products(X, own, T, np.ones(len(X)), np.zeros_like(parts))
        return rows, parts, kernel.products(X, own, T, weights, parts - request.folds.parts[0])

    totals = kernel.backend.accumulator(len(sums.grams), kernel.width, kernel.width)
    for rows, parts, products in in_order(work, blocks(), resources.threads):
        _count(sums, request, rows, parts)
        for group, product in products.items():
            totals[group] += product
    finished = kernel.in_terms_of_H(totals)
    if sums.neurons.size:
        sums.neurons[:] = np.sum([finished[:, 0], finished.diagonal(axis1=1, axis2=2)], axis=1)[
            :, : 1 + request.layer.neurons
        ]
    return finished, replace(sums, grams=packed(finished)) if sums.grams.size else sums


def _count(sums: Prepared, request: Prepare, rows: Rows, parts: Indices) -> None:
    weights = row_weights(request, rows)
    sums.rows[:] += np.bincount(parts, minlength=PARTS)
    sums.mass[:] += np.bincount(parts, weights, PARTS)
    if sums.moments.size:
        X = request.layer.warped(request.encoding.features(rows))
        sums.moments[:] += packed(self_product(X * np.sqrt(weights)[:, None]))


def row_weights(request: Prepare, rows: Rows) -> Array:
    if not request.class_weights:
        return rows.weights
    by_class: Array = np.take(request.class_weights, rows.targets[:, 0].astype(np.intp))
    return rows.weights * by_class


def encoded(request: Prepare, rows: Rows, holdout: float) -> tuple[Array, Array]:
    """X, and the values that any forest's neurons have for these rows in training."""
    X, forest = request.encoding.features(rows), request.layer.forest
    if forest is None:
        return X, X[:, :0]
    folds, effects = folds_of(rows.draw, holdout, forest.folds), request.grew and forest.effects
    return X, forest(X, folds, effects_left_out(request, effects, rows, X, folds) if effects else None)


def effects_left_out(request: Prepare, effects: Effects, rows: Rows, X: Array, folds: Indices) -> Array:
    return effects.left_out(X, folds, rows.person == 0, *derivatives(request, rows, effects.scores(X)))


def derivatives(request: Prepare, rows: Rows, scores: Array) -> tuple[Array, Array]:
    """The weighted loss's descent and curvature."""
    encoding, weights = request.encoding, row_weights(request, rows)[:, None]
    G, H = loss_of(request).residuals(scores + encoding.offsets(rows)[:, None], encoding.targets(rows))
    return weights * G, weights * H


class _KeptRows:
    """What a robust loss keeps of each block: the targets always, and H while the budget lasts."""

    def __init__(self, request: Prepare, blocks: RowBlocks, holdout: float, resources: Resources) -> None:
        self._request, self._blocks, self._holdout = request, blocks, holdout
        self._kernel, self._budget = _kernel(request, resources), resources.cache_bytes
        self._H: list[Block] = []
        self._T = [np.empty((0, request.encoding.schema.outputs))]
        self._weights, self._parts = [np.empty(0)], [np.empty(0, dtype=np.intp)]

    def first_pass(self) -> Iterator[Rows]:
        request = self._request
        for rows in self._blocks():
            self._budget -= len(rows) * self._kernel.width * (4 if self._kernel.backend.single else 8)
            if self._budget >= 0:
                self._H.append(self._hidden(rows))
            self._T.append(request.encoding.targets(rows))
            self._weights.append(row_weights(request, rows))
            self._parts.append(request.folds.part_of(rows.draw, self._holdout))
            yield rows

    def term(self, r: int, product: Array) -> RobustTerm:
        request, backend = self._request, self._kernel.backend
        T, weights, parts = (
            np.concatenate(self._T),
            np.concatenate(self._weights),
            np.concatenate(self._parts),
        )
        if len(self._H) == 1 and 2 * len(T) < request.layer.neurons and self._budget >= 0:
            gram = gram_of(backend.fetch(self._H[0]))
        else:
            gram = Moments.of_product(product, T.shape[1], request.intercept).gram
        return RobustTerm(r, self._all_H, gram, T, weights, parts, request.folds, backend)

    def _hidden(self, rows: Rows) -> Block:
        return self._kernel.hidden(*encoded(self._request, rows, self._holdout), self._request.intercept)

    def _all_H(self) -> Iterable[Block]:
        yield from self._H
        again = islice(self._blocks(), len(self._H), None)
        for T in self._T[1 + len(self._H) :]:
            rows = next(again, None)
            if rows is None or not np.array_equal(self._request.encoding.targets(rows), T):
                raise RunError("Its data changed during the run: train again on a file that stays as it is.")
            yield self._hidden(rows)
