"""A model's scores from noisy totals, each with an interval for the noise."""

from dataclasses import replace
from typing import Any

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.events import Notice, Observer, Stage
from fedelm.federation.coordinator.metrics import auc_error
from fedelm.federation.coordinator.private.intervals import estimate, ratio, redrawn
from fedelm.federation.coordinator.private.spending import Measured, Spender
from fedelm.federation.protocol.limits import MAX_EDGES
from fedelm.federation.protocol.private.requests import WIDEST, WORST_SURPRISE, NoisyScores
from fedelm.model.network import Model
from fedelm.model.pooling import NORMAL_95
from fedelm.model.summary import Evaluation, Findings, TargetMetrics

LOOKING = 0.15
"""The share of the budget that finds where a classifier's predictions lie, to place the AUC's bins."""
FIRST_EDGES = np.sinh(np.linspace(-3, 3, 25))
_RANGES = {
    "rmse": (0, np.inf),
    "r2": (-np.inf, 1),
    "bias": (-np.inf, np.inf),
    "log_loss": (0, WORST_SURPRISE),
}
_RANGES |= {"brier": (0, 2)}
"""Any other score is a share."""

Draws = dict[str, Array]
"""For each score, its draws along a first axis, and its outputs along a second if it has one for each."""


def check_model(model: Model) -> None:
    require(model.encoding.exposure is None, "--epsilon cannot score a model that has an exposure.")
    require(
        model.schema.task == "regression" or model.sharpness,
        "--epsilon scores a classifier by its probabilities: train it again, with calibration on.",
    )


def evaluate(spender: Spender, model: Model, threshold: float | None, observer: Observer) -> Evaluation:
    observer(Stage("Scoring, with noise"))
    model = replace(model, summary=replace(model.summary, findings=Findings()))
    schema, federation = model.schema, spender.federation

    def asked(share: float, edges: Array) -> dict[str, Measured]:
        return spender.parts(share, lambda rho: NoisyScores(rho, model, edges, threshold))

    if schema.task == "regression":
        moments = asked(1, np.zeros(0))["moments"]
        rows, (overall, each), errors = moments.values[:, 0].mean(), _of_values(moments, model), None
        if (clipped := moments.values[:, -1].max()) > 3 * moments.noise:
            text = f"About {clipped:,.0f} rows have a value or an error of over {WIDEST:g} target spreads"
            observer(Notice(f"{text}, and count as if they had no more.", warning=True))
    else:
        parts = asked(1 - LOOKING, _edges(asked(LOOKING, FIRST_EDGES)["bins"]))
        rows, (overall, each) = parts["hits"].values.sum() / len(schema.targets), _of_classes(parts, model)
        errors = [auc_error(own) or 0.0 for own in np.maximum(_by_class(parts["bins"].values), 0)]
    found = _estimates(overall, None if errors is None else float(np.mean(errors)))
    if not found["intervals"]:
        observer(Notice("The noise drowns every score: give more rows, or a higher --epsilon.", warning=True))
    outputs = tuple(
        TargetMetrics(
            name=name, **_estimates({k: v[:, at] for k, v in each.items()}, errors[at] if errors else None)
        )
        for at, name in enumerate(schema.classes[-schema.outputs :] or schema.targets)
    )
    if "sensitivity" in found:
        found["threshold"] = threshold or float(model.probabilities(np.zeros((1, 1)))[0, -1])
    return Evaluation(
        **found,
        rows=max(round(rows), 0),
        skipped_rows=0,
        classes=schema.classes or None,
        by_target=None if schema.classes else outputs,
        by_class=outputs if len(schema.classes) > 2 else None,
        site_names=federation.sites,
        masked=federation.masked,
        bytes_by_request=federation.traffic,
        privacy=spender.guarantee,
    )


def _estimates(draws: Draws, sampling: float | None) -> dict[str, Any]:
    """The AUC's usual interval also allows for the `sampling` of the rows."""
    found = {name: own for name in draws if (own := estimate(draws[name], *_RANGES.get(name, (0, 1))))}
    scores: dict[str, Any] = {name: value for name, (value, _) in found.items()}
    if "auc" in found:
        auc, (low, high) = found["auc"]
        reach = float(np.hypot(max(auc - low, high - auc), NORMAL_95 * (sampling or 0)))
        scores |= {"auc_low": max(auc - reach, 0.0), "auc_high": min(auc + reach, 1.0)}
    return scores | {"intervals": {name: ends for name, (_, ends) in found.items()}}


def _of_values(moments: Measured, model: Model) -> tuple[Draws, Draws]:
    rows, *totals = np.moveaxis(next(redrawn(moments)), 2, 0)
    error, target, squared_error, square, covered, _ = (ratio(total, rows) for total in totals)
    unit = WIDEST * np.array(model.encoding.target_spreads)
    each = {
        # The root keeps its sign, so that a draw below zero widens the interval.
        "rmse": unit * np.sign(squared_error) * np.sqrt(np.abs(squared_error)),
        "r2": 1 - ratio(squared_error, square - target**2),
        "bias": unit * error,
    } | ({"interval_coverage": covered} if model.errors else {})
    return {
        name: draws.mean(axis=1) for name, draws in each.items() if name != "bias" or len(unit) == 1
    }, each


def _of_classes(parts: dict[str, Measured], model: Model) -> tuple[Draws, Draws]:
    bins, hits, losses = redrawn(parts["bins"], parts["hits"], parts["losses"])
    negative, positive = np.moveaxis(_by_class(bins), -2, 0)
    negative, positive = (ratio(own, own.sum(axis=2, keepdims=True)) for own in (negative, positive))
    several, rows = len(model.schema.classes) > 2, hits.sum(axis=(2, 3))
    wrong, right = np.moveaxis(hits, 3, 0)
    recalls = ratio(right, right + wrong)
    auc = np.sum(positive * (np.cumsum(negative, axis=2) - negative / 2), axis=2)
    by_label = {"accuracy": ratio(right.sum(axis=2), rows), "balanced_accuracy": recalls.mean(axis=2)}
    overall = {name: draws.mean(axis=1) for name, draws in (by_label | {"auc": auc}).items()}
    overall["brier"] = (1 + several) * ratio(losses[:, 0], rows.mean(axis=1))
    overall["log_loss"] = WORST_SURPRISE * ratio(losses[:, 1], rows.mean(axis=1))
    if several:
        return overall, {"auc": auc, "sensitivity": recalls[:, 0]}
    npv, ppv = np.moveaxis(ratio(right, right + wrong[:, :, ::-1]), 2, 0)
    rates = {"sensitivity": recalls[:, :, 1], "specificity": recalls[:, :, 0], "ppv": ppv, "npv": npv}
    if auc.shape[1] == 1:
        overall |= {name: draws[:, 0] for name, draws in rates.items()}
    return overall, by_label | rates | {"auc": auc}


def _by_class(bins: Array) -> Array:
    """From ... x bins x (rows, total of the targets) to ... x (negative, positive) x bins."""
    rows, totals = np.moveaxis(bins, -1, 0)
    return np.asarray(np.stack([rows - totals, rows + totals], axis=-2) / 2)


def _edges(bins: Measured) -> Array:
    """At quantiles of both classes alike. Few bins tie rows, and many add noise: the count weighs both."""
    counts = _by_class(bins.values)
    sure = np.maximum(counts - bins.noise, 0) + bins.noise / 20
    reached = np.append(0, np.cumsum((sure / sure.sum(axis=2, keepdims=True)).mean(axis=(0, 1))))
    fewest = max(float(np.median(counts.sum(axis=2).min(axis=1))), 0)
    count = int(np.clip(2.5 * (fewest / bins.noise) ** 0.5, 8, MAX_EDGES))
    ends = np.pad(FIRST_EDGES, 1, "reflect", reflect_type="odd")
    return np.unique(np.interp(np.arange(1, count) / count, reached, ends))
