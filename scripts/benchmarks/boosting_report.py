"""The tables and the figure of the comparison with boosting."""

from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

STYLES = {
    "linear": ("linear model, pooled", "x", "#8a94a0"),
    "EBM": ("EBM, pooled", "s", "#8a94a0"),
    "LightGBM": ("LightGBM's defaults, pooled", "^", "#c2410c"),
    "fedelm": ("fedelm, across four sorted sites", "o", "#2563be"),
}
PANELS = {"Up to 10,000 training rows": ("tables", "more-tables"), "37,500 to 309,000 rows": ("large",)}
LOWEST = -0.06
"""A score further below tuned LightGBM's is drawn here, at the edge."""


def report(records: pd.DataFrame, out: Path) -> Iterator[str]:
    records = records.assign(folder=records["table"].str.split("/").str[0])
    scores = records.pivot_table("score", "table", "method")
    yield scores.round(3).to_string()
    yield "Means:\n" + records.pivot_table("score", ["folder", "seed"], "method").round(4).to_string()
    if records["log_loss"].notna().any():
        yield "Log loss:\n" + records.pivot_table("log_loss", "table", "method").round(4).to_string()
    yield "CPU seconds:\n" + records.pivot_table("cpu", "table", "method").round(1).to_string()
    costs = records.columns.intersection(["cpu", "predict_cpu", "neurons", "leaves", "exchanges", "MB"])
    yield "Medians:\n" + records.groupby("method")[costs].median().round(2).to_string()
    own = records.query("method == 'fedelm'").drop(columns="seed").groupby("table").mean(numeric_only=True)
    yield "fedelm's means:\n" + own.round(4).to_string()
    if {"tuned", "fedelm"} <= set(scores):
        _draw(scores.sub(scores["tuned"], axis=0), out / "boosting.png")


def _draw(leads: pd.DataFrame, path: Path) -> None:
    folders, names = zip(*leads.index.str.split("/"), strict=True)
    leads = leads.set_axis(names)
    parts = {title: leads[pd.Index(folders).isin(own)].sort_values("fedelm") for title, own in PANELS.items()}
    parts = {
        title: pd.concat([part.mean().to_frame("mean").T, part]) for title, part in parts.items() if len(part)
    }
    heights = [len(part) + 1 for part in parts.values()]
    figure = plt.figure(figsize=(7.5, 1.5 + 0.18 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(parts), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, (title, part) in zip(panels, parts.items(), strict=True):
        axes.axvline(0, color="black", linewidth=1)
        for method in filter(part.columns.__contains__, STYLES):
            label, marker, colour = STYLES[method]
            shown = part[method].clip(lower=LOWEST).dropna()
            axes.scatter(shown, shown.index, label=label, marker=marker, color=colour, zorder=3)
        axes.set_title(title, loc="left", fontsize="medium", fontweight="bold")
        axes.set_ylim(-0.7, len(part) - 0.3)
        axes.grid(axis="y", color="#e5e8ec")
        axes.spines[:].set_visible(False)
    panels[-1].set_xlabel(
        f"Test score, minus that of tuned LightGBM on the pooled rows (cut off at {LOWEST})"
    )
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    figure.savefig(path, dpi=110)
