"""What each row would add to each noisy request: its places in the sums, all different, and its values there.

A row's values must depend on no other row, to the last bit. A matrix product rounds a row according to its
place in the block, and a request's weights could magnify that, so products here are added term by term.
No value of a cell may raise an error.
"""

import math
from collections.abc import Iterable, Iterator
from functools import reduce, singledispatch

import numpy as np
from scipy.special import logit

from fedelm.arrays import Array, Indices
from fedelm.federation.protocol.private import requests as p
from fedelm.losses import private_loss
from fedelm.model.network import Model, choices
from fedelm.tables.schema import Rows, Schema

Entries = tuple[Indices, Array]

COVERAGE = 0.9


def fits(request: p.Noisy, schema: Schema) -> bool:
    """Whether a request suits the proposed columns. It is asked before any row is looked at."""
    numbers, levels = len(schema.numbers), tuple(len(feature.levels) for feature in schema.categories)
    match request:
        case p.NoisyCounts(_, basis, groups):
            classes = len(schema.classes)
            wanted = (numbers, (*levels, classes)) if classes else (numbers + len(schema.targets), levels)
            return (len(basis.knots), basis.levels) == wanted and groups in (1, classes)
        case p.NoisyGradient(_, basis, weights):
            shaped = (len(basis.knots), basis.levels, weights.shape[1]) == (numbers, levels, schema.outputs)
            return shaped and schema.outputs > 0
    return isinstance(request, p.OfModel) and request.model.schema == schema


@singledispatch
def contributions(request: p.Noisy, schema: Schema, rows: Rows) -> Entries:
    raise NotImplementedError


@contributions.register
def _counts(request: p.NoisyCounts, schema: Schema, rows: Rows) -> Entries:
    if not schema.classes:
        places, shares = request.basis(np.hstack([rows.numbers, rows.targets]), rows.levels)
    else:
        classes = rows.targets.astype(np.intp)
        places, shares = request.basis(rows.numbers, np.hstack([rows.levels, classes]))
        places += request.basis.size * classes * (request.groups > 1)
    return places, request.gain * shares


@contributions.register
def _gradient(request: p.NoisyGradient, schema: Schema, rows: Rows) -> Entries:
    places, shares = request.basis(rows.numbers, rows.levels)
    scores = _total(
        request.weights[at] * share[:, None] for at, share in zip(places.T, shares.T, strict=True)
    )
    centres, spreads = request.scaling if schema.task == "regression" else (0, 1)
    residuals = (_observed(rows, schema) - centres) / spreads - private_loss(schema).mean_by_row(scores)
    kept = np.cumsum(request.gains != 0) - 1
    values = (request.gains[places] * shares)[:, :, None] * residuals[:, None, :]
    places = schema.outputs * kept[places][:, :, None] + np.arange(schema.outputs)
    return places.reshape(len(rows), -1), values.reshape(len(rows), -1)


@contributions.register
def _calibration(request: p.NoisyCalibration, schema: Schema, rows: Rows) -> Entries:
    model = request.model
    scores = _scores(model, rows)
    if len(schema.classes) > 2:
        right = choices(scores, schema) == rows.targets
        tops = [
            private_loss(schema).mean_by_row(factor * model.log_odds(scores)).max(axis=1)
            for factor in p.SHARPENINGS
        ]
        return _joined(request, modesty=_everywhere(right - np.column_stack(tops)))
    T = model.encoding.targets(rows)
    if schema.task != "regression":
        return _joined(request, bins=_binned(request.edges, model.log_odds(scores), T))
    errors = np.searchsorted(p.ERROR_KNOTS, T - scores) + (len(p.ERROR_KNOTS) + 1) * np.arange(schema.outputs)
    bins = _binned(request.edges, scores, np.clip(T / p.WIDEST, -1, 1))
    return _joined(request, bins=bins, errors=(errors, np.ones(errors.shape)))


@contributions.register
def _scored(request: p.NoisyScores, schema: Schema, rows: Rows) -> Entries:
    model = request.model
    scores, T = _scores(model, rows), model.encoding.targets(rows)
    if schema.task == "regression":
        low, high = model.interval(scores, COVERAGE) if model.errors else (np.nan, np.nan)
        wide = np.array([model.expected(scores) - T, T]) / p.WIDEST
        bounded, covered = np.clip(wide, -1, 1), (low <= rows.targets) & (rows.targets <= high)
        moments = [np.ones_like(T), *bounded, *bounded**2, covered, (bounded != wide).any(axis=0)]
        return _joined(request, moments=_everywhere(np.stack(moments, axis=2).reshape(len(rows), -1)))
    P, outcomes, labels = private_loss(schema).mean_by_row(model.log_odds(scores)), T > 0, len(schema.targets)
    chosen = choices(scores, schema) if request.threshold is None else request.threshold <= P
    truth, several = rows.targets.astype(np.intp), schema.outputs > labels
    hits = 2 * (max(len(schema.classes), 2) * np.arange(labels) + truth) + (chosen == truth)
    likelihoods = np.take_along_axis(P, truth, axis=1) if several else np.where(outcomes, P, 1 - P)
    surprises = np.minimum(-np.log(likelihoods) / p.WORST_SURPRISE, 1)
    losses = [_total(np.square(P - outcomes).T) / (2 if several else labels), _total(surprises.T) / labels]
    return _joined(
        request,
        bins=_binned(request.edges, logit(P), T),
        hits=(hits, np.ones(hits.shape)),
        losses=_everywhere(np.column_stack(losses)),
    )


def _total(terms: Iterable[Array]) -> Array:
    return reduce(np.add, terms)


def _observed(rows: Rows, schema: Schema) -> Array:
    return 1.0 * (rows.targets == np.arange(schema.outputs)) if len(schema.classes) > 2 else rows.targets


def _scores(model: Model, rows: Rows) -> Array:
    """As `Model.scores`."""
    H = model.layer(model.encoding.features(rows), _product)
    return _product(H, model.weights, model.intercept + np.array(model.tilt or 0))


def _product(left: Array, right: Array, start: Array | float = 0.0) -> Array:
    total = start + np.zeros((len(left), right.shape[1]))
    for column, row in zip(left.T, right, strict=True):
        total += column[:, None] * row
    return total


def _everywhere(values: Array) -> Entries:
    return np.broadcast_to(np.arange(values.shape[1]), values.shape), values


def _binned(edges: Array, predictions: Array, targets: Array) -> Entries:
    places = 2 * (np.searchsorted(edges, predictions) + (len(edges) + 1) * np.arange(targets.shape[1]))
    return np.hstack([places, places + 1]), np.hstack([np.ones_like(targets), targets])


def _joined(request: p.OfModel, **parts: Entries) -> Entries:
    def placed() -> Iterator[Entries]:
        start = 0
        for name, (shape, gain) in request.parts.items():
            yield start + parts[name][0], gain * parts[name][1]
            start += math.prod(shape)

    places, values = zip(*placed(), strict=True)
    return np.hstack(places), np.hstack(values)
