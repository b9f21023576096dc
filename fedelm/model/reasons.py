"""Why a row got its prediction: how far each column moves its scores from those with a typical value there.

For a linear model that is the coefficient times the distance from the mean, and the shifts add up exactly.
"""

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.features.encoding import Encoding, feature_names
from fedelm.layers.variations import Variation
from fedelm.tables.schema import Schema


def typical(encoding: Encoding) -> list[Variation]:
    """For each feature, its inputs at their means."""
    owners = np.array(feature_names(encoding.schema, encoding.inputs), dtype=object)
    means = np.array([[(item.mean - item.centre) / item.spread for item in encoding.inputs]])
    places = (np.flatnonzero(owners == feature.name) for feature in encoding.schema.features)
    return [Variation(inputs, means[:, inputs]) for inputs in places]


def largest(shifts: Array, scores: Array, schema: Schema, count: int) -> tuple[Indices, Array]:
    """The features' indices and their shifts. Among several classes, those of the predicted one count."""
    table = shifts.swapaxes(1, 2)
    if schema.outputs > len(schema.targets):
        table = np.take_along_axis(table, scores.argmax(axis=1)[:, None, None], axis=1)
    places = np.argsort(-np.abs(table), axis=2, kind="stable")[:, :, :count]
    return places, np.take_along_axis(table, places, axis=2)
