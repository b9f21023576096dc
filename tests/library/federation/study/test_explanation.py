"""Importance, effects and reasons, against scikit-learn and statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.inspection import partial_dependence

from fedelm_sites import explain, train
from federations import blobs

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.normal([0, 50, 0], [1, 10, 1], (240, 3)), columns=["a", "b", "noise"])
SIGNAL = 3 * ROWS.a - ROWS.b / 10 + RANDOM.logistic(size=240) + 5


class Risk(RegressorMixin, BaseEstimator):
    def __init__(self, model):
        self.model = model

    def fit(self, *_):
        self.fitted_ = True
        return self

    def predict(self, X):
        return self.model.predict_proba(X)[:, 1]


@pytest.mark.parametrize("classes", [False, True])
def test_a_linear_models_shifts_are_its_coefficients_times_the_distances_from_the_means(classes):
    y = (SIGNAL > 0).astype(int) if classes else SIGNAL
    model = train(ROWS.assign(y=y), target="y", layer="linear", tol=1e-10)
    fitted = sm.GLM(y, sm.add_constant(ROWS), sm.families.Binomial() if classes else None).fit()
    terms, got = (ROWS - ROWS.mean()) * fitted.params[ROWS.columns], explain(model, [ROWS[:100], ROWS[100:]])
    assert got.importance == pytest.approx(terms.abs().mean().to_dict(), rel=1e-3)
    assert (list(got.importance), got.unit) == (["a", "b", "noise"], "log odds" if classes else "units of y")
    names, shifts = model.predict_reasons(ROWS, 2)
    order = np.argsort(-terms.abs().to_numpy(), axis=1)[:, :2]
    assert names.tolist() == ROWS.columns.to_numpy()[order].tolist()
    np.testing.assert_allclose(shifts, np.take_along_axis(terms.to_numpy(), order, axis=1), rtol=1e-3)


@pytest.mark.filterwarnings("ignore::fedelm.FitWarning")
def test_an_effect_is_the_partial_dependence():
    rows = ROWS.assign(kind=RANDOM.choice(["u", "v"], 240), b=ROWS.b.where(ROWS.index % 8 > 0))
    model = train(
        rows.assign(y=(SIGNAL > 0).astype(int)),
        target="y",
        layer="random",
        loss="squared",
        neurons=20,
        scale=1,
        C=1,
        lambda1=0.01,
    )
    effects = {effect.column: effect for effect in explain(model, [rows[:100], rows[100:]]).effects}
    assert (effects["kind"].levels, effects["b"].levels) == (("u", "v"), ("(missing)",))
    assert effects["a"].values == pytest.approx(rows.a.quantile(np.arange(0.05, 1, 0.1), "nearest"), abs=0.03)
    for name, grid in {
        "a": effects["a"].values,
        "b": [*effects["b"].values, np.nan],
        "kind": ["u", "v"],
    }.items():
        expected = partial_dependence(Risk(model).fit(), rows, [name], custom_values={name: np.array(grid)})
        np.testing.assert_allclose(np.ravel(effects[name].predictions), expected["average"][0])


def test_among_several_classes_the_reasons_are_for_the_predicted_one():
    table = blobs()
    model = train(table, target="y", layer="linear", C=0.1)
    _, shifts = model.predict_reasons(table, 99)
    frame = table.to_pandas()
    moved = model.decision_function(table) - model.decision_function(frame.mean().to_frame().T)
    expected = (moved - moved.mean(axis=1, keepdims=True))[np.arange(300), model.predict(table)]
    np.testing.assert_allclose(shifts.sum(axis=1), expected, atol=1e-9)


def test_a_date_has_an_effect_by_season():
    days = pd.Series(pd.date_range("2020-01-01", periods=1000))
    rows = pd.DataFrame({"day": days, "y": np.cos(2 * np.pi * (days.dt.day_of_year - 196) / 365)})
    (season,) = (
        e for e in explain(train(rows, target="y", layer="linear"), rows).effects if e.part == "season"
    )
    assert season.values[np.argmax(season.predictions)] == 7
