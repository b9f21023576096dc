"""The reproduced chapters beside the published figures, with Appendix G's tests."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import wilcoxon

from experiments import thesis
from experiments.journal import Journal
from experiments.layout import beside, by_set, markdown, published_by_set, repetitions, save, with_mean
from experiments.sets import Data
from experiments.significance import draw_nemenyi, friedman

COMPARED = ["GR-ELM", "R-ELM"]
ALTERNATIVES = {
    "train_accuracy": "two-sided",
    "test_accuracy": "greater",
    "train_seconds": "greater",
    "test_seconds": "less",
}
"""What section 4.2 tests of GR-ELM against R-ELM."""


def chapter_4(data: Data, journal: Journal, figures: Path) -> Iterator[str]:
    records, published = journal.records(thesis.chapter_4), data.published
    yield repetitions(records)
    methods = [*COMPARED, *(f"DGR-ELM {sites}" for sites in thesis.SITES)]
    yield "Test accuracy in percent, and GR-ELM's neurons, with the published values in brackets:"
    accuracy = beside(by_set(records, "test_accuracy")[methods], published_by_set(published, "test_accuracy"))
    neurons = beside(by_set(records, "neurons")[["GR-ELM"]], published_by_set(published, "neurons"), digits=0)
    yield markdown(accuracy.assign(neurons=neurons["GR-ELM"]))

    yield "CPU seconds to train / to predict:"
    train, test = (with_mean(by_set(records, f"{part}_seconds")[methods]) for part in ("train", "test"))
    yield markdown(train.map("{:.2f} / ".format) + test.map("{:.3f}".format))

    yield "Wilcoxon's signed-rank test over the sets, of GR-ELM against R-ELM:"
    tests = {}
    for measure, alternative in ALTERNATIVES.items():
        pair = by_set(records, measure)[COMPARED]
        p = wilcoxon(*pair.to_numpy().T, alternative=alternative).pvalue
        tests[measure] = {**pair.mean(), "alternative": alternative, "p": p}
    yield markdown(pd.DataFrame(tests).T, "{:.3g}")


def chapter_5(data: Data, journal: Journal, figures: Path) -> Iterator[str]:
    records = journal.records(thesis.chapter_5)
    yield repetitions(records)
    figure = Figure(figsize=(7, 1.3 * records["outliers"].nunique()), layout="constrained")
    panels = figure.subplots(records["outliers"].nunique(), squeeze=False)[:, 0]
    means = {}
    for (outliers, runs), axes in zip(records.groupby("outliers"), panels, strict=True):
        published = data.published[data.published["outliers"] == outliers]
        scores = by_set(runs, "test_arrmse")[list(thesis.METHODS)]
        table = beside(scores, published_by_set(published, "test_arrmse"), digits=2)
        kept = by_set(runs, "neurons")[["GOR-ELM", "GR-ELM"]]
        table = table.join(beside(kept, published_by_set(published, "neurons"), digits=0), rsuffix=" neurons")
        yield f"Test aRRMSE at {outliers:.0%} outliers, with the published values in brackets:"
        yield markdown(table)
        test = friedman(scores)
        means[f"{outliers:.0%}"] = {**table.loc["mean"], "F": f"{test.F:.1f}", "p": f"{test.p:.1g}"}
        draw_nemenyi(scores, axes)
        title = f"{outliers:.0%} outliers: mean rank, critical difference {test.critical_difference:.2f}"
        axes.set_title(title, fontsize="medium")
    save(figure, figures / "nemenyi.png")
    yield "The means, and Friedman's test in Iman and Davenport's form:"
    yield markdown(pd.DataFrame(means).T.rename_axis("outliers"))
