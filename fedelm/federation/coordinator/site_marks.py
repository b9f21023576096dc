"""Inputs that merely tell which site a row came from, and so mislead at any other."""

import numpy as np

from fedelm.arrays import Array, ratio
from fedelm.events import Notice, Observer
from fedelm.features.encoding import Input, feature_names
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.columns import ColumnSums
from fedelm.federation.protocol.study import CompareGaps
from fedelm.tables.names import find_column, listing
from fedelm.tables.schema import Schema

MARKING = 0.15
"""The share of a missing-cell flag's variance that lies between the sites, beyond what chance gives."""
SMALL_TABLE, FEW_SITES = 2500, 12
"""More rows can tell a gap's own meaning from its site's, and more sites that of a site's trait."""
LEVEL, NARROW = 1e-4, 0.25
"""Shares of the pooled variance. Below the first a site has one value, and below the second a stretch."""


def without_site_marks(
    federation: Federation,
    schema: Schema,
    sums: ColumnSums,
    observer: Observer,
    inputs: dict[int, Input],
    deviations: Array,
) -> dict[int, Input]:
    """They are keyed by their places among `possible_inputs`."""
    sites, rows, targets = len(federation.sites), sums.rows[0], len(schema.targets)
    if sites < 2 or rows > SMALL_TABLE:
        return inputs
    if refusal := federation.refusal(CompareGaps):
        observer(Notice(f"{refusal}, so the model may rest on what merely marks the sites.", warning=True))
        return inputs
    means, variances = ratio(sums.totals, sums.present), deviations**2
    bars = variances * np.where(np.arange(len(means)) < len(means) - targets, LEVEL, NARROW)
    found = federation.total(CompareGaps(means[:-targets], bars))
    if 2 * found.narrow[-targets:].max() > sites:  # Such sites are marked by all that tells the target.
        return inputs
    gaps = ratio(found.squares / sums.present[-1], variances[:-targets]) > MARKING + (sites - 1) / rows
    names = dict(zip(inputs, feature_names(schema, tuple(inputs.values())), strict=True))
    marks = {
        at: names[at] if item.role == "number" else f"gaps in {names[at]}"
        for at, item in inputs.items()
        if gaps[at] or (item.role == "number" and found.narrow[at] == sites <= FEW_SITES)
        if not find_column(names[at], schema.options.accept)
    }
    if not 0 < len(marks) < len(inputs):
        return inputs
    text = (
        f"The model does without what merely marks the sites: {listing(list(dict.fromkeys(marks.values())))}."
    )
    observer(Notice(f"{text} --accept COL keeps a column's."))
    return {at: item for at, item in inputs.items() if at not in marks}
