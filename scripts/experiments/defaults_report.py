"""fedelm's defaults beside the published figures and scikit-learn."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from experiments import defaults, thesis
from experiments.journal import Journal
from experiments.layout import by_set, markdown, published_by_set, repetitions, save, with_mean
from experiments.sets import Data


def classification(data: Data, journal: Journal, figures: Path) -> Iterator[str]:
    records = journal.records(defaults.classification, defaults.classification_peers)
    yield repetitions(records)
    accuracy = by_set(records, "test_accuracy")
    more = {
        "GR-ELM, these splits": by_set(journal.records(thesis.chapter_4), "test_accuracy")["GR-ELM"],
        "GR-ELM, published": published_by_set(data.published, "test_accuracy")["GR-ELM"],
        "fedelm's neurons": by_set(records, "neurons")["fedelm"],
        "published neurons": published_by_set(data.published, "neurons")["GR-ELM"],
        "fedelm's CPU seconds": by_set(records, "train_seconds")["fedelm"],
    }
    yield "Test accuracy in percent:"
    yield markdown(with_mean(accuracy.assign(**more)), "{:.1f}")


def regression(data: Data, journal: Journal, figures: Path) -> Iterator[str]:
    records = journal.records(defaults.regression, defaults.regression_peers)
    yield repetitions(records)
    for outliers, runs in records.groupby("outliers"):
        published = published_by_set(data.published[data.published["outliers"] == outliers], "test_arrmse")
        more = {"GOR-ELM, published": published["GOR-ELM"], "neurons": by_set(runs, "neurons")["fedelm"]}
        yield f"Test aRRMSE at {outliers:.0%} outliers:"
        yield markdown(with_mean(by_set(runs, "test_arrmse").assign(**more)), "{:.3f}")


def sorted_sites(data: Data, journal: Journal, figures: Path) -> Iterator[str]:
    records = journal.records(defaults.sorted_sites, thesis.chapter_4)
    yield repetitions(records)
    accuracy = by_set(records, "test_accuracy").dropna()
    lost = pd.DataFrame(
        {
            "Algorithm 2": accuracy["DGR-ELM 1"] - accuracy["DGR-ELM, sorted"],
            "fedelm": accuracy["fedelm"] - accuracy["fedelm, sorted"],
        }
    )
    yield "Points of test accuracy lost on 4 sites sorted by class, against the same method on one site:"
    yield markdown(with_mean(lost.assign(**{"fedelm's rounds": by_set(records, "rounds")["fedelm, sorted"]})))

    figure = Figure(figsize=(9, 3.2), layout="constrained")
    axes = figure.subplots()
    lost = lost.sort_values("Algorithm 2", ascending=False)
    axes.bar(lost.index, lost["Algorithm 2"], color="darkgrey", label="the thesis's Algorithm 2, 100 rounds")
    axes.plot(lost.index, lost["fedelm"], "o", label="fedelm")
    axes.set(title="Four sites, sorted by class", ylabel="test accuracy lost (points)")
    axes.set_xticks(lost.index, lost.index, rotation=40, ha="right")
    axes.legend()
    save(figure, figures / "sorted.png")
