"""The l_{r,p} paper's experiment on the transfusion data, with three solvers from B = 0."""

from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.preprocessing import minmax_scale

from benchmarks.common import thesis_features
from experiments.descent import Cost, fixed_step, line_search
from experiments.journal import Journal
from experiments.layout import markdown, save
from experiments.sets import Data
from fedelm import solve
from fedelm.arrays import Array

C, NEURONS, STEP = 10.0, 10, 1e-7
ITERATIONS = 2000
DRAWN_NORM = (2, 1)


def report(data: Data, journal: Journal, figures: Path) -> Iterator[str]:
    rows, (target,) = data.table("transfusion")
    T = pd.get_dummies(rows.pop(target)).to_numpy(float)
    H = thesis_features(minmax_scale(rows, (-1, 1)), NEURONS, np.random.default_rng(0))
    table = {}
    for r, p in product((1, 2, 3), repeat=2):
        cost, start = Cost(H, T, C, (r, p)), np.zeros((NEURONS, T.shape[1]))
        path, gap = _solved(cost, start)
        paths = {
            "fixed step": list(islice(fixed_step(cost, start, STEP), ITERATIONS + 1)),
            "line search": list(islice(line_search(cost, start), ITERATIONS + 1)),
            "fedelm": path,
        }
        table[f"{r}, {p}"] = {
            name: f"{min(map(cost, path)):.2f} ({len(path) - 1})" for name, path in paths.items()
        }
        table[f"{r}, {p}"]["fedelm's gap"] = f"{gap:.0e}"
        if cost.norm == DRAWN_NORM:
            save(_figure(cost, paths), figures / "lrp.png")
    yield "The least cost, and the iterations taken:"
    yield markdown(pd.DataFrame(table).T.rename_axis("r, p"))


def _solved(cost: Cost, start: Array) -> tuple[list[Array], float | None]:
    path = [start]
    solution = solve(
        cost.H,
        cost.T,
        loss="l21",
        C=cost.c,
        lambda1=1,
        lambda2=0,
        norm=cost.norm,
        tol=1e-4,
        max_rounds=ITERATIONS,
        on_round=lambda number, gap, B: path.append(B.copy()) if number else None,
    )
    return path, solution.gap


def _figure(cost: Cost, paths: dict[str, list[Array]]) -> Figure:
    figure = Figure(figsize=(10, 3), layout="constrained")
    costs, errors, excess = figure.subplots(1, 3, subplot_kw={"xscale": "symlog", "xlabel": "iteration"})
    least = min(cost(B) for path in paths.values() for B in path)
    for name, path in paths.items():
        values = np.array([cost(B) for B in path])
        costs.plot(values, label=name)
        errors.plot([cost.error(B) for B in path])
        excess.semilogy(np.where(values > least, values / least - 1, np.nan))
    titles = "cost", "error norm, $\\|HB - T\\|_{2,1}$", "cost over the least found, relative"
    for axes, title in zip(figure.axes, titles, strict=True):
        axes.set(title=title, xlim=(0, ITERATIONS))
    costs.legend()
    return figure
