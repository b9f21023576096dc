"""Appendix A: what the number of neurons, a ridge and an l1 penalty do to a noisy sinc."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from benchmarks.common import thesis_features
from experiments.journal import Journal
from experiments.layout import markdown, save
from experiments.sets import Data
from fedelm import solve

NEURONS = 20
SERIES: dict[str, dict[str, dict[str, Any]]] = {
    "ELM": {f"{L} neurons": {"neurons": L, "lambda1": 0, "lambda2": 0} for L in (1, 2, 5, 10, 15, NEURONS)},
    "ridge": {f"C = {C:g}": {"C": C, "lambda1": 0, "lambda2": 1} for C in (0.01, 1, 10, 100, 1e4, 1e5)},
    # Equation A.5 halves its lambda.
    "l1": {f"lambda = {10.0**-k:g}": {"lambda1": 10.0**-k / 2, "lambda2": 0} for k in range(6)},
}


def report(data: Data, journal: Journal, figures: Path) -> Iterator[str]:
    random = np.random.default_rng(0)
    x = np.linspace(-10, 10, 81)
    truth = np.sinc(x / np.pi)
    y = truth + random.uniform(-0.2, 0.2, len(x))
    H = thesis_features(x[:, None], NEURONS, random)

    figure, rows = Figure(figsize=(11, 4.8), layout="constrained"), {}
    for (series, cases), panels in zip(
        SERIES.items(), figure.subplots(3, 6, sharex=True, sharey=True), strict=True
    ):
        panels[0].set_ylabel(series)
        for (case, options), axes in zip(cases.items(), panels, strict=True):
            problem = dict(options)
            used = H[:, : problem.pop("neurons", NEURONS)]
            B = solve(used, y, **problem, tol=1e-4).weights[:, 0]
            axes.plot(x, y, ".", x, truth, ":", color="grey", markersize=2)
            axes.plot(x, used @ B)
            axes.set_title(case, fontsize="medium")
            rows[f"{series}, {case}"] = {
                "squared l2 norm": B @ B,
                "l1 norm": np.abs(B).sum(),
                "zeros": np.sum(B == 0),
                "RMSE from sinc": np.sqrt(np.mean((used @ B - truth) ** 2)),
            }
    save(figure, figures / "sinc.png")
    yield markdown(pd.DataFrame(rows).T, "{:.3g}")
