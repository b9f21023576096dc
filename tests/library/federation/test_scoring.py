"""Metrics from summed histograms and counts, against scikit-learn on the pooled predictions."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import evaluate
from federations import blobs, curves, dealt, engine_of, table_of, train


def scored(model, table):
    return evaluate(Federation(engine_of(dealt(table, 3, by="y"))), model)


@pytest.mark.parametrize("classes", [2, 6])
def test_classification(classes):
    model, test = train([blobs(classes=classes)]), blobs(900, classes, seed=1)
    y, predicted, scores = test["y"].to_numpy(), model.predict(test), model.decision_function(test)
    got = scored(model, test)
    assert got.accuracy == pytest.approx(metrics.accuracy_score(y, predicted))
    assert got.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(y, predicted))
    np.testing.assert_array_equal(got.confusion, metrics.confusion_matrix(y, predicted))
    assert got.log_loss == pytest.approx(metrics.log_loss(y, model.predict_proba(test)))
    one_against_rest = y[:, None] == np.arange(classes)[-scores.shape[1] :]
    assert got.auc == pytest.approx(metrics.roc_auc_score(one_against_rest, scores), abs=1e-3)


def test_regression():
    model, test = train([curves()], ["y", "z"]), curves(seed=1)
    truth, predicted = np.column_stack([test["y"], test["z"]]), model.predict(test)
    got, r2 = scored(model, test), metrics.r2_score(truth, predicted, multioutput="raw_values")
    assert got.rmse == pytest.approx(metrics.root_mean_squared_error(truth, predicted))
    assert got.r2 == pytest.approx(r2.mean())
    assert got.arrmse == pytest.approx(np.sqrt(1 - r2).mean())


def test_multilabel():
    X = np.random.default_rng(0).normal(size=(600, 3))
    truth = np.column_stack([X[:, 0] > 0, X[:, 1] + X[:, 2] ** 2 > 1]).astype(int)
    table = table_of(X, y=truth[:, 0], z=truth[:, 1])
    model = train(dealt(table, 2, by="y"), ["y", "z"])
    got = scored(model, table)
    assert model.schema.task == "multilabel"
    assert 0.85 < got.accuracy == pytest.approx(1 - metrics.hamming_loss(truth, model.predict(table)))
    assert got.auc == pytest.approx(metrics.roc_auc_score(truth, model.predict_proba(table)), abs=1e-3)


def test_a_class_that_the_model_lacks_counts_as_wrong_and_a_missing_one_is_skipped():
    model, test = train([blobs()]), blobs(10, seed=1)
    labels = [*model.predict(test)[:7].tolist(), 9, 9, None]
    got = evaluate(Federation(engine_of([test.set_column(4, "y", pa.array(labels))])), model)
    assert (got.rows, got.skipped_rows, got.unknown_class_rows, got.accuracy) == (9, 1, 2, 7 / 9)


def test_probabilities_are_calibrated_on_new_rows_even_when_the_fit_is_too_close():
    def sample(rows, seed):
        random = np.random.default_rng(seed)
        X = random.normal(size=(rows, 3))
        return table_of(X, y=(random.random(rows) < 1 / (1 + np.exp(-2 * X[:, 0]))).astype(int))

    model, test = (
        train(dealt(sample(800, 0), 3, by="y"), neurons=150, scale=3.0, lambda1=0.01),
        sample(20_000, 1),
    )
    p, y = model.predict_proba(test)[:, 1], test["y"].to_numpy()
    for low in (0, 0.25, 0.5, 0.75):
        within = (low <= p) & (p < low + 0.25)
        assert y[within].mean() == pytest.approx(p[within].mean(), abs=0.06)
