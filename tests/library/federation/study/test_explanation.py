"""Importance, effects and reasons, against scikit-learn and statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.inspection import partial_dependence

from fedelm.forest.binning import EDGES, Binning, Lookup
from fedelm.forest.predictor import LEAF, Trees
from fedelm.layers.forest import Effects, Forest
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import NO_INPUT, Rules
from fedelm.layers.variations import Variation, changes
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


def any_layer(random, activation):
    """Of every kind of neuron, on four numbers and a code for three levels."""
    conditions = np.stack([random.integers(4, size=(6, 4)), *random.normal(size=(2, 6, 4))], axis=2)
    conditions[:, 2:, 0] = NO_INPUT
    rules = Rules(conditions, random.random(6))
    nodes = np.array([*random.integers(6, size=3 * 15), *[LEAF] * (3 * 16)])  # Three folds of depth 4.
    columns = np.concatenate([nodes, np.where(nodes == LEAF, LEAF, 5 - nodes)])
    cuts, values = random.integers(60, 200, len(columns)), random.normal(size=(96, 2)).astype(np.float32)
    trees = Trees(3, np.array([len(nodes)] * 2), columns, cuts, values)
    orders, levels = (Lookup(np.array([4]), np.array([0]), random.normal(size=s)) for s in (3, (3, 2)))
    directions = random.normal(size=(4, 2)) * [[1, 0], [1, 0], [0, 1], [1, 1]]
    binning = Binning(np.arange(3), directions, orders, np.sort(random.normal(size=(6, EDGES))))
    effects = Effects(levels, np.ones((3, 2)), np.zeros((3, 3, 2)), rules, np.zeros((7, 2)))
    forest = Forest(3, effects, binning, trees, random.normal(size=(4, 3)))
    warp = np.sort(random.normal(size=(5, 4, 2)), axis=1)
    return HiddenLayer(random.normal(size=(5, 7)), random.normal(size=7), activation, rules, warp, forest)


@pytest.mark.parametrize(("seed", "activation"), [*enumerate(["sigmoid", "tanh", "relu", "rbf", "linear"])])
def test_the_change_from_a_few_inputs_is_that_of_the_whole_layer(seed, activation):
    random = np.random.default_rng(seed)
    layer, X = any_layer(random, activation), random.normal(size=(60, 5))
    X[:, 4], B = random.integers(3, size=60), random.normal(size=(layer.neurons, 2))
    places = [0], [3], [], [0, 1, 2], [4], [2, 4]
    variations = [Variation(np.array(at, int), X[: 1 + n][:, at]) for n, at in enumerate(places)]
    found = iter(changes(layer, B, X, variations).swapaxes(0, 1))
    for each in variations:
        for row, values in enumerate(each.values):
            altered, change = X.copy(), next(found)
            altered[:, each.inputs] = values
            np.testing.assert_allclose(change, (layer(altered) - layer(X)) @ B, atol=1e-5)
            assert not change[row].any()  # The row that has those values already.


def test_a_wild_cell_does_not_swamp_its_own_change():
    random = np.random.default_rng(0)
    layer = HiddenLayer(random.normal(size=(3, 7)), random.normal(size=7), "tanh")
    X, B = random.normal(size=(4, 3)), random.normal(size=(7, 1))
    X[:, 0] = 1e300, -1e18, 1e13, 1
    found = changes(layer, B, X, [Variation(np.array([0]), np.zeros((1, 1)))])
    np.testing.assert_allclose(found[:, 0], (layer(X * [0, 1, 1]) - layer(X)) @ B, atol=1e-9)
