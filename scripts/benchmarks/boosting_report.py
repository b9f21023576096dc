"""The tables and the figure of the comparison with boosting."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

STYLES = {
    "linear": ("linear model, pooled", "x", "#8a94a0"),
    "EBM": ("EBM, pooled", "s", "#8a94a0"),
    "tuned": ("tuned LightGBM, pooled", "^", "#c2410c"),
    "fedelm": ("fedelm, across four sorted sites", "o", "#2563be"),
}
LOWEST = -0.08
"""A score further below LightGBM's is drawn here, at the edge."""


def report(records: pd.DataFrame, out: Path) -> Iterator[str]:
    scores = records.pivot_table("score", "table", "method")
    yield pd.concat([scores, scores.mean().to_frame("mean").T]).round(3).to_string()
    yield "Means of each shuffle:\n" + records.pivot_table("score", "seed", "method").round(3).to_string()
    if records["log_loss"].notna().any():
        yield "Log loss:\n" + records.pivot_table("log_loss", "table", "method").round(4).to_string()
    costs = records.columns.intersection(["seconds", "cpu", "predict_cpu", "neurons", "exchanges"])
    yield "Medians:\n" + records.groupby("method")[costs].median().round(2).to_string()
    own = records.query("method == 'fedelm'").drop(columns="seed").groupby("table").mean(numeric_only=True)
    yield "fedelm's means:\n" + own.round(4).to_string()
    if "LightGBM" in scores:
        _draw(scores.sub(scores["LightGBM"], axis=0), out / "boosting.png")


def _draw(leads: pd.DataFrame, path: Path) -> None:
    leads = pd.concat(
        [
            leads.mean().to_frame("mean").T,
            leads.sort_values(leads.columns[-1] if "fedelm" not in leads else "fedelm"),
        ]
    )
    figure, axes = plt.subplots(figsize=(7.5, 4.6), layout="constrained")
    axes.axvline(0, color="black", linewidth=1)
    for method in filter(leads.columns.__contains__, STYLES):
        label, marker, colour = STYLES[method]
        axes.scatter(
            leads[method].clip(lower=LOWEST), leads.index, label=label, marker=marker, color=colour, zorder=3
        )
    axes.set_xlabel(f"Test AUC or R2, minus that of pooled LightGBM with its defaults (cut off at {LOWEST})")
    axes.grid(axis="y", color="#e5e8ec")
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
