"""What release 0.1.0 wrote, from generated rows. Never write these files again: users hold ones like them."""

import json
import operator
import pickle
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedelm
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from federations import engine_of

STORED = Path(__file__).with_name("stored") / "release-0.1"
ROWS = pd.read_csv(STORED / "rows.csv")
X = ROWS[["a", "b", "ward"]]
EXPECTED = json.loads((STORED / "estimators.json").read_text())


def unpickled(name):
    return pickle.loads((STORED / f"{name}.pickle").read_bytes())


def scores(estimator):
    return estimator.predict_proba(X[:12]) if hasattr(estimator, "classes_") else estimator.predict(X[:12])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_pickled_estimator_predicts_and_goes_on_learning_as_it_did(name):
    expected = EXPECTED[name]
    for estimator in unpickled(name), pickle.loads(pickle.dumps(unpickled(name))):
        if hasattr(estimator, "classes_"):
            assert estimator.predict(X[:12]).tolist() == expected["predicted"]
        np.testing.assert_allclose(scores(estimator), expected["before"], rtol=1e-9)
        estimator.partial_fit(X[64:], ROWS[expected["target"]][64:])
        np.testing.assert_allclose(scores(estimator), expected["after"], atol=1e-3)


def test_a_pickled_model_and_an_unfitted_estimator_open():
    stored = fedelm.load(STORED / "labels-none.parquet")
    np.testing.assert_array_equal(unpickled("model").predict_proba(X), stored.predict_proba(X))
    assert unpickled("model").summary == stored.summary
    assert unpickled("unfitted").fit(X, ROWS["value"]).score(X, ROWS["value"]) > 0.5


@pytest.mark.parametrize("name", ["classes", "values", "l21", "l1-gram", "labels-none"])
def test_fixed_settings_give_the_released_model(name):
    stored = fedelm.load(STORED / f"{name}.parquet")
    sites = engine_of([ROWS[start : start + 32] for start in (0, 32, 64)])
    # The schema says which rows are held out.
    model = fit(Federation(sites), stored.schema.options, stored.summary.options, schema=stored.schema)
    assert model.summary.objective == pytest.approx(stored.summary.objective, rel=2e-8)
    np.testing.assert_allclose(model.decision_function(X), stored.decision_function(X), atol=1e-3)


@pytest.mark.parametrize(
    "path",
    [
        "fedelm.events.Notice",
        "fedelm.onnx_export.export_onnx",
        "fedelm.model.Model",
        "fedelm.estimators.ELMRegressor",
    ],
)
def test_the_released_imports_work(path):
    module, _, name = path.rpartition(".")
    assert getattr(import_module(module), name).__name__ == name
    assert operator.attrgetter(path.removeprefix("fedelm."))(fedelm).__name__ == name
