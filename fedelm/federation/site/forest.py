"""A site's answers to the requests that grow a forest and fit the effects of levels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice

import numpy as np

from fedelm.arrays import Array, Whole
from fedelm.federation.protocol.forest import (
    CountHeld,
    CountLevels,
    HeldCounts,
    LevelCounts,
    LevelSums,
    Planted,
    PlantForest,
    SumLevels,
)
from fedelm.federation.site.outlet import Outlet
from fedelm.federation.site.people import People
from fedelm.federation.site.rounds import Problem
from fedelm.federation.site.row_pass import derivatives, effects_left_out, loss_of, row_weights
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Training, keys_of
from fedelm.forest import histogram
from fedelm.forest.histogram import Block, Histograms, Loss
from fedelm.forest.steps import Advance, TreeSums
from fedelm.layers.forest import folds_of
from fedelm.noise import LEVEL_SUMS, Source, hashed
from fedelm.optim.folds import SLICES
from fedelm.tables.schema import BLOCK_ROWS, Rows


def _encoded(site: Site) -> Iterator[tuple[Rows, Array]]:
    encoding = site[Problem].setup.encoding
    return ((rows, encoding.features(rows)) for rows in site[Training].spool.blocks())


@answers(CountHeld)
def _count_held(request: CountHeld, site: Site) -> HeldCounts:
    counts, people, holdout = np.zeros(SLICES), People(SLICES), site[Training].holdout
    for rows in site[Training].spool.blocks():
        held = folds_of(rows.draw, holdout, 1) == 0
        people.add(folds := folds_of(rows.draw[held], holdout, SLICES), rows.person[held])
        counts += np.bincount(folds, minlength=SLICES)
    return HeldCounts(counts, people.counts)


@answers(CountLevels)
def _count_levels(request: CountLevels, site: Site) -> LevelCounts:
    shape = request.blank().people.shape
    people = People(shape[0] * shape[1])
    check([item.role for item in site[Problem].setup.encoding.inputs[request.input :][:1]] == ["code"])
    for rows, X in _encoded(site):
        folds = folds_of(rows.draw, site[Training].holdout, request.folds)
        people.add(np.ravel_multi_index((X[:, request.input].astype(np.intp), folds), shape), rows.person)
    return LevelCounts(people.counts.reshape(shape))


@answers(SumLevels)
def _sum_levels(request: SumLevels, site: Site) -> LevelSums:
    sums, effects = request.blank(), request.effects
    for rows, X in _encoded(site):
        folds = folds_of(rows.draw, site[Training].holdout, len(effects.outside))
        cells = request.cells[X[:, request.input].astype(np.intp), folds]
        G, H = (each[cells >= 0] for each in derivatives(site[Problem].setup, rows, effects.scores(X)))
        for total, terms in (sums.rows, 1.0), (sums.G, G), (sums.H, H):
            np.add.at(total, cells[cells >= 0], terms)
        sums.squares[:] += np.sum(G**2, axis=0)
    site[Training].blur(request.blur, (LEVEL_SUMS, request.input), sums.G)
    return sums


@answers(PlantForest)
def _plant_forest(request: PlantForest, site: Site) -> Planted:
    setup, encoded, sums = site[Problem].setup, _encoded(site), request.blank()
    check(request.constant.shape == (setup.encoding.schema.outputs,))

    def block(rows: Rows, X: Array) -> Block:
        bins, T = request.binning(X), setup.encoding.targets(rows)
        scores = np.tile(request.constant + setup.encoding.offsets(rows)[:, None], (request.folds, 1, 1))
        for fold in range(request.folds if request.effects else 0):
            assert request.effects
            scores[fold] += effects_left_out(setup, request.effects, rows, X, np.full(len(X), fold))
        keys = keys_of(rows)
        persons = np.where(rows.person != 0, hashed(rows.person), keys)
        sums.grouped[0] = sums.grouped[0] or rows.person.any()
        folds = folds_of(rows.draw, site[Training].holdout, request.folds)
        weights, sites = row_weights(setup, rows), np.zeros(len(X), np.uint16)
        return Block(bins, T, weights, scores.swapaxes(0, 1), folds, keys, persons, sites)

    def blocks() -> Iterator[Block]:
        # The spool joins small blocks, so one of its own may be half as large again.
        while parts := [
            block(*each) for each in islice(encoded, 2 * histogram.BLOCK_ROWS // BLOCK_ROWS // 3)
        ]:
            yield Block.joined(parts)

    site.drop(_Part)
    noise, outlet = site[Training].noise(request.noise), site.find(Outlet)
    if not (outlet and 0 < site.facts.training_rows <= histogram.BLOCK_ROWS // 4):
        threads = site.resources.threads
        own = Histograms(blocks(), loss_of(setup), noise, request.depth, request.sample, threads)
        site.keep(_Part(lambda: own))
        return sums
    whole = Block.joined(list(blocks()))
    with outlet.lock:
        latest: _Batch | None = outlet.common.get(_Batch)
        fits = latest and latest.request is request and latest.has_room(whole)
        batch = outlet.common[_Batch] = latest if latest and fits else _Batch(request, loss_of(setup))
        batch.add(whole, noise)
    site.keep(_Part(cache(batch.histograms) if batch is not latest else None))
    return sums


@dataclass
class _Batch:
    """Small local sites of one process, whose rows go down the trees as one block.

    A step costs more to start than so few rows do, and its sums do not depend on how the rows are dealt.
    """

    request: PlantForest
    loss: Loss
    blocks: list[Block] = field(default_factory=list)
    seeds: list[Whole] = field(default_factory=list)

    def has_room(self, block: Block) -> bool:
        return bool(sum(len(each.bins) for each in (*self.blocks, block)) <= histogram.BLOCK_ROWS)

    def add(self, block: Block, noise: Source) -> None:
        self.blocks.append(replace(block, sites=block.sites + len(self.blocks)))
        self.seeds.append(noise.seeds)

    def histograms(self) -> Histograms:
        request, noise = self.request, Source(self.request.noise, np.concatenate(self.seeds))
        return Histograms([Block.joined(self.blocks)], self.loss, noise, request.depth, request.sample, 1)


@dataclass(frozen=True)
class _Part:
    histograms: Callable[[], Histograms] | None
    """None at a site for which the first of its batch answers."""


@answers(Advance)
def _advance(request: Advance, site: Site) -> TreeSums | None:
    if not (histograms := site[_Part].histograms):
        return None
    check(histograms().can_take(request))
    return histograms().advance(request)
