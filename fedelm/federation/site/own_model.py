"""A site's own model: the shared one, corrected on the site's rows as far as those clearly advise.

Training, a stream's updates and `fedelm adapt` all come here. Nothing of it is sent. But the file may be
passed on, so nothing is fitted to a class or a value that only a few of the site's people have.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import combinations, pairwise, product
from typing import cast

import numpy as np

from fedelm.arrays import Array, Indices, Mask, ratio
from fedelm.features.encoding import Encoding
from fedelm.federation.protocol.classes import in_columns
from fedelm.federation.protocol.rounds import Prepare
from fedelm.federation.site.cells import counting
from fedelm.federation.site.own_baseline import own_baseline
from fedelm.federation.site.people import People
from fedelm.federation.site.row_pass import encoded
from fedelm.layers import LAYERS
from fedelm.layers.forest import HELD
from fedelm.layers.hidden import with_intercept
from fedelm.layers.rules import Rules
from fedelm.losses import Loss, loss_for, weighs_rows
from fedelm.model.findings import FEWEST
from fedelm.model.intervals import Band, Errors, bands_for
from fedelm.model.network import Model, scaled_errors
from fedelm.model.summary import Fitted, Origin, RowCounts, Summary
from fedelm.optim.folds import SLICES, Folds
from fedelm.optim.pulled import STRETCHES, Correction, Pulled, lead
from fedelm.options import LossName
from fedelm.tables.schema import Rows

ROWS_NEEDED: dict[Fitted, int] = {"intercept": 5, "calibration": 31, "columns": 51, "neurons": 150}
"""What a site may fit anew, in order."""
RICHER, CLEAR = 1.0, 1.65
"""The standard errors by which a model must beat a plainer one of the site's, and the shared one."""
WORTH = 0.002
"""It must also save this share of the shared model's loss."""
APART = 0.2
"""If the columns and neurons save this share of the loss, the site may do better still by training alone."""
AMPLE = 1000
"""So may a site with this many rows, unless recalibrating has saved that share, or the shared forest is a
lone one: that has had rows enough to tell the sites apart."""
RARE = 0.01
"""Classes of a few people are left out of the fit, up to this share of rows. More allow only an intercept."""
CELLS = 2**23
"""The fit holds about this many numbers of H. A site with more rows takes an even sample."""
WIDEST, PAIRED = 250, 8
"""The most features of a block, and the most columns whose pieces and pairs are among them."""
REACH = 5.0
"""A column's ramp ends this many deviations from the site's mean."""
KNOTS = np.linspace(-2.4, 2.4, 9)
"""In deviations too: the ends of its pieces."""
LEAST_SPREAD = 0.1
"""Standardising enlarges no feature more than this would, so that a rare level is pulled harder."""


@dataclass(frozen=True)
class Sample:
    """The rows that a site fits on."""

    rows: Rows
    forest: Array | None
    """The values of a forest that grew on them, each from trees that never saw its row."""
    count: int
    """All the site's training rows."""


def setup_of(model: Model) -> Prepare:
    """As much of its training's as the forest's values need."""
    loss = cast(LossName, model.summary.options.loss)
    return Prepare(model.encoding, model.layer, True, loss, (), Folds.NONE, "nothing")


def sample(
    model: Model, blocks: Callable[[], Iterable[Rows]], holdout: float, setup: Prepare | None
) -> Sample:
    """Give the `setup` of the model's training if these rows took part in it."""
    schema, forest = model.schema, model.layer.forest if setup else None

    def training() -> Iterable[Rows]:
        return (rows[rows.draw >= holdout] for rows in counting(blocks(), schema))

    count = sum(map(len, training()))
    width = model.neurons_kept + min(len(model.encoding.inputs), WIDEST) + 200 + 20 * schema.outputs
    stride = 1 + int(count * (HELD if forest and forest.is_lone else 1) * width / CELLS)
    honest = (rows[forest.unseen(rows.draw, holdout)] if forest else rows for rows in training())
    rows = Rows.joined(schema, (rows[::stride] for rows in honest))
    if not (setup and forest):
        return Sample(rows, None, count)
    return Sample(
        rows, encoded(replace(setup, encoding=model.encoding, layer=model.layer), rows, holdout)[1], count
    )


def own_model(
    shared: Model, own: Sample, name: str, holdout: float, alone: Callable[[], Model | None]
) -> Model | None:
    """None if the shared model is as good. Where training `alone` may do better, that is tried too."""
    rows, layer, schema = own.rows, shared.layer, shared.schema
    rare = np.asarray(_in_thin_cells(rows.targets, rows).any(axis=1) & (schema.task != "regression"))
    if schema.outputs > len(schema.targets) and rare.sum() <= RARE * len(rows):
        own = replace(
            own, rows=(rows := rows[~rare]), forest=None if own.forest is None else own.forest[~rare]
        )
        rare = rare[~rare]
    lone = layer.forest and layer.forest.is_lone
    # A group's rows share their draw, and rows in time are ordered by it.
    stretches = np.searchsorted(np.sort(rows.draw), rows.draw) * STRETCHES // max(len(rows), 1)
    allowed = [fitted for fitted, least in ROWS_NEEDED.items() if own.count >= least]
    allowed = allowed[:1] if rare.any() else allowed
    if (
        not allowed
        or len(set(stretches // SLICES)) < 3
        or _in_thin_cells(np.zeros((len(rows), 1)), rows).any()
    ):
        return None
    if shared.baseline:
        scores = layer.times(shared.encoding.features(rows), shared.weights, own.forest)[:, 0]
        if not (rebased := own_baseline(shared, rows, scores)):
            return None
        origin = Origin(shared.fingerprint, "baseline", rebased[1])
        return replace(rebased[0], summary=_summary(shared, own, name, holdout, origin))
    X, T, weights = shared.encoding.features(rows), shared.encoding.targets(rows), _weights(shared, rows)
    loss, S = _loss(shared), layer.times(X, shared.weights, own.forest)
    X = _without_exceptions(shared.encoding.features(_in_common_levels(rows)), rows)
    wide, columns, neurons = _widened(shared, X, S)
    H, places = wide.layer(X), np.concatenate([columns, neurons])
    if own.forest is not None:
        H[:, len(layer.biases) : layer.first_rule] = own.forest
    F, centres, spreads = _standardised([S, _without_exceptions(H[:, places], rows)])
    ends = np.cumsum([1, S.shape[1], len(columns), len(neurons)])[: len(allowed)].tolist()

    scale, offsets = np.array(shared.sharpness or 1.0), shared.encoding.offsets(rows)[:, None]
    S = (S + shared.intercept + offsets) * scale
    losses = loss.value(S, T)
    found = list(Pulled(loss, S, T, weights, stretches).by_block(F, ends))
    fitted, best = allowed[0], found[0]
    for richer, other in zip(allowed, found, strict=True):
        if lead(best.losses - other.losses, weights, stretches) > RICHER:
            fitted, best = richer, other
    gain = 1 - float(ratio(weights @ best.losses, weights @ losses))
    clear = gain >= WORTH and lead(losses - best.losses, weights, stretches) >= CLEAR

    recalibrated = weights @ found[:2][-1].losses
    apart = clear and allowed[-1] == "neurons" and weights @ best.losses < (1 - APART) * recalibrated
    ample = own.count >= AMPLE and recalibrated > (1 - APART) * (weights @ losses) and not lone
    if (apart or ample) and (model := alone()) and _comparable(model, shared):
        theirs = _validated(
            model,
            in_columns(rows, schema, model.schema),
            holdout,
            Pulled(loss, offsets + 0 * T, T, weights, stretches),
        )
        if lead((best.losses if clear else losses) - theirs, weights, stretches) > (0 if clear else RICHER):
            origin = Origin(shared.fingerprint, "alone", 1 - float(weights @ theirs / (weights @ losses)))
            return replace(model, summary=replace(model.summary, site_names=(name,), origin=origin))
    if not clear:
        return None

    D = np.pad(best.D, [(0, F.shape[1] - len(best.D)), (0, 0)]) / scale
    slopes, outputs = D[1:] / spreads[:, None], S.shape[1]
    Z = wide.weights + wide.weights @ slopes[:outputs]
    Z[places] += slopes[outputs:]
    kept = np.asarray(Z.any(axis=1))
    model = replace(
        shared,
        encoding=_with_range_of(rows, shared.encoding),
        layer=wide.layer.keeping(kept),
        weights=Z[kept],
        intercept=shared.intercept + D[0] - centres @ slopes,
        summary=_summary(shared, own, name, holdout, Origin(shared.fingerprint, fitted, gain)),
    )
    return replace(model, errors=_errors(model, best, T)) if shared.errors else model


def _in_thin_cells(codes: Array | Indices, rows: Rows) -> Mask:
    """Rows x columns: whether only a few people have that code in the column."""
    found = np.zeros(codes.shape, bool)
    for out, own in zip(found.T, codes.T, strict=True):
        cells = np.unique(own, return_inverse=True)[1]
        (people := People(len(cells))).add(cells, rows.person)
        out[:] = people.counts[cells] < FEWEST
    return found


def _in_common_levels(rows: Rows) -> Rows:
    """A rare level counts as the commonest. Merely left out, it would be what the others leave."""
    commonest = np.array([np.bincount(own + 1).argmax() - 1 for own in rows.levels.T], np.intp)
    return replace(rows, levels=np.where(_in_thin_cells(rows.levels, rows), commonest, rows.levels))


def _without_exceptions(F: Array, rows: Rows) -> Array:
    """A feature in which all but a few people are alike becomes constant."""
    usual, people = np.median(F, axis=0), People(F.shape[1])
    people.add_marked(np.abs(F - usual) > 1e-9, rows.person)
    return np.where(people.counts < FEWEST, usual, F)


def _summary(shared: Model, own: Sample, name: str, holdout: float, origin: Origin) -> Summary:
    return Summary(
        options=replace(shared.summary.options, holdout=holdout),
        site_names=(name,),
        rows=RowCounts(own.count, 0, 0),
        date=datetime.now(UTC).date().isoformat(),
        origin=origin,
    )


def _loss(model: Model) -> Loss:
    """Whatever trained it, a model that has log odds is corrected on those."""
    name = model.summary.options.loss
    return loss_for("logistic" if model.sharpness else "squared" if name == "auto" else name, model.schema)


def _weights(model: Model, rows: Rows) -> Array:
    weights, options = rows.weights, model.summary.options
    if options.class_weight and weighs_rows(options.loss) and not model.tilt:
        classes = rows.targets[:, 0].astype(np.intp)
        weights = weights / np.bincount(classes, weights)[classes]
    return np.asarray(weights / weights.mean())


def _widened(model: Model, X: Array, S: Array) -> tuple[Model, Indices, Indices]:
    """The same model with more neurons, of weight zero; and the places of the columns and of the others.

    Pruning has dropped what did not help all sites, so each column comes back: whole, in halves, in pieces
    and in pairs. A regression stays one.
    """
    layer, none = model.layer, np.zeros(0, np.intp)
    strongest = np.argsort(-np.linalg.norm(model.weights, axis=1), kind="stable")[:WIDEST]
    if LAYERS[model.summary.options.layer].has_coefficients:
        return model, strongest, none
    roles = np.array([item.role for item in model.encoding.inputs], dtype=str)
    means, spreads = X.mean(axis=0), X.std(axis=0)
    ties = ratio(np.linalg.norm(X.T @ (S - S.mean(axis=0)), axis=1), spreads)
    order = np.argsort(-ties, kind="stable")
    inputs = order[(np.ptp(X, axis=0) > 0)[order] & (roles[order] != "code")][:WIDEST]
    starts = np.where(roles == "number", means - REACH * spreads, X.min(axis=0))
    ends = np.where(roles == "number", means + REACH * spreads, X.max(axis=0))
    numbers = inputs[roles[inputs] == "number"][: WIDEST // 5]
    halves = [[(at, means[at], (means[at] + end[at]) / 2) for end in (starts, ends)] for at in numbers]
    pieces = [
        (at, *means[at] + spreads[at] * np.array(piece))
        for at in numbers[:PAIRED]
        for piece in pairwise(KNOTS)
    ]
    pairs = np.reshape([list(product(*two)) for two in combinations(halves[:PAIRED], 2)], (-1, 2, 3))
    products = Rules.of_ramps(pairs[:, 0], REACH)
    products.conditions[:, 1] = pairs[:, 1]
    rules = Rules.of_ramps(np.column_stack([inputs, starts[inputs], ends[inputs]]))
    rules += Rules.of_ramps(np.reshape(halves, (-1, 3))) + Rules.of_ramps(np.array(pieces)) + products
    wide = replace(
        model,
        layer=replace(layer, rules=layer.rules + rules if layer.rules else rules),
        weights=np.pad(model.weights, [(0, len(rules)), (0, 0)]),
    )
    columns, others = np.split(layer.neurons + np.arange(len(rules)), [len(inputs)])
    return wide, columns, np.append(strongest, others)


def _comparable(alone: Model, shared: Model) -> bool:
    """Whether it knows the same classes, and has an honest value for each row that was sampled."""
    lone = alone.layer.forest and alone.layer.forest.is_lone
    return not lone and alone.schema.classes == shared.schema.classes


def _validated(alone: Model, rows: Rows, holdout: float, anew: Pulled) -> Array:
    """Each row's loss under a model that trained on them, with its weights fitted `anew` without its fold."""
    layer, (X, forest) = alone.layer, encoded(setup_of(alone), rows, holdout)
    F = _standardised([forest, layer.rules(X) if layer.rules else X[:, :0], layer.dense(X)])[0]
    ends = np.cumsum([1, forest.shape[1], len(layer.rules or ()), len(layer.biases)])
    return list(anew.by_block(F, np.unique(ends).tolist()))[-1].losses


def _standardised(blocks: list[Array]) -> tuple[Array, Array, Array]:
    """The features behind a column of ones; and their centres and spreads."""
    F = np.hstack(blocks)
    centres, spreads = F.mean(axis=0), np.hypot(F.std(axis=0), LEAST_SPREAD)
    return with_intercept((F - centres) / spreads, True), centres, spreads


def _with_range_of(rows: Rows, encoding: Encoding) -> Encoding:
    """An end that was natural at the other sites is none if this one's targets pass it."""
    if not encoding.ranges:
        return encoding
    holds = zip(
        rows.targets.min(axis=0) >= encoding.ends[0],
        rows.targets.max(axis=0) <= encoding.ends[1],
        strict=True,
    )
    ranges = zip(encoding.ranges, holds, strict=True)
    return replace(
        encoding, ranges=tuple((low if a else None, high if b else None) for (low, high), (a, b) in ranges)
    )


def _errors(model: Model, best: Correction, T: Array) -> Errors:
    expected, errors = scaled_errors(model.encoding, T, best.scores, model.link)
    count, levels = bands_for(len(T))
    return tuple(
        tuple(
            Band(
                float(np.median(own[band])), tuple(np.quantile(made[band], levels, method="nearest").tolist())
            )
            for band in np.array_split(np.argsort(own), count)
        )
        for own, made in zip(expected.T, errors.T, strict=True)
    )
