"""The pass over a site's rows. They stream through in blocks, so H is never held whole unless it is small.

One symmetric product per block, [1 H T]'[1 H T] with rows scaled by their root weights, gives G, H'T,
||T||^2 and the column sums together.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.errors import RunError
from fedelm.federation.curvature import with_intercept
from fedelm.federation.data_terms import Moments, RobustTerm, SquaredTerm, gram_of
from fedelm.federation.folds import PARTS
from fedelm.federation.messages import Prepare, Prepared
from fedelm.optim.linear import packed
from fedelm.optim.losses import ROBUST_LOSSES
from fedelm.tables.schema import Rows
from fedelm.threads import cores, in_order

RowBlocks = Callable[[], Iterator[Rows]]


@dataclass(frozen=True, kw_only=True)
class Resources:
    """What one site may use of its host."""

    threads: int = field(default_factory=cores)
    cache_bytes: int = 2**30
    """Robust losses keep this much of H, and compute the rest again in every round."""


@dataclass(frozen=True)
class _Block:
    H: Array
    T: Array
    weights: Array
    parts: Indices
    moments: Array
    products: dict[int, Array]


def prepare(
    request: Prepare, blocks: RowBlocks, holdout: float, resources: Resources
) -> tuple[SquaredTerm | RobustTerm, Prepared]:
    sums, outputs = request.blank(), request.encoding.schema.outputs
    products = np.zeros((len(sums.grams), *(1 + request.layer.neurons + outputs,) * 2))
    kept = _KeptRows(request, blocks, resources.cache_bytes)
    for block in in_order(lambda rows: _block(request, rows, holdout), blocks(), resources.threads):
        sums.rows[:] += np.bincount(block.parts, minlength=PARTS)
        sums.mass[:] += np.bincount(block.parts, block.weights, PARTS)
        sums.moments[:] += block.moments
        for index, product in block.products.items():
            products[index] += product
        if request.loss != "squared":
            kept.add(block)
    if request.reveal == "gram":
        sums = replace(sums, grams=packed(products))
    if request.loss == "squared":
        return SquaredTerm.of_products(products, request.folds, outputs, request.intercept), sums
    return kept.term(products[0]), sums


def row_weights(request: Prepare, rows: Rows) -> Array:
    if not request.class_weights:
        return rows.weights
    by_class: Array = np.take(request.class_weights, rows.targets[:, 0].astype(np.intp))
    return rows.weights * by_class


def _block(request: Prepare, rows: Rows, holdout: float) -> _Block:
    X, T = request.encoding.features(rows), request.encoding.targets(rows)
    weights, parts = row_weights(request, rows), request.folds.part_of(rows.draw, holdout)
    A = np.empty((len(rows), 1 + request.layer.neurons + T.shape[1]))
    A[:, 0], A[:, 1 : -T.shape[1]], A[:, -T.shape[1] :] = 1, request.layer(X), T
    groups = np.zeros_like(parts)
    if request.loss == "squared":
        groups = parts - request.folds.parts[0]
        if np.any(weights != 1):
            A *= np.sqrt(weights)[:, None]
    present = np.unique(groups).tolist()
    products = {group: _product(A if len(present) == 1 else A[groups == group]) for group in present}
    moments = packed(_product(X * np.sqrt(weights)[:, None])) if request.reveal == "moments" else np.zeros(0)
    return _Block(A[:, int(not request.intercept) : -T.shape[1]], T, weights, parts, moments, products)


def _product(A: Array) -> Array:
    return A.T @ A  # NumPy sees the transpose, and calls BLAS's symmetric rank-k product.


class _KeptRows:
    """What a robust loss keeps of each block: the targets always, and H while the budget lasts."""

    def __init__(self, request: Prepare, blocks: RowBlocks, budget: int) -> None:
        self._request, self._blocks, self._budget = request, blocks, budget
        self._H: list[Array] = []
        self._sizes: list[int] = []
        self._T = [np.empty((0, request.encoding.schema.outputs))]
        self._weights, self._parts = [np.empty(0)], [np.empty(0, dtype=np.intp)]

    def add(self, block: _Block) -> None:
        self._budget -= block.H.nbytes
        if self._budget >= 0:
            self._H.append(np.ascontiguousarray(block.H))
        self._sizes.append(len(block.T))
        self._T.append(block.T)
        self._weights.append(block.weights)
        self._parts.append(block.parts)

    def term(self, product: Array) -> RobustTerm:
        request, T = self._request, np.concatenate(self._T)
        if len(self._H) == len(self._sizes) == 1:
            gram = gram_of(self._H[0])
        else:
            gram = Moments.of_product(product, T.shape[1], request.intercept).gram
        weights, parts = np.concatenate(self._weights), np.concatenate(self._parts)
        return RobustTerm(ROBUST_LOSSES[request.loss], self._all_H, gram, T, weights, parts, request.folds)

    def _all_H(self) -> Iterator[Array]:
        request, cached = self._request, len(self._H)
        yield from self._H
        again = islice(self._blocks(), cached, None)
        for size in self._sizes[cached:]:
            rows = next(again, None)
            if rows is None or len(rows) != size:
                raise RunError("Its data changed during the run: train again on a file that stays as it is.")
            yield with_intercept(request.layer(request.encoding.features(rows)), request.intercept)
