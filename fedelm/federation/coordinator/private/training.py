"""A private run from end to end. Its plan is fixed, and each part has its share of the budget."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from fedelm.events import Agreed, Observer, Stage
from fedelm.features.private import Basis
from fedelm.federation.coordinator.private.calibration import calibrated
from fedelm.federation.coordinator.private.descent import Design, descend
from fedelm.federation.coordinator.private.doubts import doubts
from fedelm.federation.coordinator.private.histograms import Histograms, coarsened, histograms
from fedelm.federation.coordinator.private.network import moments, network
from fedelm.federation.coordinator.private.spending import Spender
from fedelm.federation.coordinator.training import delivered
from fedelm.losses import private_loss
from fedelm.model.network import Model
from fedelm.model.summary import RowCounts, Summary
from fedelm.options import TrainingOptions
from fedelm.tables.schema import Schema

COUNTING, DESCENDING, CALIBRATING = (0.03, 0.03, 0.06), 0.84, 0.04
KNOT_ROWS, LEVEL_ROWS = 4.0, 1.5
"""The rows that a knot and a level need, in deviations of their counts' noise."""
FEWEST_ROWS = 10.0
"""A cell of fewer tells little even without noise."""


def fit(spender: Spender, observer: Observer, balanced: bool = False) -> Model:
    observer(Stage("Counting, with noise"))
    schema, counted = spender.schema, histograms(spender, COUNTING)
    design = _design(schema, counted)
    observer(Agreed(spender.federation.sites, schema, RowCounts(round(design.rows), 0, 0)))
    observer(Stage("Training, with noise"))
    weights = descend(spender, design, DESCENDING)
    observer(Stage("Calibrating"))
    model = network(schema, design, weights, _summary(spender, design, counted, balanced))
    model = calibrated(spender, model, CALIBRATING)
    if balanced and schema.task != "regression":
        rates = design.means if schema.outputs > 1 else np.append(1 - design.means, design.means)
        model = model.tilted((1 / rates).tolist())
    federation = spender.federation
    summary = replace(
        model.summary,
        rounds=federation.exchanges + 1,
        bytes_by_request=federation.traffic,
        revealed=(),
        date=datetime.now(UTC).date().isoformat(),
    )
    return delivered(federation, replace(model, summary=summary), observer)


def _design(schema: Schema, counted: Histograms) -> Design:
    basis, noise = counted.basis, counted.counts.noise
    rows = max(float(counted.rows.values[0]), counted.rows.noise, 1)
    columns = [counted.counts.values[0, cells] for cells in basis.columns]
    columns = [counts + (rows - counts.sum()) / len(counts) for counts in columns]
    knots, known = list(basis.knots), [counts > max(LEVEL_ROWS * noise, FEWEST_ROWS) for counts in columns]
    for at, counts in enumerate(columns[: len(knots)]):
        knots[at], kept = coarsened(knots[at], counts[:-1], max(KNOT_ROWS * noise, FEWEST_ROWS))
        columns[at], known[at] = (
            np.append(kept, counts[-1]),
            np.append(np.ones(len(kept), bool), known[at][-1]),
        )
    columns = [
        np.where(sure, np.maximum(counts, noise), noise / 100)
        for counts, sure in zip(columns, known, strict=True)
    ]
    numbers, levels = len(schema.numbers), len(schema.categories)
    features = [*range(numbers), *range(len(knots), len(knots) + levels)]
    scaling, means = np.repeat([[0.0], [1.0]], schema.outputs, axis=1), np.zeros(schema.outputs)
    if schema.task == "regression":
        scaling = np.transpose([moments(knots[at], columns[at][:-1]) for at in range(numbers, len(knots))])
        scaling[1, scaling[1] == 0] = 1
    else:
        targets = basis.columns[-1:] if schema.classes else basis.columns[numbers : len(knots)]
        tallies = [
            np.maximum(counted.counts.values[0, cells][: len(schema.classes) or 2], noise)
            for cells in targets
        ]
        means = np.concatenate([tally[len(tally) == 2 :] / tally.sum() for tally in tallies])
    return Design(
        loss=private_loss(schema),
        basis=Basis(tuple(knots[:numbers]), basis.levels[:levels]),
        rows=rows,
        counts=np.concatenate([[rows], *(columns[at] * rows / columns[at].sum() for at in features)]),
        noise=noise,
        known=np.concatenate([[True], *(known[at] for at in features)]),
        scaling=scaling,
        means=means,
    )


def _summary(spender: Spender, design: Design, counted: Histograms, balanced: bool) -> Summary:
    """It has no objective, gap or duration: each would tell of the rows."""
    return Summary(
        options=TrainingOptions(
            layer="grown", loss=design.loss.name, class_weight="balanced" if balanced else None
        ),
        site_names=spender.federation.sites,
        rows=RowCounts(round(design.rows), 0, 0),
        masked=spender.federation.masked,
        warnings=tuple(doubts(spender.schema, counted)),
        privacy=spender.guarantee,
    )
