"""What a site adds up over its rows, for a model's scores."""

from collections.abc import Iterable, Iterator

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.errors import require
from fedelm.federation.protocol import messages as m
from fedelm.federation.protocol.messages import (
    SCORE_EDGES,
    SHARPNESS_GRID,
    Calibrate,
    LogLosses,
    Score,
    ScoreSums,
)
from fedelm.federation.site.epoch import Epoch, after, check, handle
from fedelm.federation.site.row_pass import NEGATIVE_COUNT, row_weights
from fedelm.federation.site.spool import Spool
from fedelm.losses import LOSSES, Poisson
from fedelm.model.network import choices, error_scale, expected_targets, log_probabilities
from fedelm.optim.folds import SLICES, Folds
from fedelm.tables.schema import Rows, Schema, labelled, usable
from fedelm.threads import in_order


def score_sums(request: Score, blocks: Iterable[Rows]) -> ScoreSums:
    model, schema, sums = request.model, request.model.schema, request.blank()
    for chosen in blocks:
        rows, complete = chosen[usable(chosen, schema)], labelled(chosen).sum()
        sums.rows[:] += complete, len(chosen) - complete, complete - len(rows)
        scores, T = model.scores(rows), model.encoding.targets(rows)
        if schema.task == "regression":
            sums.errors[:] += np.sum([(model.expected(scores) - T) ** 2, T, T**2], axis=1)
            if sums.log_loss.size:
                require(T.min(initial=0) >= 0, NEGATIVE_COUNT)
                sums.log_loss[:] += Poisson().value(scores, T).sum()
            continue
        truth = rows.targets.astype(np.intp)
        np.add.at(sums.confusion, (np.arange(truth.shape[1]), truth, choices(scores, schema)), 1)
        if model.sharpness:
            sums.log_loss[:] += _surprise(model.log_odds(scores), truth, schema).sum()
            if schema.outputs > len(schema.targets) and (
                model.ranks_by_probability or request.by_probability
            ):
                scores = log_probabilities(model.log_odds(scores), schema)[:, 0]
        edges = [SCORE_EDGES] * schema.outputs if request.edges is None else request.edges
        for histogram, own, score, target in zip(sums.histograms, edges, scores.T, T.T, strict=True):
            np.add.at(histogram, ((target > 0).astype(np.intp), np.searchsorted(own, score, "right")), 1)
    return sums


@handle.register
def _calibrate(request: Calibrate, epoch: Epoch) -> LogLosses:
    prepared, sums = after(epoch.prepared)[0], request.blank()
    schema = prepared.encoding.schema
    check(request.targets == len(schema.targets) and schema.task != "regression")
    for rows, scores in _out_of_fold(request, prepared.folds, epoch):
        truth, weights = rows.targets.astype(np.intp), row_weights(prepared, rows)
        sums.by_sharpness[:] += [
            weights @ _surprise(scores * value, truth, schema) for value in SHARPNESS_GRID
        ]
    return sums


@handle.register
def _count_errors(request: m.CountErrors, epoch: Epoch) -> m.ErrorCounts:
    prepared, sums = after(epoch.prepared)[0], request.blank()
    link = LOSSES[prepared.loss].link
    for rows, scores in _out_of_fold(request, request.folds, epoch):
        expected = expected_targets(scores + prepared.encoding.offsets(rows)[:, None], link)
        errors = (prepared.encoding.targets(rows) - expected) / error_scale(expected, link)
        for histogram, column in zip(sums.histograms, errors.T, strict=True):
            histogram += np.bincount(np.searchsorted(m.ERROR_EDGES, column), rows.weights, len(histogram))
    return sums


def _out_of_fold(
    request: Calibrate | m.CountErrors, folds: Folds, epoch: Epoch
) -> Iterator[tuple[Rows, Array]]:
    """The validation rows, with the scores of the weights that did not train on them."""
    prepared, (neurons, problems, outputs) = after(epoch.prepared)[0], request.Z.shape
    encoding = prepared.encoding
    check((neurons, outputs) == (request.layer.neurons + prepared.intercept, encoding.schema.outputs))
    check(problems in (1, len(folds.trains)) and len(request.layer.weights) == len(encoding.inputs))
    intercept, weights = np.split(request.Z.reshape(neurons, problems * outputs), [int(prepared.intercept)])

    def scored(block: Rows) -> tuple[Rows, Array]:
        rows = block[folds.part_of(block.draw, epoch.holdout) < SLICES]
        scores = request.layer.times(encoding.features(rows), weights) + intercept.sum(axis=0)
        own = folds.part_of(rows.draw, epoch.holdout) % problems
        return rows, scores.reshape(len(rows), problems, outputs)[np.arange(len(rows)), own]

    return in_order(scored, epoch.training_rows(), epoch.resources.threads)


def _surprise(log_odds: Array, truth: Indices, schema: Schema) -> Array:
    """Minus the log probability of the true class, rows x targets."""
    return -np.take_along_axis(log_probabilities(log_odds, schema), truth[:, :, None], axis=2)[:, :, 0]


@handle.register
def _score(request: m.Score, epoch: Epoch) -> m.ScoreSums:
    return score_sums(request, kept_rows(epoch, request.model.schema, request.holdout))


def kept_rows(epoch: Epoch, schema: Schema, holdout: float | None = None) -> Iterator[Rows]:
    """Those that the share holds back, or all. Scores and tables take several passes, and one parsing."""
    if epoch.kept is None or epoch.kept[0] != (schema, holdout):
        blocks = (block if holdout is None else block[block.draw < holdout] for block in epoch.rows(schema))
        epoch.kept = (schema, holdout), Spool(schema, blocks)
    return epoch.kept[1].blocks()
