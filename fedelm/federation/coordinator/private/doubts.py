"""What the noisy counts suggest is wrong. No fault may tell the coordinator, so these warnings must."""

from collections.abc import Iterator

from fedelm.federation.coordinator.private.histograms import Histograms
from fedelm.tables.names import listing
from fedelm.tables.schema import Schema

ENOUGH = 5.0
"""The rows, or those of each class, should be this many deviations of the noise in a count."""
MUCH = 0.1
"""The share of a column's cells from which unlisted labels are worth a warning."""


def doubts(schema: Schema, counted: Histograms) -> Iterator[str]:
    basis, values, noise = counted.basis, counted.counts.values[0], counted.counts.noise
    rows, columns = float(counted.rows.values[0]), [values[cells] for cells in basis.columns]
    if (columns[-1][: len(schema.classes)].min() if schema.classes else rows / 2) < ENOUGH * noise:
        yield (
            f"There are too few rows{' of some class' * bool(schema.classes)} for this --epsilon: each count "
            f"has noise of about {noise:,.0f}, and the model may be little better than chance. Add rows, "
            "--ignore columns or raise --epsilon, and check it with `fedelm evaluate`."
        )
    numbers = zip(schema.number_features, columns, strict=False)
    categories = list(zip(schema.categories, columns[len(basis.knots) :], strict=False))
    empty = [item.name for item, cells in (*numbers, *categories) if cells[-1] - 3 * noise > rows / 2]
    unlisted = [item.name for item, cells in categories if cells[-2] - 3 * noise > MUCH * rows]
    if empty:
        yield (
            f"Most cells of {listing(list(dict.fromkeys(empty)))} are missing, or cannot be read as the "
            "dictionary's type. Each site's own log says which."
        )
    if unlisted:
        yield f"Many cells of {listing(unlisted)} hold a label that the dictionary does not list: add it."
