"""What a run was worth to one site: the shared model beside one trained on the site's rows alone."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.metrics import scored
from fedelm.federation.coordinator.training import fit
from fedelm.federation.inline import InlineEngine
from fedelm.federation.protocol.columns import SumColumns
from fedelm.federation.site.responder import Responder
from fedelm.federation.site.site import Site
from fedelm.layers import LAYERS
from fedelm.model.network import Model
from fedelm.model.summary import Metrics
from fedelm.options import SolverOptions

FEW_ROWS = 100
"""Below this, the standard error of an accuracy can be over five points."""

_SCORES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "rmse": "RMSE",
    "r2": "R2",
    "arrmse": "aRRMSE",
}


def compare(model: Model, site: Site) -> str:
    """Score both models on the site's held-out rows, in this process. The text is for the site alone."""
    holdout = model.summary.options.holdout
    if not holdout:
        return "The run held back no rows, so this site has none to score it on: ask for --holdout 0.2."
    federation = Federation(InlineEngine([Responder("alone", site)]))
    federation.begin()
    columns = federation.total(SumColumns(model.schema, holdout))
    if not columns.rows[1]:
        return "None of this site's rows fell in the holdout, so it has none to score the model on."
    shared = scored(federation, model, holdout)
    alone = _alone(model, federation) if columns.present[-1] else None

    lines = [
        f"Scores on this site's {shared.rows:,} held-out rows, which are not sent:",
        *_table(shared, alone),
    ]
    if alone is None:
        lines.append("This site has no training rows, so it has no model of its own.")
    elif np.count_nonzero(columns.classes) == 1:
        lines.append("This site's training rows hold one class, so its own model can predict no other.")
    elif not LAYERS[model.summary.options.layer].grows:
        lines.append("The site's own model has the shared one's settings, and was not tuned for this site.")
    if shared.rows < FEW_ROWS:
        lines.append("With so few rows, a small difference may be chance.")
    return "\n".join(lines)


def _alone(model: Model, federation: Federation) -> Metrics | None:
    summary = model.summary
    options = replace(summary.options, calibrate=False, solver=SolverOptions())
    if not LAYERS[options.layer].grows:
        fixed = {"scale": summary.scale, "C": summary.C, "lambda1": summary.lambda1}
        options = replace(options, max_neurons=None, curvature="gram", **cast(Any, fixed))
    # The schema decides each row's hash, so with any other this model would train on held-out rows.
    return fit(federation, model.schema.options, options, schema=model.schema).summary.holdout


def _table(shared: Metrics, alone: Metrics | None) -> list[str]:
    rows = [("", "shared model", "this site alone")]
    for key, label in _SCORES.items():
        ours, own = getattr(shared, key), getattr(alone, key, None)
        if ours is not None:
            rows.append((label, f"{ours:#.4g}", "-" if own is None else f"{own:#.4g}"))
    return [f"  {label:<17}  {ours:>12}  {own:>15}" for label, ours, own in rows]
