"""Why a row got its prediction: how far each column moves its scores from those with a typical value there.

For a linear model that is the coefficient times the distance from the mean, and the shifts add up exactly.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.errors import require
from fedelm.features.encoding import feature_names
from fedelm.tables.schema import Rows, in_blocks

if TYPE_CHECKING:
    from fedelm.model.network import Model

Names = np.ndarray[Any, np.dtype[np.object_]]


def unit_of_shifts(model: "Model") -> str:
    schema = model.schema
    if schema.task != "regression":
        return "log odds" if model.sharpness else "score"
    if model.link == "log":
        return "log rate"
    return f"units of {schema.targets[0]}" if len(schema.targets) == 1 else "spreads of the targets"


def shifts(model: "Model", rows: Rows) -> Iterator[tuple[int, Array]]:
    """For each feature in use, its index and its shifts, rows x outputs."""
    encoding, schema, layer = model.encoding, model.schema, model.layer
    owners = np.array(feature_names(schema, encoding.inputs), dtype=object)
    typical = np.array([(item.mean - item.centre) / item.spread for item in encoding.inputs])
    scale = model.sharpness or (encoding.target_spreads if schema.outputs == 1 else 1.0)
    X = encoding.features(rows)
    scores = layer.times(X, model.weights)
    for index, feature in enumerate(schema.features):
        if (own := owners == feature.name).any():
            kept, X[:, own] = X[:, own], typical[own]
            shift = (scores - layer.times(X, model.weights)) * np.asarray(scale)
            X[:, own] = kept
            if schema.outputs > len(schema.targets):  # What moves all classes alike moves none.
                shift -= shift.mean(axis=1, keepdims=True)
            yield index, shift


def reasons_for(model: "Model", rows: Rows, count: int) -> tuple[Names, Array]:
    """The columns that moved each row most, and by how much. Both are rows x targets x `count`.

    Among several classes it is the predicted one whose score counts. A column without effect is no reason,
    and leaves None and NaN.
    """
    schema = model.schema
    require(count >= 1, "--reasons is a number of columns, at least 1.")
    count, targets = min(count, len(schema.features)), len(schema.targets)
    found = [_largest(model, block, count) for block in in_blocks(rows)]
    places = np.concatenate([np.empty((0, targets, count), np.intp), *(part[0] for part in found)])
    sizes = np.concatenate([np.empty((0, targets, count)), *(part[1] for part in found)])
    if targets > 1:
        sizes *= np.array(model.encoding.target_spreads)[:, None]
    names = np.array([*(feature.name for feature in schema.features), None], dtype=object)
    return names[np.where(sizes == 0, -1, places)], np.where(sizes == 0, np.nan, sizes)


def _largest(model: "Model", rows: Rows, count: int) -> tuple[Indices, Array]:
    schema = model.schema
    table = np.zeros((len(rows), len(schema.targets), len(schema.features)))
    chosen = model.scores(rows).argmax(axis=1)[:, None] if schema.outputs > len(schema.targets) else None
    for index, shift in shifts(model, rows):
        table[:, :, index] = shift if chosen is None else np.take_along_axis(shift, chosen, axis=1)
    places = np.argsort(-np.abs(table), axis=2, kind="stable")[:, :, :count]
    return places, np.take_along_axis(table, places, axis=2)
