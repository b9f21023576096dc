import pickle

import numpy as np
import pandas as pd
import polars
import polars as pl
import pyarrow as pa
import pytest
from sklearn.datasets import load_iris, make_multilabel_classification
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fedelm
from fedelm import ELMClassifier, ELMRegressor
from federations import FIXED, blobs, dealt, train

pytestmark = pytest.mark.filterwarnings("ignore::fedelm.FitWarning")


@parametrize_with_checks([ELMClassifier(neurons=30), ELMRegressor(neurons=30)])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def test_pipeline_grid_search_and_pickle():
    X, y = load_iris(return_X_y=True)
    pipeline = make_pipeline(
        MinMaxScaler(), ELMClassifier(layer="random", loss="squared", neurons=30, scale=1.0, lambda1=0.01)
    )
    search = GridSearchCV(pipeline, {"elmclassifier__C": np.array([1e-4, 10.0])}, cv=3).fit(X, y)
    assert search.best_params_ == {"elmclassifier__C": 10.0}
    assert search.best_score_ > 0.9
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X)
    )


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_frames_with_categories_and_missing_cells_save_a_model_that_loads(frame, tmp_path):
    random = np.random.default_rng(0)
    colour, size = random.choice(["red", "blue", None], 200), random.normal(size=200)
    y = np.where((colour == "red") | (size > 1), "yes", "no")
    X = frame({"colour": colour.tolist(), "size": np.where(random.random(200) < 0.05, np.nan, size)})
    estimator = ELMClassifier(**FIXED).fit(X, pd.Series(y, name="answer"))
    assert estimator.score(X, y) > 0.9
    estimator.save(tmp_path / "model.parquet")
    model = fedelm.load(tmp_path / "model.parquet")
    assert model.schema.targets == ("answer",)
    np.testing.assert_array_equal(model.predict(X), estimator.predict(X))


def test_labels_that_a_file_would_merge_or_drop_stay_apart():
    X, y = load_iris(return_X_y=True)
    labels = np.array(["a", "A", "NA"])[y]
    assert ELMClassifier(**FIXED).fit(X, labels).score(X, labels) > 0.9


def test_an_estimator_gives_the_model_of_a_federation_on_the_same_rows():
    table = blobs()
    estimator = ELMClassifier(**FIXED, tol=1e-10).fit(table.drop_columns("y"), table["y"].to_numpy())
    model = train(dealt(table, 3, by="y"), tol=1e-10)
    np.testing.assert_allclose(
        estimator.model_.decision_function(table), model.decision_function(table), atol=1e-3
    )


def test_multilabel():
    X, Y = make_multilabel_classification(400, 10, n_classes=3, length=200, random_state=0)
    estimator = ELMClassifier(**FIXED).fit(X[:300], Y[:300])
    assert np.mean(estimator.predict(X[300:]) == Y[300:]) > 0.8
    np.testing.assert_array_equal(estimator.predict_proba(X) > 0.5, estimator.predict(X))


def test_a_constant_model_warns():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(fedelm.FitWarning, match="constant"):
        estimator = ELMRegressor(**FIXED | {"lambda1": 1e6}).fit(X, y)
    np.testing.assert_allclose(estimator.predict(X), y.mean())


@pytest.mark.parametrize(
    ("kind", "loss"), [(ELMClassifier, "squared"), (ELMRegressor, "squared"), (ELMClassifier, "l21")]
)
def test_partial_fit_ends_at_the_model_of_one_fit(kind, loss):
    """The later rows repeat the first ones' inputs and mix of targets, so both have the same encoding."""
    X, y = load_iris(return_X_y=True)
    X = np.vstack([X, X[::-1], X])
    y, options = np.concatenate([y, y[::-1], (y + 1) % 3]), FIXED | {"loss": loss, "tol": 1e-6}
    streamed = kind(**options).fit(X[:150], y[:150])
    for rows in np.array_split(np.arange(150, 450), 4):
        streamed = pickle.loads(pickle.dumps(streamed.partial_fit(X[rows], y[rows])))
    whole = kind(**options).fit(X, y)
    assert streamed.model_.summary.objective == pytest.approx(whole.model_.summary.objective, rel=2e-6)
    np.testing.assert_allclose(
        *(getattr(e, "decision_function", e.predict)(X) for e in (streamed, whole)), atol=0.02
    )


@pytest.mark.parametrize("declared", [None, ["zebra", "mole", "ant"]])
def test_partial_fit_takes_late_classes_in_any_order(declared):
    X, y = load_iris(return_X_y=True)
    labels, options = np.array(["zebra", "mole", "ant"])[y], FIXED | {"recipe": "thesis", "tol": 1e-10}
    streamed, first = ELMClassifier(**options), 40 if declared else 70
    streamed.partial_fit(X[:first], labels[:first], classes=declared)
    streamed.partial_fit(X[first:120], labels[first:120].tolist()).partial_fit(X[120:], labels[120:])
    whole = ELMClassifier(**options).fit(X, labels)
    assert streamed.classes_.tolist() == list(streamed.model_.schema.classes) == ["ant", "mole", "zebra"]
    np.testing.assert_allclose(streamed.decision_function(X), whole.decision_function(X), atol=1e-3)


def test_partial_fit_forgets_as_weights_would():
    X, y = load_iris(return_X_y=True)
    options = FIXED | {"recipe": "thesis", "tol": 1e-10}
    streamed = ELMRegressor(**options, forget=0.5).partial_fit(X[::2], y[::2])
    streamed.partial_fit(X[1::2], y[1::2], sample_weight=np.full(75, 3))
    whole = ELMRegressor(**options).fit(X, y, sample_weight=np.tile([0.5, 3], 75))
    np.testing.assert_allclose(streamed.predict(X), whole.predict(X), atol=1e-3)


def test_a_refused_partial_fit_loses_nothing():
    X, y = load_iris(return_X_y=True)
    estimator = ELMClassifier(**FIXED).partial_fit(X[:100], y[:100])
    for wrong in ({"y": ["a"] * 50}, {"y": y[100:], "sample_weight": -np.ones(50)}, {"y": np.eye(50, 3)}):
        with pytest.raises(ValueError):
            estimator.partial_fit(X[100:], **wrong)
    assert estimator.classes_.tolist() == [0, 1]
    assert estimator.partial_fit(X[100:], y[100:]).model_.summary.rows.training == 150


def test_a_stream_begun_on_one_row_says_why_it_cannot_learn():
    X, y = load_iris(return_X_y=True)
    with pytest.warns(fedelm.FitWarning) as caught:
        ELMRegressor(**FIXED).partial_fit(X[:1], y[:1]).partial_fit(X[1:2], y[1:2])
    assert any("start over on more rows" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    ("labels", "names"),
    [(["v2", "v2.0"], ("v2", "v2.0")), ([1.0, 20.0], ("1", "20"))],
    ids=["text", "floats"],
)
def test_a_saved_label_loses_its_point_only_if_it_is_a_number(labels, names):
    X = np.linspace(-1, 1, 40)[:, None]
    assert ELMClassifier(**FIXED).fit(X, np.repeat(labels, 20)).model_.schema.classes == names


def test_a_fit_that_could_not_be_tuned_says_so_in_keywords():
    X, y = np.repeat(np.eye(2), 100, axis=0), np.repeat([0.0, 1.0], 100)
    regressor = fedelm.ELMRegressor(neurons=5, layer="random", loss="squared", activation="tanh")
    for learn in regressor.fit, regressor.partial_fit:
        with pytest.warns(fedelm.FitWarning, match="nothing was tuned.* choose scale, C and lambda1"):
            learn(X, y)


@pytest.mark.parametrize("frame", [polars.DataFrame, pa.table, dict])
def test_a_frames_columns_never_match_by_position(frame):
    table = blobs(60).to_pydict()
    y = table.pop("y")
    classifier = fedelm.ELMClassifier(**FIXED).fit(frame(table), y)
    assert classifier.predict_proba(frame(table)).shape == (60, 3)
    with pytest.raises(ValueError, match="same order"):
        classifier.predict(frame(dict(reversed(table.items()))))
