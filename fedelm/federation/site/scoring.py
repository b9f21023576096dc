"""What a site adds up over its rows, for a model's scores."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fedelm.arrays import Array, Indices, ratio
from fedelm.features.drift import Unfamiliar
from fedelm.features.encoding import Encoding
from fedelm.federation.protocol.scoring import (
    ERROR_EDGES,
    PREDICTION_EDGES,
    SCORE_EDGES,
    SHARPNESS_GRID,
    Binning,
    Calibrate,
    CountErrors,
    CountScores,
    ErrorCounts,
    LogLosses,
    Score,
    ScoreCounts,
    ScoreSums,
    Scoring,
)
from fedelm.federation.site.censoring import at_horizon
from fedelm.federation.site.dependence import design_effect, marks_of
from fedelm.federation.site.people import People
from fedelm.federation.site.pools import by_lot, thin, traded
from fedelm.federation.site.rounds import Problem
from fedelm.federation.site.row_pass import encoded, kernel_of, row_weights
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.spool import Replay, Spool
from fedelm.federation.site.statistics import Training
from fedelm.formats.codec import seal
from fedelm.losses import LOSSES
from fedelm.losses.poisson import Poisson
from fedelm.model.network import Model, choices, log_probabilities, scaled_errors
from fedelm.optim.folds import SLICES, Folds
from fedelm.tables.doubts import unaccepted
from fedelm.tables.schema import Rows, Schema, labelled, usable
from fedelm.threads import in_order


def score_sums(request: Score, blocks: Iterable[Rows]) -> ScoreSums:
    model, schema, sums = request.model, request.model.schema, request.blank()
    if request.joins:
        sums = replace(sums, histograms=np.zeros((schema.outputs, 2, request.cells)))
    for chosen in by_lot(blocks, schema):
        rows, complete = chosen[usable(chosen, schema)], labelled(chosen).sum()
        sums.rows[:] += complete, len(chosen) - complete, complete - len(rows)
        scores, T, weights = model.scores(rows), model.encoding.targets(rows), rows.weights[:, None]
        if schema.task == "regression":
            sums.errors[:] += rows.weights @ np.array([(model.expected(scores) - T) ** 2, T, T**2])
            sums.mass[:] += weights.sum()
            if sums.log_loss.size:
                Poisson().check_targets(T)
                sums.log_loss[:] += (rows.weights @ Poisson().value(scores, T)).sum()
            continue
        truth = rows.targets.astype(np.intp)
        if model.sharpness:
            sums.log_loss[:] += np.sum(weights * _surprise(model.log_odds(scores), truth, schema))
        values, called, outputs = _values(model, rows, scores), choices(scores, schema), np.arange(T.shape[1])
        cells, positive, several = _cells(request, values, called), T > 0, len(outputs) > truth.shape[1]
        if request.ranks is not None:
            ranks = request.ranks[outputs, cells % request.bins[1]]
            np.add.at(sums.ranks, (outputs, 1 * positive), weights * ranks)
        carried, pooled = weights, bool(request.joins and rows.lot.any())
        if pooled and request.joins and request.joins.into.size:
            # At a horizon, the predicted classes are joined.
            sides = np.broadcast_to(called * (not model.baseline), T.shape)
            donors = np.transpose(list(map(partial(traded, rows), values.T, positive.T, sides.T)))
            positive, carried = positive[donors, outputs], rows.weights[donors]
        np.add.at(sums.histograms, (outputs, 1 * positive, cells), carried)
        truth, carried = (truth, weights) if several else (1 * positive, carried)
        for total, mass in (sums.confusion, carried), (sums.counted, np.sign(carried)):
            if total.size and several and pooled:
                total[0] += _confusion_of_lot(rows, called[:, 0], mass[:, 0], len(outputs))
            elif total.size:
                np.add.at(total, (np.arange(len(total)), truth, called), mass)
    return with_joins(sums, request)


def _confusion_of_lot(rows: Rows, called: Indices, mass: Array, classes: int) -> Array:
    """Classes that are predicted for a few of its people share their right and their wrong predictions."""
    confusion, counts = np.zeros((classes, classes)), rows.weights > 0
    np.add.at(confusion, (rows.targets[:, 0].astype(np.intp), called), mass)
    if len(pool := thin(rows.person[counts], called[counts])):
        true, sizes = confusion[:, pool].sum(axis=1), np.bincount(called[counts])[pool]
        most = np.minimum(true[pool], sizes * true.sum() / sizes.sum())
        found = np.minimum(true[pool], ratio(most * confusion[pool, pool].sum(), most.sum()))
        true[pool] -= found
        shares = sizes * (1 - np.eye(classes)[:, pool])
        confusion[:, pool] = ratio(true[:, None] * shares, shares.sum(axis=1, keepdims=True))
        confusion[pool, pool] = found
    return confusion


def with_joins(sums: ScoreSums, request: Score) -> ScoreSums:
    joins, wide = request.joins, request.blank()
    if not (joins and sums.confusion.size):
        return replace(wide, **{name: own for name, own in vars(sums).items() if own.size})
    bins = wide.histograms.shape[2]
    into = joins.into % bins if joins.into.size else np.zeros(request.bins)
    for own, places, joined in (
        *zip(sums.histograms, into, wide.histograms, strict=True),
        *zip(sums.confusion, joins.called, wide.confusion, strict=True),
        *zip(sums.counted, joins.called, wide.counted, strict=False),
    ):
        np.add.at(joined.T, places.astype(np.intp), own.T)
    if request.ranks is not None:
        # A stream has kept only its bins.
        wide.ranks[:] = sums.ranks if sums.ranks.size else np.sum(request.ranks[:, None] * sums.histograms, 2)
        wide.log_loss[:] = sums.log_loss
    wide.right[:] = sums.confusion[0].trace()
    return replace(wide, rows=sums.rows)


def score_counts(request: CountScores, blocks: Iterable[Rows]) -> ScoreCounts:
    model, joins, sums = request.model, request.joins, request.blank()
    tables = sums.everyone[None, 1:], sums.people, sums.called, sums.classes
    tallies = [People(table.size) for table in tables]
    for block in blocks:
        rows = block[usable(block, model.schema)] if request.labelled else block
        sums.everyone[0] += len(rows)
        rows = rows[rows.weights > 0]
        scores = model.scores(rows)
        called = choices(scores, model.schema)
        cells = _cells(request, _values(model, rows, scores), called)
        if joins:
            cells, called = (
                into[np.arange(len(into)), own] if into.size else own
                for into, own in ((joins.into.astype(np.intp), cells), (joins.called.astype(np.intp), called))
            )
        else:
            np.add.at(sums.rows, (np.arange(len(sums.rows)), cells), 1)
        for table, tally, own in zip(
            tables, tallies, (np.zeros(1), cells, called, rows.targets), strict=True
        ):
            if table.size:
                tally.add(
                    np.arange(0, table.size, table.shape[1]) + own.astype(np.intp), rows.person[:, None]
                )
    for table, tally in zip(tables, tallies, strict=True):
        table.flat[:] = tally.counts
    return sums


def _values(model: Model, rows: Rows, scores: Array) -> Array:
    """Rows x outputs: what is binned."""
    if model.schema.outputs > len(model.schema.targets) and model.sharpness:
        return log_probabilities(model.log_odds(scores), model.schema)[:, 0]
    return model.outputs(rows) if model.baseline else scores


def _cells(request: Binning, values: Array, called: Indices) -> Indices:
    outputs, bins = request.bins
    edges = [SCORE_EDGES] * outputs if request.edges is None else request.edges
    found = np.column_stack([np.searchsorted(*each, "right") for each in zip(edges, values.T, strict=True)])
    return found + bins * called if request.cells > bins else found


@answers(Calibrate)
def _calibrate(request: Calibrate, site: Site) -> LogLosses:
    prepared, sums = site[Problem].setup, request.blank()
    schema = prepared.encoding.schema
    check(request.targets == len(schema.targets) and schema.task != "regression")
    for rows, scores in _out_of_fold(request, prepared.folds, site):
        truth, weights = rows.targets.astype(np.intp), row_weights(prepared, rows)
        sums.by_sharpness[:] += [
            weights @ _surprise(scores * value, truth, schema) for value in SHARPNESS_GRID
        ]
    return sums


@dataclass(frozen=True)
class Validated:
    """The last scores whose errors were counted. They are counted again, in bands."""

    asked: bytes
    scores: Replay[tuple[Rows, Array]]


@answers(CountErrors)
def _count_errors(request: CountErrors, site: Site) -> ErrorCounts:
    prepared, sums = site[Problem].setup, request.blank()
    link, encoding = LOSSES[prepared.loss].link, prepared.encoding
    asked, kept = seal("", (prepared, replace(request, cuts=request.cuts[:, :0]))), site.find(Validated)
    if not kept or kept.asked != asked:
        site.keep(Validated(asked, Replay(_out_of_fold(request, request.folds, site))))
    for rows, scores in site[Validated].scores:
        scores = scores + encoding.offsets(rows)[:, None]
        expected, errors = scaled_errors(encoding, encoding.targets(rows), scores, link)
        for target, (own, cuts) in enumerate(zip(expected.T, request.cuts, strict=True)):
            bins = np.searchsorted(cuts, own) * (len(ERROR_EDGES) + 1) + np.searchsorted(
                ERROR_EDGES, errors[:, target]
            )
            np.add.at(sums.histograms[target].reshape(-1), bins, rows.weights)
            if sums.predictions.size:
                np.add.at(sums.predictions[target], np.searchsorted(PREDICTION_EDGES, own), rows.weights)
    return sums


def _out_of_fold(request: Calibrate | CountErrors, folds: Folds, site: Site) -> Iterator[tuple[Rows, Array]]:
    """The validation rows, with the scores of the weights that did not train on them."""
    prepared, (neurons, problems, outputs) = site[Problem].setup, request.Z.shape
    encoding = prepared.encoding
    check((neurons, outputs) == (request.layer.neurons + prepared.intercept, encoding.schema.outputs))
    check(problems in (1, len(folds.trains)) and len(request.layer.weights) == len(encoding.inputs))
    prepared = replace(prepared, layer=request.layer)
    kernel = kernel_of(prepared, site.resources)

    def scored(block: Rows) -> tuple[Rows, Array]:
        rows = block[folds.part_of(block.draw, site[Training].holdout) < SLICES]
        if forest := request.layer.forest:
            rows = rows[forest.unseen(rows.draw, site[Training].holdout)]
        scores = kernel.scores(*encoded(prepared, rows, site[Training].holdout), request.Z)
        own = folds.part_of(rows.draw, site[Training].holdout) % problems
        return rows, scores[np.arange(len(rows)), own]

    return in_order(scored, site[Training].rows(), site.resources.threads)


def _surprise(log_odds: Array, truth: Indices, schema: Schema) -> Array:
    """Minus the log probability of the true class, rows x targets."""
    return -np.take_along_axis(log_probabilities(log_odds, schema), truth[:, :, None], axis=2)[:, :, 0]


@answers(CountScores)
def _count_scores(request: CountScores, site: Site) -> ScoreCounts:
    return score_counts(request, kept_rows(site, request.schema, request.holdout))


@answers(Score)
def _score(request: Score, site: Site) -> ScoreSums:
    model, blocks = request.model, partial(judged_rows, site, request)
    if request.holdout is None and site.notify:
        unfamiliar = unfamiliar_rows(site, model.encoding)
        site.inform(site.source.account())
        accept = model.schema.options.accept
        doubts = map(str, unaccepted(site.source.doubts(), accept))
        site.warn(*doubts, *site.source.notes(), *unfamiliar.warnings(accept))
    sums = score_sums(request, blocks())
    if sums.design.size:
        sums.design[:] = design_effect(model, blocks, timed=bool(site.units(model.schema).time))
    if sums.trained.size and request.holdout is None and model.summary.marks:
        sums.trained[0] = np.isin(marks_of(kept_rows(site, model.schema)), model.summary.marks).all()
    return sums


@dataclass(frozen=True)
class Scored:
    """The rows last scored or tabulated, with what chose them."""

    choice: tuple[Schema, float | None]
    spool: Spool


@dataclass(frozen=True)
class _Watched:
    spool: Spool
    encoding: Encoding
    found: Unfamiliar


def unfamiliar_rows(site: Site, encoding: Encoding) -> Unfamiliar:
    """A review and the scores both ask, and share one pass."""
    blocks, spool, last = kept_rows(site, encoding.schema), site[Scored].spool, site.find(_Watched)
    if not (last and last.spool is spool and last.encoding == encoding):
        site.keep(last := _Watched(spool, encoding, Unfamiliar(encoding)))
        for rows in blocks:
            last.found.add(rows)
    return last.found


def judged_rows(site: Site, request: Scoring) -> Iterator[Rows]:
    """The kept rows, with the outcome that the model's scores predict."""
    model = request.model
    blocks = partial(kept_rows, site, model.schema, request.holdout)
    return at_horizon(blocks, model.schema, model.horizon, request.between) if model.horizon else blocks()


def kept_rows(site: Site, schema: Schema, holdout: float | None = None) -> Iterator[Rows]:
    """Those that the share holds back, or all. Scores and tables take several passes, and one parsing."""
    if holdout is None:  # A model that trained on complete rows predicts the others too.
        schema = replace(schema, complete=False)
    if not (kept := site.find(Scored)) or kept.choice != (schema, holdout):
        blocks = (block if holdout is None else block[block.draw < holdout] for block in site.rows(schema))
        site.keep(Scored((schema, holdout), Spool(schema, blocks)))
    return site[Scored].spool.blocks()
