"""Gaps that mark a site."""

from collections.abc import Iterator

import numpy as np

from fedelm.arrays import ratio
from fedelm.features.encoding import feature_names, possible_inputs
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.protocol.study import CompareGaps
from fedelm.tables.names import listing

MARKING = 0.25
"""The share of a missing-cell flag's variance that lies between the sites, beyond what chance gives."""
FEWEST_GAPS = 10


def doubts(run: Run) -> Iterator[str]:
    """Once the sites have summed their columns, in that same conversation."""
    if marks := _marking_a_site(run):
        yield (
            f"The missing cells of {listing(marks)} mark the sites, so the model can learn the site from "
            "them, and may misjudge a row with other gaps. --no-missing-flags fills gaps without a flag."
        )


def _marking_a_site(run: Run) -> list[str]:
    federation, encoding, rows = run.federation, run.statistics.encoding, run.statistics.rows.training
    inputs = possible_inputs(encoding.schema)
    used = {(item.role, item.column) for item in encoding.inputs if item.role.endswith("missing")}
    means = run.statistics.columns[0, : len(inputs)] * [(item.role, item.column) in used for item in inputs]
    common = np.minimum(means, 1 - means) * rows >= FEWEST_GAPS
    if len(federation.sites) < 2 or not common.any() or federation.refusal(CompareGaps):
        return []
    between = federation.total(CompareGaps(means)).squares / run.statistics.mass
    marking = common & (ratio(between, means * (1 - means)) > MARKING + (len(federation.sites) - 1) / rows)
    names = feature_names(encoding.schema, inputs)
    return list(dict.fromkeys(names[at] for at in np.flatnonzero(marking)))
