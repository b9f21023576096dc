"""Metrics from summed histograms and counts, against scikit-learn on the pooled predictions."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn import metrics

from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.inquiries import evaluate
from fedelm.federation.coordinator.study.scope import Scope
from federations import blobs, curves, dealt, engine_of, table_of, train


def scored(model, table, sites=3, **options):
    federation = Federation(engine_of(dealt(table, sites, by="y")))
    return evaluate(federation, model, Scope(model.schema.options), **options)


def risks(rows, seed, steepness=1.0, base=0.0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 3))
    return table_of(X, y=(random.random(rows) < expit(base + steepness * (X[:, 0] - X[:, 1]))).astype(int))


def delong(y, scores):
    """From all pairs of a positive and a negative row."""
    wins = (np.sign(scores[y][:, None] - scores[~y]) + 1) / 2
    variance = wins.mean(axis=1).var(ddof=1) / y.sum() + wins.mean(axis=0).var(ddof=1) / (~y).sum()
    return np.clip(wins.mean() + 1.96 * np.sqrt(variance) * np.array([-1, 1]), 0, 1)


def calibration(y, p):
    family = sm.families.Binomial()
    slope = sm.GLM(y, sm.add_constant(logit(p)), family).fit().params[1]
    return slope, sm.GLM(y, np.ones(len(y)), family, offset=logit(p)).fit().params[0]


@pytest.fixture(scope="module")
def logistic():
    return train([risks(400, 0)], layer="linear")


@pytest.mark.parametrize("classes", [2, 6])
def test_classification(classes):
    model, test = train([blobs(classes=classes)]), blobs(900, classes, seed=1)
    y, predicted, scores = test["y"].to_numpy(), model.predict(test), model.predict_proba(test)
    got, alone = scored(model, test), scored(model, test, sites=1)
    assert got.accuracy == pytest.approx(metrics.accuracy_score(y, predicted))
    assert alone.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(y, predicted))
    np.testing.assert_allclose(got.confusion, alone.confusion, atol=2 * got.blurred)
    np.testing.assert_array_equal(alone.confusion, metrics.confusion_matrix(y, predicted))
    assert got.log_loss == pytest.approx(metrics.log_loss(y, model.predict_proba(test)))
    one_against_rest = y[:, None] == np.arange(classes)
    assert got.auc == pytest.approx(metrics.roc_auc_score(one_against_rest, scores), abs=1e-3)


@pytest.mark.parametrize("options", [{"layer": "linear", "C": 0.1}, {}])
def test_each_of_several_classes_against_the_rest(options):
    model, test = train([blobs(classes=4)], **options), blobs(600, 4, seed=1)
    y, p, got = test["y"].to_numpy(), model.predict_proba(test), scored(model, test)
    assert got.brier == pytest.approx(np.sum((p - np.eye(4)[y]) ** 2) / len(y))
    for k, (own, alone) in enumerate(zip(got.by_class, scored(model, test, sites=1).by_class, strict=True)):
        assert own.auc == pytest.approx(metrics.roc_auc_score(y == k, p[:, k]), abs=1e-3)
        assert (own.auc_low, own.auc_high) == pytest.approx(delong(y == k, p[:, k]), abs=2e-3)
        assert own.sensitivity == pytest.approx(alone.sensitivity, abs=2.01 / np.sum(y == k))
        assert alone.sensitivity == pytest.approx(metrics.recall_score(y == k, model.predict(test) == k))
        line = own.calibration_slope, own.calibration_intercept
        assert line == pytest.approx(calibration(y == k, p[:, k]), abs=1e-4)


@pytest.mark.parametrize(
    ("spread", "centre"), [(1e-9, 0), (1e-6, -7), (1e-2, 30), (1, 0), (1e3, 0), (1e9, 1e11)]
)
def test_the_auc_is_exact_at_any_spread_of_the_scores(logistic, spread, centre):
    model = replace(logistic, weights=spread * logistic.weights, intercept=np.array([centre], float))
    test = risks(500, 1)
    y, scores, got = test["y"].to_numpy() == 1, model.decision_function(test)[:, 0], scored(model, test)
    assert got.auc == pytest.approx(metrics.roc_auc_score(y, scores), abs=1e-3)
    assert (got.auc_low, got.auc_high) == pytest.approx(delong(y, scores), abs=2e-3)


@pytest.mark.parametrize(("rows", "steepness", "base"), [(60, 1, 0), (900, 0.4, 1), (3000, 2, -5)])
def test_what_a_clinician_asks_of_a_risk(logistic, rows, steepness, base):
    test = risks(rows, 2, steepness, base)
    y, p = test["y"].to_numpy() == 1, logistic.predict_proba(test)[:, 1]
    got, (tn, fp, fn, tp) = (
        scored(logistic, test, sites=1, threshold=0.3),
        metrics.confusion_matrix(y, p >= 0.3).ravel(),
    )
    assert (got.auc_low, got.auc_high) == pytest.approx(delong(y, p), abs=2e-3)
    assert got.brier == pytest.approx(metrics.brier_score_loss(y, p))
    assert (got.calibration_slope, got.calibration_intercept) == pytest.approx(calibration(y, p), abs=1e-4)
    assert got.confusion == ((tn, fp), (fn, tp))
    assert (got.sensitivity, got.specificity) == pytest.approx((tp / (tp + fn), tn / (tn + fp)))
    assert (got.ppv, got.npv) == pytest.approx((tp / (tp + fp), tn / (tn + fn)))
    assert got.net_benefit == pytest.approx((tp - fp * 0.3 / 0.7) / rows)

    (drawn,) = got.curves
    for cut, benefit in drawn.decision:
        assert benefit == pytest.approx(np.mean((p >= cut) * np.where(y, 1, -cut / (1 - cut))))
    true_points = np.column_stack(metrics.roc_curve(y, p, drop_intermediate=False)[:2])
    assert all(np.abs(true_points - point).sum(axis=1).min() < 1e-9 for point in drawn.roc)
    assert (drawn.roc[0], drawn.roc[-1]) == ((0, 0), (1, 1))
    groups = np.split(np.argsort(p), np.cumsum([size for *_, size in drawn.calibration])[:-1])
    told, seen, _ = np.transpose(drawn.calibration)
    np.testing.assert_allclose(seen, [y[at].mean() for at in groups])
    np.testing.assert_allclose(told, [p[at].mean() for at in groups], atol=1e-4)  # From the bins' middles.
    assert min(map(len, groups)) > 12 and len(groups) == min(rows // 25, 10)


@pytest.mark.parametrize(("rows", "steepness", "base"), [(60, 1, 0), (900, 0.4, 1), (3000, 2, -5)])
def test_joined_cells_move_a_threshold_by_a_few_rows_and_leave_the_rest(logistic, rows, steepness, base):
    got, alone = (scored(logistic, risks(rows, 2, steepness, base), sites, threshold=0.3) for sites in (3, 1))
    for name in "auc", "brier", "log_loss", "calibration_slope", "calibration_intercept":
        assert getattr(got, name) == pytest.approx(getattr(alone, name), abs=2e-4)
    assert got.auc_high - got.auc_low == pytest.approx(alone.auc_high - alone.auc_low, rel=0.1)
    np.testing.assert_allclose(got.confusion, alone.confusion, atol=5)


def test_what_the_rows_leave_undefined_is_none(logistic):
    test = risks(80, 3)
    parted = scored(logistic, test.set_column(3, "y", pa.array(logistic.predict(test))))
    assert (parted.auc, parted.calibration_slope) == (1, None)
    alike = scored(logistic, test.set_column(3, "y", pa.array([1] * 80)))
    assert alike.auc is alike.auc_low is alike.specificity is alike.calibration_intercept is None


def test_bias_and_coverage():
    model, test = train([curves()]), curves(seed=1)
    y, (low, high), got = test["y"].to_numpy(), model.predict_interval(test), scored(model, test)
    assert got.bias == pytest.approx(np.mean(model.predict(test) - y))
    assert got.interval_coverage == np.mean((low <= y) & (y <= high))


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
    got = scored(model, test.set_column(4, "y", pa.array(labels)), sites=1)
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
