"""Chapters 4 and 5 of the thesis, with its recipe, its iteration and its published parameters."""

from collections.abc import Iterator
from typing import Any

from experiments.journal import Record
from experiments.measuring import across_sites, pooled
from experiments.sets import Data, Split
from fedelm import ELMClassifier, ELMRegressor

OUTLIERS = (0.0, 0.1, 0.2, 0.3, 0.4)
SITES = (1, 2, 4)
PLAIN_ADMM: dict[str, Any] = {"rho": 1.0, "alpha": 1.0, "acceleration": False}

METHODS: dict[str, dict[str, Any]] = {
    "GOR-ELM": {"loss": "l21", "max_rounds": 30, "solver_options": PLAIN_ADMM | {"stop": "count"}},
    "GR-ELM": {"tol": 1e-2, "solver_options": PLAIN_ADMM | {"stop": "residuals", "absolute_tol": 1e-3}},
    "R-ELM": {"lambda2": 1.0},
    # Equation 2.43, whose penalty has no half. The thesis does not solve it by ADMM.
    "OR-ELM": {"loss": "l1", "lambda2": 2.0, "tol": 1e-2, "max_rounds": 100},
}


def chapter_4(data: Data, dataset: str, seed: int) -> Iterator[Record]:
    split = data.split(dataset, seed).in_unit_range()
    for method in ("GR-ELM", "R-ELM"):
        options = _layer(split) | METHODS[method] | data.parameters(dataset, method)
        yield {"method": method} | pooled(ELMClassifier(**options, calibrate=False, seed=seed), split)

    options = _layer(split) | PLAIN_ADMM | data.parameters(dataset, "GR-ELM")
    options |= {"stop": "count", "max_rounds": 100, "curvature": "none", "seed": seed}
    for sites in SITES:
        yield {"method": f"DGR-ELM {sites}"} | across_sites(split, sites, by_class=False, **options)
    yield {"method": "DGR-ELM, sorted"} | across_sites(split, SITES[-1], by_class=True, **options)


def chapter_5(data: Data, dataset: str, outliers: float, seed: int) -> Iterator[Record]:
    split = data.split(dataset, seed).in_unit_range().with_outliers(outliers, seed)
    shared: dict[str, Any] = _layer(split) | {"lambda2": 0.1 if split.y.shape[1] > 1 else 0.5, "seed": seed}
    for method, options in METHODS.items():
        estimator = ELMRegressor(**shared | options | data.parameters(dataset, method))
        yield {"method": method} | pooled(estimator, split)


def _layer(split: Split) -> dict[str, Any]:
    """The thesis gives no range for its uniform weights. Those of unit length match its training errors."""
    return {
        "layer": "random",
        "loss": "squared",
        "recipe": "thesis",
        "neurons": 1000,
        "scale": (3 / split.X.shape[1]) ** 0.5,
    }
