"""What a site keeps of a stream in place of its old rows, and how new rows are added to that."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from fedelm.arrays import Array
from fedelm.features.drift import outside
from fedelm.federation.protocol.classes import in_classes, in_columns, widened_expansion, widened_product
from fedelm.federation.protocol.digests import terms_of
from fedelm.federation.protocol.rounds import Prepare, Prepared
from fedelm.federation.protocol.scoring import Score
from fedelm.federation.protocol.streaming import Added, AddRows
from fedelm.federation.site.people import FirstRows
from fedelm.federation.site.row_pass import Resources, loss_of, prepare, sum_blocks
from fedelm.federation.site.scoring import score_sums
from fedelm.federation.site.site import after, check
from fedelm.federation.site.spool import Spool
from fedelm.federation.site.stream.novelties import Novelties
from fedelm.federation.site.stream.outliers import Bounds
from fedelm.federation.site.stream.samples import Reservoir, Samples
from fedelm.losses import LOSSES, Likelihood, Loss
from fedelm.optim.batches import Batches
from fedelm.optim.expansion import LikelihoodTerm, Term
from fedelm.optim.linear import packed, packed_size, unpacked
from fedelm.optim.terms import SquaredTerm
from fedelm.tables.schema import Rows, Schema, in_blocks, labelled, usable
from fedelm.tables.units.draws import Units

FORGOTTEN = 1e-3
"""A robust loss drops the rows whose weight has been discounted to less than this share."""
_OF_ROWS = "product", "counts", "recent", "sizes", "held", "unnamed"
"""What a state holds in place of its rows."""

T = TypeVar("T")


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
    """For squared loss, the triangle of [1 H T]'[1 H T], discounted. For a likelihood, one for each output
    in turn; see `LikelihoodTerm.products`."""
    recent: Rows
    """For a robust loss, the window of training rows, with discounted weights."""
    sizes: tuple[int, ...] = ()
    """When those are discounted, how many came with each of the last updates."""
    held: Rows
    """The window of held-out rows."""
    unnamed: Rows
    """Rows of classes that no site has named yet."""
    waiting: Rows | None = None
    """Rows that have been read, and wait to be part of a lot."""
    units: Units | None = None
    """Those of the first rows. A site that joins later keeps the first in which rows belong together."""
    offered: int = 0
    review: Added
    """With `offered`, what the site answered in the last update, should that be repeated."""
    firsts: Added | None = None
    """The review's scores of only each person's first row, without weights."""
    bounds: Bounds | None = None
    samples: Samples | None = None
    """An estimator has neither, and a state of format 1 gains both at its next update."""
    novelties: Novelties = field(default_factory=Novelties)
    kept: Rows | None = None
    keep_from: int = 0
    """While the model is in doubt, the window of rows since that update."""
    added: int = 0
    renewals: int = 0
    """These two are as in the last `AddRows` or `Revise`."""

    @classmethod
    def empty(cls, request: AddRows) -> "StreamState":
        schema, neurons = request.prepare.encoding.schema, request.prepare.layer.neurons
        loss, none = LOSSES[request.prepare.loss], Rows.joined(schema)
        size = 0 if loss.robust else packed_size(1 + neurons + schema.outputs)
        if isinstance(loss, Likelihood):
            size = schema.outputs * packed_size(neurons + 2)
        return cls(
            stream=request.stream,
            terms=terms_of(request),
            number=-1,
            schema=schema,
            holdout=request.holdout,
            ranges=request.ranges,
            product=np.zeros(size),
            recent=none,
            held=none,
            unnamed=none,
            review=request.review(),
            added=request.added,
            renewals=request.renewals,
        )

    def watchful(self, setup: Prepare) -> "StreamState":
        none = Rows.joined(self.schema)
        bounds = self.bounds or Bounds.first(self.schema, self.ranges, setup)
        return replace(self, bounds=bounds, samples=self.samples or Samples(none, none))

    def widened(self, schema: Schema, loss: Loss) -> "StreamState":
        if schema == self.schema or not self.product.size:
            return replace(self, schema=schema)
        if isinstance(loss, Likelihood):
            product = widened_expansion(self.expansions, self.schema, schema)
        else:
            product = widened_product(unpacked(self.product), self.schema, schema)
        return replace(self, schema=schema, product=packed(product).ravel())

    @property
    def expansions(self) -> Array:
        return np.array(list(map(unpacked, self.product.reshape(self.schema.outputs, -1))))

    def seen_by(self, schema: Schema, rows: Rows) -> Rows:
        """Some of the state's rows, as another model's schema would have parsed them."""
        return in_columns(in_classes(rows, self.labels, schema), self.schema, schema)

    def revised(self, terms: AddRows, resources: Resources) -> "StreamState":
        """Under the coordinator's latest encoding and layer."""
        old, new = self.schema, terms.prepare.encoding.schema

        def moved(part: T) -> T:
            rows = {name: own for name, own in vars(part).items() if isinstance(own, Rows)} if part else {}
            return part and replace(part, **{name: in_columns(own, old, new) for name, own in rows.items()})  # type: ignore[type-var]

        state = replace(moved(self), schema=new, samples=moved(self.samples), bounds=moved(self.bounds))
        if bounds := state.bounds:
            reach = dict(zip((*old.numbers, *old.targets), bounds.extent.T.tolist(), strict=True))
            extent = [reach.get(name, [-np.inf, np.inf]) for name in (*new.numbers, *new.targets)]
            state = replace(state, bounds=replace(bounds, extent=np.transpose(extent)))
        if terms.renewals != self.renewals:
            anew = state.recalled(terms, resources)[0]
            state = replace(state, **{name: getattr(anew, name) for name in _OF_ROWS})
        else:
            check(terms.added > self.added)
            state = replace(state, product=self._padded(terms, LOSSES[terms.prepare.loss]))
        same = {name: getattr(terms, name) for name in ("ranges", "added", "renewals")}
        return replace(state, terms=terms_of(terms), novelties=Novelties(), **same)

    def _padded(self, terms: AddRows, loss: Loss) -> Array:
        """The product with the added neurons, which are zero on all its rows."""
        if not self.product.size:
            return self.product
        state = self.widened(replace(self.schema, classes=terms.prepare.encoding.schema.classes), loss)
        products = state.expansions if isinstance(loss, Likelihood) else unpacked(state.product)[None]
        count = terms.added - self.added
        places = [1 + terms.prepare.layer.neurons - count] * count
        return packed(np.insert(np.insert(products, places, 0, axis=1), places, 0, axis=2)).ravel()

    def recalled(self, terms: AddRows, resources: Resources) -> "tuple[StreamState, LikelihoodTerm | None]":
        """A state of the `kept` rows alone. One that was away when they began has none."""
        terms = replace(terms, previous=None)
        addition = Addition(StreamState.empty(terms), terms, list(self.labels))
        return addition.add(in_blocks(self.kept) if self.kept else (), resources)[0], addition.term

    def term(self, request: Prepare, resources: Resources) -> tuple[Term, Prepared]:
        """As `row_pass.prepare` would give on all the rows, but for the moments of squared loss."""
        if LOSSES[request.loss].robust:
            rows = self.seen_by(self.schema, self.recent)
            return prepare(request, lambda: in_blocks(rows), self.holdout, resources, len(rows))
        if isinstance(loss := loss_of(request), Likelihood):
            sums = request.blank()
            sums.rows[-1] = sums.mass[-1] = self.counts[0]
            return LikelihoodTerm(loss, Batches(list, request.folds), self.expansions), sums
        sums, products = request.blank(), unpacked(self.product)[None]
        sums.rows[-1], sums.mass[-1] = self.counts[0], self.product[0]
        if sums.neurons.size:
            sums.neurons[:] = np.array([products[0, 0], products[0].diagonal()])[:, : sums.neurons.shape[1]]
        if sums.grams.size:
            sums.grams[0] = self.product
        return SquaredTerm.of_products(products, request.folds, self.schema.outputs, request.intercept), sums


class Addition:
    """One update's pass over the new rows. Their classes index `labels`, which may grow as they are read."""

    def __init__(self, old: StreamState, request: AddRows, labels: list[str]) -> None:
        self._old, self._request, self._labels = old, request, labels
        self._review, self._firsts, self._first_rows = request.review(), request.review(), FirstRows()
        self._review.counts[:] = old.counts
        self._recent, self._held, self._unnamed = (_Window(old.schema, request.window) for _ in range(3))
        # A site that was away ages its rows by the updates that it missed.
        self._steps = request.number - old.number
        self._decay = request.forget**self._steps
        self._recent.add(replace(old.recent, weights=self._decay * old.recent.weights))
        self._reservoir, self._bounds = Reservoir(old.schema), old.bounds
        self._held.add(old.held)
        self._kept = _Window(old.schema, request.window) if request.keep_from else None
        if self._kept and old.kept and old.keep_from == request.keep_from:
            self._kept.add(old.kept)
        self.term: LikelihoodTerm | None = None
        """For a likelihood loss, the new rows beside the expansion of the earlier ones."""
        self._added, self._robust = 0, LOSSES[request.prepare.loss].robust

    def add(self, blocks: Iterable[Rows] | None, resources: Resources) -> tuple[StreamState, Array]:
        """The new state, and the new rows' moments if the request asks for them. None adds no row."""
        old, request, setup = self._old, self._request, self._request.prepare
        training = iter(()) if blocks is None else self._training(blocks)
        product, moments = self._decay * old.product, np.zeros(0)
        if isinstance(loss_of(setup), Likelihood):
            term, sums = prepare(setup, Spool(old.schema, training).blocks, old.holdout, resources, 0)
            assert isinstance(term, LikelihoodTerm)
            self.term, moments = replace(term, earlier=self._decay * old.expansions), sums.moments
            product = anchored(self.term, after(request.Z))
        elif not self._robust:
            first = setup.with_moments and not request.number
            quiet = replace(setup, reveal="moments" if first else "nothing")
            products, sums = sum_blocks(quiet, lambda: training, old.holdout, resources)
            product, moments = product + packed(products[0]), sums.moments
        else:
            deque(training, maxlen=0)

        recent, sizes = self._recent.rows(), old.sizes
        if self._robust and request.forget < 1:
            updates = 1 + int(math.log(FORGOTTEN, request.forget))
            *earlier, latest = (*sizes, *[0] * min(self._steps, updates))
            sizes = (*earlier, latest + self._added)[-updates:]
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
            kept=self._kept.rows() if self._kept else None,
            keep_from=request.keep_from,
            review=self._review,
            firsts=self._firsts,
            bounds=self._bounds,
            samples=old.samples and self._reservoir.after(old.samples),
        )
        return new, moments

    def _training(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        self._review.counts[2] -= len(self._old.unnamed)
        yield from self._sorted_out(self._old.unnamed)
        for own in blocks:
            self._assess(own)
            self._reservoir.add(own)
            if self._kept:
                self._kept.add(own[labelled(own)])
            self._bounds = self._bounds and self._bounds.around(own)
            yield from self._sorted_out(own)

    def _sorted_out(self, own: Rows) -> Iterator[Rows]:
        """Keep what the windows take, and yield the rows to train on."""
        rows = in_classes(own, tuple(self._labels), self._old.schema)
        sound, held = usable(rows, self._old.schema), rows.draw < self._old.holdout
        training = sound & ~held & (rows.weights > 0)
        self._review.counts[:] += np.sum(training), np.sum(sound & held), np.sum(~(training | sound & held))
        if (setup := self._request.prepare).grew and setup.layer.forest:
            training &= setup.layer.forest.unseen(rows.draw, self._old.holdout)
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
            seen = in_columns(rows, self._old.schema, model.schema)
            every = firsts = score_sums(Score(model, None), in_blocks(seen))
            if seen.person.any() or model.schema.options.weight:
                plain = self._first_rows(replace(seen, weights=np.sign(seen.weights)))
                firsts = score_sums(Score(model, None), in_blocks(plain))
            for name, sums in vars(every).items():
                getattr(review, name)[:] += sums
                getattr(self._firsts, name)[:] += getattr(firsts, name)
            review.rows[1] += len(own) - len(rows)
            for block in in_blocks(rows):
                review.outside[:] += outside(block, self._old.schema, request.ranges)


def anchored(term: LikelihoodTerm, Z: Array) -> Array:
    """What a state stores of a likelihood: the expansions of all its rows, the newest taken at Z."""
    earlier = after(term.earlier)
    check(Z.shape == (earlier.shape[1] - 1, 1, len(earlier)))
    return packed(earlier + term.products(Z)).ravel()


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
