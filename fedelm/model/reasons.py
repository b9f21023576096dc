"""Why a row got its prediction: how far each column moves its scores from those with a typical value there.

For a linear model that is the coefficient times the distance from the mean, and the shifts add up exactly.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.features.encoding import Encoding, feature_names
from fedelm.tables.schema import Rows, Schema


def column_shifts(
    encoding: Encoding, network: Callable[[Array], Array], scale: Array, rows: Rows
) -> Iterator[tuple[int, Array]]:
    """For each feature in use, its index and its shifts, rows x outputs."""
    schema = encoding.schema
    owners = np.array(feature_names(schema, encoding.inputs), dtype=object)
    typical = np.array([(item.mean - item.centre) / item.spread for item in encoding.inputs])
    X = encoding.features(rows)
    scores = network(X)
    for index, feature in enumerate(schema.features):
        if (own := owners == feature.name).any():
            kept, X[:, own] = X[:, own], typical[own]
            shift = (scores - network(X)) * scale
            X[:, own] = kept
            if schema.outputs > len(schema.targets):  # What moves all classes alike moves none.
                shift -= shift.mean(axis=1, keepdims=True)
            yield index, shift


def largest(
    shifts: Iterable[tuple[int, Array]], scores: Array, schema: Schema, count: int
) -> tuple[Indices, Array]:
    """The features' indices and their shifts. Among several classes, those of the predicted one count."""
    table = np.zeros((len(scores), len(schema.targets), len(schema.features)))
    chosen = scores.argmax(axis=1)[:, None] if schema.outputs > len(schema.targets) else None
    for index, shift in shifts:
        table[:, :, index] = shift if chosen is None else np.take_along_axis(shift, chosen, axis=1)
    places = np.argsort(-np.abs(table), axis=2, kind="stable")[:, :, :count]
    return places, np.take_along_axis(table, places, axis=2)
