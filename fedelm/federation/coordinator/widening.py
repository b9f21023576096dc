"""Taking into a stream what its first rows lacked: a class, a level, or a column's values.

The new inputs and their neurons are zero on all the earlier rows, so those are not needed again.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise
from operator import attrgetter

import numpy as np
import scipy.linalg
import scipy.special

from fedelm.arrays import Array
from fedelm.features.encoding import Encoding, Input, possible_inputs
from fedelm.features.pooled import QUANTILES
from fedelm.federation.coordinator.checkpoint import StreamRecord
from fedelm.federation.coordinator.plan import Plan
from fedelm.federation.protocol.classes import places, widened_weights
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import Rules
from fedelm.tables.cells.words import keyed, keys_of
from fedelm.tables.description import Column
from fedelm.tables.schema import EMPTY, Feature, Schema

MOST_WOKEN = 200
"""A layer gains no more neurons than this, whatever new levels keep coming."""
KNOTS = 0.0, 1.0, 8.0
"""A new number gets a ramp between each two of these, in spreads, on either side of zero."""
GAIN = 4.0
"""One neuron must do for a new input what many do for each of the others."""

_KEY = attrgetter("role", "column", "level")


def with_classes(plan: Plan, classes: tuple[str, ...]) -> Plan:
    """Under balanced weights, a late class gets the average row's."""
    run, statistics, sharpness = plan.run, plan.run.statistics, plan.sharpness
    old = statistics.encoding.schema
    new = replace(old, classes=classes)

    def widened(weights: tuple[float, ...]) -> tuple[float, ...]:
        wide = np.ones(len(classes))
        wide[places(old.classes, classes)] = weights or 1
        return tuple(wide.tolist()) if weights else ()

    statistics = replace(
        statistics,
        encoding=Encoding(new, statistics.encoding.inputs, (0.0,) * new.outputs, (1.0,) * new.outputs),
        class_weights=widened(statistics.class_weights),
        decision_weights=widened(statistics.decision_weights),
        classes=None,
    )
    assert plan.Z is not None
    Z = widened_weights(plan.Z, old, new, run.intercept)
    if run.loss.link == "logit":
        Z /= 2 if old.outputs == 1 else 1
    elif sharpness and old.outputs == 1:
        # One score becomes two of opposite sign, which lie twice as far apart.
        sharpness = (sharpness[0] / 2,)
    return replace(plan, run=replace(run, statistics=statistics), Z=Z, sharpness=sharpness)


def with_columns(record: StreamRecord, columns: Iterable[Column]) -> StreamRecord:
    """Given what the sites describe as new. `woken` names the columns that have entered."""
    for column in columns:
        schema, inputs = _inputs_for(column, record)
        known = set(map(_KEY, _moved(record.statistics.encoding, schema)))
        inputs = [item for item in inputs if _KEY(item) not in known][: max(MOST_WOKEN - record.added, 0)]
        if inputs:
            record = replace(_with_inputs(record, schema, inputs), woken=(*record.woken, column.name))
    return record


def _inputs_for(column: Column, record: StreamRecord) -> tuple[Schema, list[Input]]:
    encoding, name = record.statistics.encoding, column.name
    schema, features = encoding.schema, {feature.name: feature for feature in encoding.schema.features}
    empty = [each for each in schema.left_out if (each.name, each.reason) == (name, EMPTY)]
    feature = Feature(name, "number" if column.scale else "category") if empty else features.get(name)
    if not feature or feature.kind != column.kind:
        return schema, []
    field = schema.options.field(name)
    levels = dict(zip(keys_of(feature.levels, field), feature.levels, strict=True))
    levels |= {key: level for key, level in keyed(column.levels, field).items() if key not in levels}
    features[name] = feature = replace(feature, levels=tuple(levels.values()))
    left_out = tuple(each for each in schema.left_out if each not in empty)
    schema = replace(schema, features=tuple(features.values()), left_out=left_out)
    if not column.scale:
        named = map(list(levels).index, keyed(column.levels, field))
        return schema, [Input("level", schema.categories.index(feature), level) for level in named]
    place, (centre, spread) = schema.numbers.index(name), column.scale
    centre += 0 if empty else float(record.statistics.columns[0, 2 * place])
    inputs = [Input("number", place, 0, centre, centre, spread)] * (place != encoding.exposure)
    flagged = bool(empty) and schema.options.missing_flags
    return schema, inputs + [Input("number missing", place, 0, 1.0, 1.0)] * flagged


def _moved(encoding: Encoding, schema: Schema, inputs: tuple[Input, ...] | None = None) -> list[Input]:
    """The same inputs under a wider schema, where "other" comes after more levels."""
    old, new = encoding.schema.categories, schema.categories
    return [
        replace(item, level=len(new[item.column].levels))
        if item.role == "level" and item.level == len(old[item.column].levels)
        else item
        for item in (encoding.inputs if inputs is None else inputs)
    ]


def _with_inputs(record: StreamRecord, schema: Schema, inputs: list[Input]) -> StreamRecord:
    old, encoding, count = record.statistics, record.statistics.encoding, len(inputs)
    earlier = map(_KEY, _moved(encoding, schema, possible_inputs(encoding.schema)))
    known = dict(zip(earlier, old.columns.T.tolist(), strict=False))
    known |= {_KEY(item): [item.mean, item.spread] for item in inputs}
    columns = np.transpose([known.get(_KEY(item), [0, 0]) for item in possible_inputs(schema)])
    normal = np.tile(scipy.special.ndtri(QUANTILES), (count, 1))
    statistics = replace(
        old,
        encoding=replace(encoding, schema=schema, inputs=(*_moved(encoding, schema), *inputs)),
        columns=np.hstack([columns, old.columns[:, -len(schema.targets) :]]),
        means=_padded(old.means, count),
        variances=np.append(old.variances, np.ones(count)),
        distributions=old.distributions
        and replace(old.distributions, quantiles=np.vstack([old.distributions.quantiles, normal])),
    )
    layer = _with_neurons(record.layer, inputs)
    added, covariance = layer.neurons - record.layer.neurons, record.covariance
    return replace(
        record,
        statistics=statistics,
        covariance=None if covariance is None else scipy.linalg.block_diag(covariance, np.eye(count)),
        layer=layer,
        Z=_padded(record.Z, added),
        added=record.added + added,
    )


def _with_neurons(layer: HiddenLayer, inputs: list[Input]) -> HiddenLayer:
    count = len(inputs)
    if layer.activation == "linear" and layer.rules is None:
        weights = scipy.linalg.block_diag(layer.weights, np.eye(count))
        return replace(layer, weights=weights, biases=_padded(layer.biases, count))
    sides = {"number": (1, -1), "level": (1,), "number missing": (-1,)}
    ramps = np.array(
        [
            (place, side * start, side * end)
            for place, item in enumerate(inputs, len(layer.weights))
            for side in sides[item.role]
            for start, end in pairwise(KNOTS if item.role == "number" else (0, 1))
        ]
    )
    rules = Rules.of_ramps(ramps, GAIN * np.abs(ramps[:, 2] - ramps[:, 1]))
    return replace(
        layer,
        weights=_padded(layer.weights, count),
        warp=None if layer.warp is None else _padded(layer.warp, count),
        rules=layer.rules + rules if layer.rules else rules,
    )


def _padded(array: Array, count: int) -> Array:
    return np.concatenate([array, np.zeros((count, *array.shape[1:]))])
