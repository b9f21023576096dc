"""From records to tables in Markdown, and from figures to small files."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure


def by_set(records: pd.DataFrame, measure: str) -> pd.DataFrame:
    """Data sets x methods: the mean over the repetitions."""
    return records.pivot_table(measure, "dataset", "method", sort=False)


def published_by_set(published: pd.DataFrame, measure: str) -> pd.DataFrame:
    return by_set(published[published["metric"] == measure], "value")


def with_mean(table: pd.DataFrame) -> pd.DataFrame:
    """A column that lacks a set has no mean, since it would not compare with the others."""
    table = table.copy()
    table.loc["mean"] = table.mean(skipna=False)
    return table


def beside(measured: pd.DataFrame, published: pd.DataFrame, digits: int = 1) -> pd.DataFrame:
    """Each value, and the mean, with the published one in brackets."""
    here, there = (
        with_mean(table).map(lambda value: f"{value:.{digits}f}")
        for table in (measured, published.reindex_like(measured))
    )
    return here + " (" + there + ")"


def repetitions(records: pd.DataFrame) -> str:
    counts = records.groupby([name for name in ("dataset", "outliers", "method") if name in records]).size()
    return f"Repetitions: {' to '.join(map(str, sorted({counts.min(), counts.max()})))}."


def markdown(table: pd.DataFrame, number: str = "{:.2f}") -> str:
    cells = table.map(lambda cell: cell if isinstance(cell, str) else number.format(cell))
    header = [table.index.name or "", *table.columns]
    lines = [header, ["---"] * len(header), *cells.itertuples()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
