"""What a site keeps of a stream in place of its old rows, and how new rows are added to that."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields, replace

import numpy as np

from fedelm.arrays import Array
from fedelm.features.drift import outside
from fedelm.federation.protocol import messages as m
from fedelm.federation.protocol.classes import in_classes, widened_product
from fedelm.federation.protocol.digests import terms_of
from fedelm.federation.site.row_pass import Resources, prepare, sum_blocks
from fedelm.federation.site.scoring import score_sums
from fedelm.optim.linear import packed, packed_size, unpacked
from fedelm.optim.losses import LOSSES
from fedelm.optim.terms import SquaredTerm, Term
from fedelm.tables.schema import Rows, Schema, in_blocks, labelled, usable

FORGOTTEN = 1e-3
"""A robust loss drops the rows whose weight has been discounted to less than this share."""


@dataclass(frozen=True, kw_only=True)
class StreamState:
    stream: bytes
    terms: bytes
    """A digest of all that stays fixed through the stream."""
    number: int
    """The last update whose rows it holds."""
    schema: Schema
    holdout: float
    ranges: Array
    labels: tuple[str, ...] = ()
    """What the classes of the rows below index."""
    counts: tuple[int, int, int] = (0, 0, 0)
    """Training, held-out and skipped rows."""
    product: Array
    """For squared loss, the triangle of [1 H T]'[1 H T], discounted."""
    recent: Rows
    """For a robust loss, the window of training rows, with discounted weights."""
    sizes: tuple[int, ...] = ()
    """When those are discounted, how many came with each of the last updates."""
    held: Rows
    """The window of held-out rows."""
    unnamed: Rows
    """Rows of classes that no site has named yet."""
    offered: int = 0
    review: m.Added
    """With `offered`, what the site answered in the last update, should that be repeated."""

    @classmethod
    def empty(cls, request: m.AddRows) -> "StreamState":
        schema = request.prepare.encoding.schema
        width = (
            0 if LOSSES[request.prepare.loss].robust else 1 + request.prepare.layer.neurons + schema.outputs
        )
        none = Rows.joined(schema)
        return cls(
            stream=request.stream,
            terms=terms_of(request),
            number=-1,
            schema=schema,
            holdout=request.holdout,
            ranges=request.ranges,
            product=np.zeros(packed_size(width)),
            recent=none,
            held=none,
            unnamed=none,
            review=request.blank(),
        )

    def widened(self, schema: Schema) -> "StreamState":
        if schema == self.schema or not self.product.size:
            return replace(self, schema=schema)
        product = widened_product(unpacked(self.product), self.schema, schema)
        return replace(self, schema=schema, product=packed(product))

    def blocks(self, rows: Rows) -> Iterator[Rows]:
        return in_blocks(in_classes(rows, self.labels, self.schema))

    def term(self, request: m.Prepare, resources: Resources) -> tuple[Term, m.Prepared]:
        """As `row_pass.prepare` would give on all the rows, but for the moments of squared loss."""
        if LOSSES[request.loss].robust:
            return prepare(
                request, lambda: self.blocks(self.recent), self.holdout, resources, len(self.recent)
            )
        sums, products = request.blank(), unpacked(self.product)[None]
        sums.rows[-1], sums.mass[-1] = self.counts[0], self.product[0]
        if request.reveal == "gram":
            sums.grams[0] = self.product
        return SquaredTerm.of_products(products, request.folds, self.schema.outputs, request.intercept), sums


class Addition:
    """One update's pass over the new rows. Their classes index `labels`, which may grow as they are read."""

    def __init__(self, old: StreamState, request: m.AddRows, labels: list[str]) -> None:
        self._old, self._request, self._labels = old, request, labels
        self._review = request.blank()
        self._review.counts[:] = old.counts
        self._recent, self._held, self._unnamed = (_Window(old.schema, request.window) for _ in range(3))
        self._recent.add(replace(old.recent, weights=request.forget * old.recent.weights))
        self._held.add(old.held)
        self._added, self._robust = 0, LOSSES[request.prepare.loss].robust

    def add(self, blocks: Iterable[Rows] | None, resources: Resources) -> tuple[StreamState, Array]:
        """The new state, and the new rows' moments if the request asks for them. None adds no row."""
        old, request, setup = self._old, self._request, self._request.prepare
        training = iter(()) if blocks is None else self._training(blocks)
        product, moments = request.forget * old.product, np.zeros(0)
        if not self._robust:
            quiet = replace(setup, reveal="nothing") if setup.reveal == "gram" else setup
            products, sums = sum_blocks(quiet, lambda: training, old.holdout, resources)
            product, moments = product + packed(products[0]), sums.moments
        else:
            deque(training, maxlen=0)

        recent, sizes = self._recent.rows(), old.sizes
        if self._robust and request.forget < 1:
            sizes = (*sizes, self._added)[-1 - int(math.log(FORGOTTEN, request.forget)) :]
            recent = recent[max(len(recent) - sum(sizes), 0) :]
        trained, held, skipped = map(int, self._review.counts)
        new = replace(
            old,
            number=request.number,
            labels=tuple(self._labels),
            counts=(trained, held, skipped),
            product=product,
            recent=recent,
            sizes=sizes,
            held=self._held.rows(),
            unnamed=old.unnamed if blocks is None else self._unnamed.rows(),
            review=self._review,
        )
        return new, moments

    def _training(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        self._review.counts[2] -= len(self._old.unnamed)
        yield from self._sorted_out(self._old.unnamed)
        for own in blocks:
            self._assess(own)
            yield from self._sorted_out(own)

    def _sorted_out(self, own: Rows) -> Iterator[Rows]:
        """Keep what the windows take, and yield the rows to train on."""
        rows = in_classes(own, tuple(self._labels), self._old.schema)
        sound, held = usable(rows, self._old.schema), rows.draw < self._old.holdout
        training = sound & ~held & (rows.weights > 0)
        self._review.counts[:] += np.sum(sound & ~held), np.sum(sound & held), np.sum(~sound)
        self._held.add(own[sound & held])
        self._unnamed.add(own[labelled(rows) & ~sound])
        if self._robust:
            self._recent.add(own[training])
            self._added += int(training.sum())
        return in_blocks(rows[training])

    def _assess(self, own: Rows) -> None:
        request, review = self._request, self._review
        if model := request.previous:
            rows = in_classes(own[labelled(own)], tuple(self._labels), model.schema)
            scores = score_sums(m.Score(model, None), in_blocks(rows))
            for field in fields(scores):
                getattr(review, field.name)[:] += getattr(scores, field.name)
            review.rows[1] += len(own) - len(rows)
            for block in in_blocks(rows):
                review.outside[:] += outside(block, model.schema, request.ranges)


class _Window:
    """The last rows of those added."""

    def __init__(self, schema: Schema, size: int) -> None:
        self._schema, self._size = schema, size
        self._blocks: deque[Rows] = deque()
        self._count = 0

    def add(self, rows: Rows) -> None:
        if len(rows):
            self._blocks.append(rows)
            self._count += len(rows)
            while self._count - len(self._blocks[0]) >= self._size:
                self._count -= len(self._blocks.popleft())

    def rows(self) -> Rows:
        return Rows.joined(self._schema, self._blocks)[-self._size :]
