"""Two ways in which a model can look better than it is: a subject who recurs, and gaps that mark a site."""

from collections.abc import Iterator

import numpy as np

from fedelm.arrays import ratio
from fedelm.features.encoding import feature_names, possible_inputs
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.protocol.study import MOST_IDENTIFIERS, CompareGaps, CountRepeats
from fedelm.tables.dictionary import UNDECLARED
from fedelm.tables.inference.tally import FEW, Tally
from fedelm.tables.names import listing

MARKING = 0.25
"""The share of a missing-cell flag's variance that lies between the sites, beyond what chance gives."""
FEWEST_GAPS = 10
REPEATS = 0.02
"""A smaller share of repeated rows cannot flatter a score by much. Nor can a few values, such as wards."""


def doubts(run: Run) -> Iterator[str]:
    """Once the sites have summed their columns, in that same conversation."""
    for name in _recurring(run)[:1]:
        yield (
            f"The identifier {name!r} recurs, so one subject's rows can fall on both sides of a fold or the "
            f"holdout, which can make the scores too good. Pass --group {name!r} to keep them together."
        )
    if marks := _marking_a_site(run):
        yield (
            f"The missing cells of {listing(marks)} mark the sites, so the model can learn the site from "
            "them, and may misjudge a row with other gaps. --no-missing-flags fills gaps without a flag."
        )


def _recurring(run: Run) -> list[str]:
    """Under `--holdout-after`, meeting a subject again later is the very thing that is being tried."""
    schema = run.statistics.encoding.schema
    if schema.options.group or run.options.holdout_after or run.federation.refusal(CountRepeats):
        return []
    looks = [column.name for column in schema.left_out if "identifier" in column.reason]
    others = [column.name for column in schema.left_out] + [feature.name for feature in schema.features]
    if not (names := tuple(dict.fromkeys([*filter(_names_a_subject, others), *looks]))[:MOST_IDENTIFIERS]):
        return []
    counts = run.federation.total(CountRepeats(names)).counts
    return [
        name
        for name, (rows, values) in zip(names, counts, strict=True)
        if values > FEW and rows - values >= REPEATS * rows
    ]


def _names_a_subject(name: str) -> bool:
    tally = Tally(name, "feature", False, UNDECLARED)
    return tally.id_name or tally.subject_name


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
