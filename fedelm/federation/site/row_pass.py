"""The pass over a site's rows. They stream through in blocks, so H is never held whole unless it is small.

One symmetric product per block, [1 H T]'[1 H T] with rows scaled by their root weights, gives G, H'T,
||T||^2 and the column sums together.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, islice

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.federation.protocol.rounds import Prepare, Prepared
from fedelm.layers.forest import HELD, Effects, folds_of
from fedelm.layers.hidden import with_intercept
from fedelm.layers.kernel import BlockKernel
from fedelm.losses import Loss, loss_for
from fedelm.noise import hashed
from fedelm.optim.backend import Block, fetch, gram, put
from fedelm.optim.batches import Batch, Batches
from fedelm.optim.expansion import Term
from fedelm.optim.folds import PARTS
from fedelm.optim.linear import ThinGram, packed
from fedelm.optim.memory import ROBUST_STATE, SOLVER_MATRICES, check_memory
from fedelm.optim.terms import Moments, RobustTerm, SquaredTerm
from fedelm.tables.schema import Rows
from fedelm.threads import cores, in_order

SMALL_H_BYTES = 2**25
"""A likelihood loss keeps this much of H between its passes, and computes the rest anew for each."""
MOST_JOINED, NEURONS_PER_BLOCK = 4, 250
"""To hand on a product of L x L costs as much as 400 rows of it. So a wide layer takes blocks together."""
JITTER = 0.75
"""A rare row's factors lie evenly within this of 1."""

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


def kernel_of(request: Prepare, resources: Resources) -> BlockKernel:
    return BlockKernel(request.layer, request.encoding, resources.device, request.precision)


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
        request, outputs = self.request, self.request.encoding.schema.outputs
        forest, problems = request.layer.forest, len(request.folds.trains)
        rows = self.size * (HELD if forest and forest.is_lone else 1)
        # A problem holds its part's product, its training and validation Gram matrices, and a factor.
        check_memory(request.layer.neurons, SOLVER_MATRICES + 4 * len(request.folds.parts), "It")
        if 0 < (1 + problems) * rows < request.layer.neurons and not self.sums.grams.size:
            return self._of_few_rows()
        products, self.sums = sum_blocks(request, self.blocks, self.holdout, self.resources)
        return SquaredTerm.of_products(products, request.folds, outputs, request.intercept, self._changes())

    def _of_few_rows(self) -> SquaredTerm:
        """The rows take less room and time than their products would."""
        batches = self._counted()
        H = np.vstack([fetch(batch.H) for batch in batches])
        if self.sums.neurons.size:
            whole = with_intercept(H, not self.request.intercept)
            self.sums.neurons[:] = batches.whole.weights @ np.array([whole, whole**2])
        return SquaredTerm.of_rows(H, batches)

    def _changes(self) -> Array | None:
        """What the rare rows' factors add to each problem's product."""
        request, kernel = self.request, kernel_of(self.request, self.resources)
        if not request.rare:
            return None
        totals = kernel.backend.zeros(len(request.folds.trains), kernel.width, kernel.width)
        for block in self.blocks():
            changes = factors(request, block) - 1
            changes *= request.folds.trains.T[request.folds.part_of(block.draw, self.holdout)]
            rows, changes = block[rare := np.asarray(changes.any(axis=1))], changes[rare]
            (X, own), T = encoded(request, rows, self.holdout), request.encoding.targets(rows)
            for total, change in zip(totals, changes.T * row_weights(request, rows), strict=True):
                for less, product in kernel.products(X, own, T, np.abs(change), 1 * (change < 0)).items():
                    total += -product if less else product
        return kernel.in_terms_of_H(totals)

    def rows(self, r: int) -> RobustTerm:
        request, outputs = self.request, self.request.encoding.schema.outputs
        per_row = ROBUST_STATE * self.size * len(request.folds.trains) * outputs
        check_memory(request.layer.neurons, SOLVER_MATRICES + 4, "It", per_row=per_row)
        products, self.sums = sum_blocks(request, self.blocks, self.holdout, self.resources)
        batches = self._batches(self.resources.cache_bytes, exact=False)
        if 2 * self.sums.rows.sum() < request.layer.neurons:
            return RobustTerm(r, batches, ThinGram(np.vstack([fetch(batch.H) for batch in batches])))
        return RobustTerm(r, batches, Moments.of_product(products[0], outputs, request.intercept).gram)

    def batches(self) -> Batches:
        outputs = self.request.encoding.schema.outputs
        check_memory(self.request.layer.neurons, SOLVER_MATRICES + 4 * outputs, "It")
        return self._counted()

    def _counted(self) -> Batches:
        request, kernel = self.request, kernel_of(self.request, self.resources)
        for rows in self.blocks():
            loss_of(request).check_targets(rows.targets)
            _count(self.sums, request, rows, request.folds.part_of(rows.draw, self.holdout), kernel)
        return self._batches(min(self.resources.cache_bytes, SMALL_H_BYTES), exact=True)

    def _batches(self, budget: int, *, exact: bool) -> Batches:
        """The first ones are kept, as far as the budget's bytes go."""
        request, encoding = self.request, self.request.encoding
        kernel = kernel_of(request, self.resources)

        def batch(rows: Rows) -> Batch:
            H = kernel.hidden(*encoded(request, rows, self.holdout), request.intercept, exact=exact)
            weights, parts = row_weights(request, rows), request.folds.part_of(rows.draw, self.holdout)
            own = factors(request, rows) if request.rare else None
            return Batch(
                H, encoding.targets(rows), weights, parts, encoding.offsets(rows), rows.durations, own
            )

        def further(first: int) -> Iterator[Batch]:
            return in_order(batch, islice(self.blocks(), first, None), self.resources.threads)

        kept: list[Batch] = []
        for each in further(0):
            if (budget := budget - each.H.nbytes) < 0:
                return Batches(lambda: chain(kept, further(len(kept))), request.folds)
            kept.append(each)
        kept = kept or [batch(Rows.joined(encoding.schema))]
        few = not kept[1:] and 2 * len(kept[0].T) < request.layer.neurons
        return Batches(kept.copy, request.folds, len(kept[0].T) if few else None)


def sum_blocks(
    request: Prepare, blocks: RowBlocks, holdout: float, resources: Resources
) -> tuple[Array, Prepared]:
    """[1 H T]'[1 H T] for each part in use; for a robust loss, one over all rows and without weights."""
    kernel, sums, neurons = kernel_of(request, resources), request.blank(), request.layer.neurons

    def joined(pieces: Iterator[Rows]) -> Iterator[Rows]:
        while some := list(islice(pieces, min(1 + neurons // NEURONS_PER_BLOCK, MOST_JOINED))):
            yield Rows.joined(request.encoding.schema, some) if some[1:] else some[0]

    def work(rows: Rows) -> tuple[Rows, Indices, dict[int, Block]]:
        (X, own), T = encoded(request, rows, holdout), request.encoding.targets(rows)
        weights, parts = row_weights(request, rows), request.folds.part_of(rows.draw, holdout)
        if loss_of(request).robust:
            return rows, parts, kernel.products(X, own, T, np.ones(len(X)), np.zeros_like(parts))
        return rows, parts, kernel.products(X, own, T, weights, parts - request.folds.parts[0])

    totals = kernel.backend.zeros(len(sums.grams), kernel.width, kernel.width)
    for rows, parts, products in in_order(work, joined(blocks()), resources.threads):
        _count(sums, request, rows, parts, kernel)
        for group, product in products.items():
            totals[group] += product
    finished = kernel.in_terms_of_H(totals)
    if sums.neurons.size:
        sums.neurons[:] = np.sum([finished[:, 0], finished.diagonal(0, 1, 2)], axis=1)[:, : 1 + neurons]
    return finished, replace(sums, grams=packed(finished)) if sums.grams.size else sums


def _count(sums: Prepared, request: Prepare, rows: Rows, parts: Indices, kernel: BlockKernel) -> None:
    weights = row_weights(request, rows)
    sums.rows[:] += np.bincount(parts, minlength=PARTS)
    sums.mass[:] += np.bincount(parts, weights, PARTS)
    if sums.moments.size:
        X = request.layer.warped(request.encoding.features(rows))
        sums.moments[:] += packed(gram(put(X, kernel.exact), weights))


def row_weights(request: Prepare, rows: Rows) -> Array:
    if not request.class_weights:
        return rows.weights
    by_class: Array = np.take(request.class_weights, rows.targets[:, 0].astype(np.intp))
    return rows.weights * by_class


def factors(request: Prepare, rows: Rows) -> Array:
    """Rows x problems: 1, but for the `Rare` rows. A person's hash chooses theirs."""
    assert request.rare
    rules, usual, classes = vars(request.rare).values()
    rare = ~np.isclose(rules(request.encoding.features(rows)), usual).all(axis=1) | np.isin(
        rows.targets[:, 0], classes
    )
    who = np.where(rows.person != 0, rows.person, rows.draw)
    draws = np.column_stack([hashed(who, 0 * who + k, who) for k in range(len(request.folds.trains))])
    return np.asarray(1 + JITTER * (draws / 2.0**63 - 1) * rare[:, None])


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
