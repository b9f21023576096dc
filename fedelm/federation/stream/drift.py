"""Noticing new rows that the first encoding was not made for."""

import numpy as np

from fedelm.arrays import Array
from fedelm.federation.pooling import Pool
from fedelm.tables.encoding import CONSTANT, Encoding, Expansion, feature_names, possible_inputs
from fedelm.tables.names import listing
from fedelm.tables.schema import Rows, Schema

DEVIATIONS = 3.0
SHARE = 0.25
"""By Chebyshev's inequality at most a ninth of the first rows lie beyond three deviations, whatever their
distribution. A column has drifted when over a quarter of the new rows do, by more than chance."""
ABSURD = 1e8
"""A value this many times the first rows' would swamp the stored statistics, and could not be taken out."""


def ranges(pool: Pool) -> Array:
    """The lowest and highest expected value of each possible input and then each target."""
    schema, (means, deviations) = pool.encoding.schema, pool.columns
    quantities = [item.role == "number" for item in possible_inputs(schema)]
    quantities += [schema.task == "regression"] * len(schema.targets)
    # An indicator is out of range only if it was constant.
    reach = np.where(quantities, DEVIATIONS * deviations, deviations > 0) + 10 * CONSTANT * np.abs(means)
    return np.array([means - reach, means + reach])


def outside(rows: Rows, schema: Schema, bounds: Array) -> Array:
    targets = rows.targets if schema.task == "regression" else np.full_like(rows.targets, np.nan)
    values = np.hstack([Expansion(possible_inputs(schema))(rows), targets])
    counts: Array = np.sum((values < bounds[0]) | (values > bounds[1]), axis=0, dtype=float)
    return counts


def absurd(rows: Rows, schema: Schema, bounds: Array) -> list[str]:
    """The numeric columns that hold such a value."""
    ceilings = ABSURD * np.abs(bounds).max(axis=0, initial=1)
    numbers = [place for place, item in enumerate(possible_inputs(schema)) if item.role == "number"]
    over = np.abs(rows.numbers) > ceilings[numbers], np.abs(rows.targets) > ceilings[-len(schema.targets) :]
    names = (*schema.numbers, *schema.targets)
    return [names[place] for place in np.flatnonzero(np.hstack(over).any(axis=0))]


def warnings(counts: Array, rows: float, encoding: Encoding) -> tuple[str, ...]:
    if rows and not encoding.inputs:
        return ("No column varied in the first rows, so the model can use none: start over on more rows.",)
    schema = encoding.schema
    names = feature_names(schema, possible_inputs(schema))
    drifted = np.array([*names, *schema.targets], dtype=object)[counts > SHARE * rows + rows**0.5]
    if not len(drifted):
        return ()
    return (
        f"Many new values of {listing(list(dict.fromkeys(drifted)))} lie far outside the range that the "
        "encoding was made for: start over on all rows, with --refit.",
    )
