"""What a site adds up over its rows, for a model's scores."""

from collections.abc import Iterable

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.errors import ProtocolError
from fedelm.features.random_layer import with_intercept
from fedelm.federation.protocol import messages as m
from fedelm.federation.protocol.messages import (
    AUC_BINS,
    SHARPNESS_GRID,
    Calibrate,
    LogLosses,
    Prepare,
    Score,
    ScoreSums,
)
from fedelm.federation.site.epoch import Epoch, after, handle
from fedelm.federation.site.row_pass import row_weights
from fedelm.model.network import choices, log_probabilities
from fedelm.optim.folds import SLICES
from fedelm.optim.linear import times
from fedelm.tables.schema import Rows, Schema, labelled, usable


def score_sums(request: Score, blocks: Iterable[Rows]) -> ScoreSums:
    model, schema, sums = request.model, request.model.schema, request.blank()
    for block in blocks:
        chosen = block if request.holdout is None else block[block.draw < request.holdout]
        rows, complete = chosen[usable(chosen, schema)], labelled(chosen).sum()
        sums.rows[:] += complete, len(chosen) - complete, complete - len(rows)
        scores, T = model.scores(rows), model.encoding.targets(rows)
        if schema.task == "regression":
            sums.errors[:] += np.sum([(scores - T) ** 2, T, T**2], axis=1)
            continue
        truth = rows.targets.astype(np.intp)
        np.add.at(sums.confusion, (np.arange(truth.shape[1]), truth, choices(scores, schema)), 1)
        if model.sharpness:
            sums.log_loss[:] += _surprise(scores * np.array(model.sharpness), truth, schema).sum()
        # Scores cluster between the codes -1 and +1; the arctangent gives the tails bins too.
        bins = ((np.arctan(scores) / np.pi + 0.5) * (AUC_BINS - 1)).astype(np.intp)
        np.add.at(sums.histograms, (np.arange(schema.outputs), (T > 0).astype(np.intp), bins), 1)
    return sums


def log_losses(request: Calibrate, prepared: Prepare, blocks: Iterable[Rows], holdout: float) -> LogLosses:
    encoding, folds, sums = prepared.encoding, prepared.folds, request.blank()
    schema = encoding.schema
    shape = (request.layer.neurons + prepared.intercept, len(folds.trains), schema.outputs)
    if (request.Z.shape, request.targets) != (shape, len(schema.targets)) or schema.task == "regression":
        raise ProtocolError("The weights to calibrate do not fit this run.")
    for block in blocks:
        rows = block[folds.part_of(block.draw, holdout) < SLICES]
        H = with_intercept(request.layer(encoding.features(rows)), prepared.intercept)
        scores = times(H, request.Z)[np.arange(len(rows)), folds.judged[folds.part_of(rows.draw, holdout)]]
        truth, weights = rows.targets.astype(np.intp), row_weights(prepared, rows)
        sums.by_sharpness[:] += [
            weights @ _surprise(scores * value, truth, schema) for value in SHARPNESS_GRID
        ]
    return sums


def _surprise(log_odds: Array, truth: Indices, schema: Schema) -> Array:
    """Minus the log probability of the true class, rows x targets."""
    return -np.take_along_axis(log_probabilities(log_odds, schema), truth[:, :, None], axis=2)[:, :, 0]


@handle.register
def _calibrate(request: m.Calibrate, epoch: Epoch) -> m.LogLosses:
    return log_losses(request, after(epoch.prepared)[0], epoch.training_rows(), epoch.holdout)


@handle.register
def _score(request: m.Score, epoch: Epoch) -> m.ScoreSums:
    return score_sums(request, epoch.rows(request.model.schema))
