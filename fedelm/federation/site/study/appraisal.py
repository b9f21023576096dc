"""A site's sums for judging a finished model's calibration, and for explaining it."""

from collections.abc import Iterable, Iterator
from itertools import groupby

import numpy as np
from scipy.special import expit

from fedelm.arrays import Array
from fedelm.features.encoding import Encoding
from fedelm.federation.protocol.scoring import without_targets
from fedelm.federation.protocol.study import Appraisal, Appraise, Explain, Explained, Setting
from fedelm.federation.site.pools import averaged, by_lot
from fedelm.federation.site.scoring import judged_rows, kept_rows
from fedelm.federation.site.site import Site, answers
from fedelm.layers.variations import MOST_VARIANTS, Variation, changes, stretches
from fedelm.model.network import Model
from fedelm.model.odds import against_the_rest
from fedelm.model.summary import INTERVAL
from fedelm.tables import hashing
from fedelm.tables.schema import Rows, usable
from fedelm.threads import in_order


@answers(Appraise)
def _appraise(request: Appraise, site: Site) -> Appraisal:
    return appraisal(request, judged_rows(site, request))


def appraisal(request: Appraise, blocks: Iterable[Rows]) -> Appraisal:
    model, sums = request.model, request.blank()
    for block in by_lot(blocks, model.schema):
        rows = block[usable(block, model.schema)]
        scores = model.scores(rows)
        predicted = _predictions(model, scores)
        observed = (
            rows.targets if model.schema.task == "regression" else (model.encoding.targets(rows) + 1) / 2
        )
        sums.rows[0] += len(rows)
        sums.totals[:, :2] += (rows.weights @ np.array([predicted - observed, (predicted - observed) ** 2])).T
        if model.errors:
            low, high = model.interval(scores, INTERVAL)
            sums.totals[:, 2] += rows.weights @ ((low <= observed) & (observed <= high))
        for output, own in enumerate(predicted.T):
            groups = np.searchsorted(request.edges[output], own, "right")
            seen = observed[:, output]
            if request.edges.size and rows.lot.any():
                seen = own + averaged(rows, own, seen - own)
            terms = rows.weights, rows.weights * own, rows.weights * seen
            for totals, values in zip(sums.groups[output], terms, strict=True):
                totals += np.bincount(groups, values, len(totals))
        if request.lines.size:
            sums.fits[:] += _fits(request.lines, against_the_rest(model, scores), observed, rows.weights)
    return sums


def _fits(lines: Array, log_odds: Array, outcomes: Array, weights: Array) -> Array:
    z = log_odds[:, :, None]
    fitted = expit(lines[:, :, 0] + lines[:, :, 1] * z)
    error, weight = outcomes[:, :, None] - fitted, fitted * (1 - fitted)
    return np.tensordot(weights, np.stack([error, error * z, weight, weight * z, weight * z**2], axis=3), 1)


def _predictions(model: Model, scores: Array) -> Array:
    """Rows x outputs: values in the targets' units, or probabilities, or else the bare scores."""
    if model.schema.task == "regression":
        return model.decide(scores)
    return model.probabilities(scores)[:, -model.schema.outputs :] if model.sharpness else scores


@answers(Explain)
def _explain(request: Explain, site: Site) -> Explained:
    model, sums = request.model, request.blank()
    schema, sample = without_targets(model.schema), []
    for block in kept_rows(site, schema):
        # A group's rows share a draw, and a sample of whole groups might be only a few people.
        draw = hashing.draw(list(map(hashing.number_tokens, (block.draw, *block.numbers.T))))
        sample.append(block[draw < request.share])
        sums.rows[:] += len(block), len(sample[-1])
        if sum(map(len, sample)) >= len(block):  # A call for each setting is too dear for a few rows.
            _add(sums, request, Rows.joined(schema, sample), site.resources.threads)
            sample = []
    _add(sums, request, Rows.joined(schema, sample), site.resources.threads)
    return sums


def _add(sums: Explained, request: Explain, rows: Rows, threads: int) -> None:
    if not len(rows):
        return
    model, encoding = request.model, request.model.encoding
    variations, outputs = list(_variations(encoding, request.settings, rows[:1])), model.schema.outputs

    def totals(part: slice) -> tuple[Array, Array]:
        own = rows[part]
        moved = model.outputs(own)[:, None] + changes(
            model.layer, model.weights, encoding.features(own), variations
        )
        predictions = _predictions(model, model.scores_of(moved.reshape(-1, outputs))).reshape(moved.shape)
        return np.abs(model.shifts(own)).mean(axis=2).sum(axis=0), predictions.sum(axis=0)

    parts = stretches(len(rows), model.layer, outputs, max(len(request.settings), len(sums.shifts)))
    for shifts, predictions in in_order(totals, parts, threads):
        sums.shifts[:] += shifts
        sums.predictions[:] += predictions


def _variations(encoding: Encoding, settings: Iterable[Setting], row: Rows) -> Iterator[Variation]:
    """The inputs that the settings give. No other column bears on those, so any row will do."""
    kinds, places = np.array([(item.of_numbers, item.column) for item in encoding.inputs]).reshape(-1, 2).T
    for (of_numbers, columns), group in groupby(settings, lambda each: (each.of_numbers, each.columns)):
        values = np.array([each.values for each in group], dtype=float)
        copies = row[np.zeros(len(values), np.intp)]
        (copies.numbers if of_numbers else copies.levels)[:, columns] = values
        inputs = np.flatnonzero((kinds == of_numbers) & np.isin(places, columns))
        parts = np.split(
            encoding.features(copies)[:, inputs], range(MOST_VARIANTS, len(values), MOST_VARIANTS)
        )
        yield from (Variation(inputs, part) for part in parts)
