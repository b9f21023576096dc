"""Which of a category's levels a regression would best compare the others with."""

from collections.abc import Iterator

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.errors import InputError, require
from fedelm.tables.cells.words import keys_of
from fedelm.tables.names import find_column, listing, splits, suggest
from fedelm.tables.schema import Feature, Schema

COMMON = 0.5
"""A common level has this share of the rows that each would have if all were equal."""


def ranked(feature: Feature, shares: Array, schema: Schema, references: tuple[str, ...]) -> Indices:
    """The levels, given their shares and that of all others, from the best reference to the worst.

    First comes the one that --reference names, or else the dictionary's first. Common ones keep their order.
    """
    field = schema.options.field(feature.name)
    named = dict(named_levels(schema, references)).get(feature.name)
    keys, wanted = keys_of(feature.levels, field), keys_of((named,) if named else field.levels[:1], field)
    require(
        not named or wanted[0] in keys,
        f"--reference names {named!r}, and the levels of {feature.name!r} are {listing(feature.levels)}.",
    )
    merit = np.minimum(shares, COMMON / (int(np.count_nonzero(shares)) or 1))
    merit[len(keys) :] = 0
    return np.argsort(-merit - [*(key in wanted for key in keys), 0], kind="stable")


def named_levels(schema: Schema, references: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    names = [item.name for item in schema.categories]
    for text in references:
        readings = [(find_column(name, names), level) for name, level in splits(text, "=")]
        if not (found := [(name, level) for name, level in readings if name]):
            hint = suggest(text.partition("=")[0], names, noun="categories") if names else ""
            raise InputError(
                f"--reference is COL=LEVEL for a column of labels, and {text!r} is not. "
                f"If its numbers are codes, add --categorical. {hint}".strip()
            )
        yield found[0]
