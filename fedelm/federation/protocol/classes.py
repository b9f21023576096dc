"""Classes that first appear late. Their column of T is -1 on all earlier rows, so those are not needed."""

from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.tables.cells.words import given
from fedelm.tables.schema import MISSING, UNKNOWN_CLASS, Rows, Schema

UNSEEN = -3.0
"""Under a softmax, the score of a late class on the earlier rows."""


def can_gain_classes(schema: Schema) -> bool:
    return schema.task == "classification" and not schema.options.positive


def places(labels: tuple[str, ...], classes: tuple[str, ...]) -> Indices:
    """Each label's index among the classes, however the two are spelled, or `UNKNOWN_CLASS`."""
    index = {key: place for place, key in enumerate(given(classes).keys.to_pylist())}
    exact = {label: place for place, label in enumerate(classes)}  # A dictionary keeps 01 apart from 1.
    keyed = zip(labels, given(labels).keys.to_pylist(), strict=True)
    return np.array([exact.get(label, index.get(key, UNKNOWN_CLASS)) for label, key in keyed], dtype=np.intp)


def in_classes(rows: Rows, labels: tuple[str, ...], schema: Schema) -> Rows:
    """Rows whose targets index a site's own labels, as the schema would have parsed them."""
    if not can_gain_classes(schema):
        return rows
    lookup = np.append(places(labels, schema.classes), np.nan)
    return replace(rows, targets=lookup[np.nan_to_num(rows.targets, nan=len(labels)).astype(np.intp)])


def in_columns(rows: Rows, old: Schema, new: Schema) -> Rows:
    """Rows of one schema under another. What the first lacks is missing, or an "other" level."""
    if old.features == new.features:
        return rows
    numbers, levels = (
        np.full((len(rows), len(new.numbers)), np.nan),
        np.full((len(rows), len(new.categories)), MISSING),
    )
    values = dict(zip(old.numbers, rows.numbers.T, strict=True))
    for column, name in zip(numbers.T, new.numbers, strict=True):
        column[:] = values.get(name, np.nan)
    for feature, own in zip(old.categories, rows.levels.T, strict=True):
        for column, other in zip(levels.T, new.categories, strict=True):
            if other.name == feature.name:
                found = np.append(places(feature.levels, other.levels), UNKNOWN_CLASS)
                column[:] = np.append(np.where(found < 0, len(other.levels), found), MISSING)[own]
    return replace(rows, numbers=numbers, levels=levels)


def widening(old: Schema, new: Schema) -> Array:
    """The matrix M for which T_new = [1 T_old] M, on rows of the old classes."""
    M = np.zeros((1 + old.outputs, new.outputs))
    columns = places(old.classes, new.classes)
    M[0] = -1
    M[0, columns] = 0
    # Two classes share one column of T, which is the second's and minus the first's.
    M[1:, columns] = [-1, 1] if old.outputs == 1 else np.eye(old.outputs)
    return M


def widened_product(product: Array, old: Schema, new: Schema) -> Array:
    """From [1 H T]'[1 H T] for the old classes to the same for the new."""
    M, T = widening(old, new), len(product) - old.outputs
    for _ in range(2):
        product = np.hstack([product[:, :T], np.hstack([product[:, :1], product[:, T:]]) @ M]).T
    return product


def widened_expansion(products: Array, old: Schema, new: Schema) -> Array:
    """The same for a likelihood's [1 H z]'[1 H z], one for each output. A late class's z is `UNSEEN`."""
    if old.outputs == 1:
        # One score becomes two halves of opposite sign.
        halves = np.array([np.append(np.ones(len(products[0]) - 1), sign / 2) for sign in (-1, 1)])
        products = 2 * halves[:, :, None] * products * halves[:, None]
    late = products.mean(axis=0)
    late[-1] = UNSEEN * late[0]
    late[:, -1] = UNSEEN * late[:, 0]
    wide = np.tile(late, (new.outputs, 1, 1))
    wide[places(old.classes, new.classes)] = products
    return wide


def widened_weights(Z: Array, old: Schema, new: Schema, intercept: bool) -> Array:
    """Weights that give the old classes their old scores, and the new ones -1."""
    M = widening(old, new)
    wide: Array = Z @ M[1:]
    wide[0] += intercept * M[0]
    return wide
