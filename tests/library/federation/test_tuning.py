from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge

from fedelm.federation.coordinator import validation
from fedelm.federation.coordinator.tuning import tune
from fedelm.model.summary import Candidate
from fedelm.options import TrainingOptions
from fedelm.tables.parsing import parse
from fedelm.tables.readers.sources import open_source
from federations import blobs, curves, dealt, table_of, train

TUNED = {"scale": None, "C": None, "lambda1": None}


def landscape(best_scale, best_C, knee):
    """Scores with a known best scale and C, flat in lambda1 / C up to a knee. Neurons fall with lambda1."""

    def trial(scale, C, lambda1):
        misfit = np.log(scale / best_scale) ** 2 + (0 if lambda1 else np.log(C / best_C) ** 2 / 10)
        score = 1 + misfit + max(lambda1 / C / knee - 1, 0)
        neurons = np.floor(1000 / (1 + 10 * lambda1 / C / knee))
        return Candidate(scale=scale, C=C, lambda1=lambda1, neurons=neurons, score=score, scores=(score,) * 5)

    return trial


@pytest.mark.parametrize(("scale", "C", "knee"), [(4, 6.4, 10.0), (0.5, 0.00625, 0.01), (1, 0.1, 0.5)])
def test_the_search_finds_the_best_scale_and_the_smallest_level_model(scale, C, knee):
    found = tune(landscape(scale, C, knee), TrainingOptions(layer="random", loss="squared"), mass=400)
    assert found[0] == scale
    assert knee / 2 <= found[2] / found[1] <= 1.02 * knee


def test_a_path_that_overfits_does_not_hand_the_win_to_the_ridge_model():
    smooth = landscape(1, 0.1, 0.05)

    def trial(scale, C, lambda1):
        candidate = smooth(scale, C, lambda1)
        score = candidate.score + (C > 0.3)
        return replace(candidate, score=score, scores=(score,) * 5)

    _, C, lambda1 = tune(trial, TrainingOptions(layer="random", loss="squared"), mass=400)
    assert C < 0.3
    assert 0.025 <= lambda1 / C <= 0.05


def test_a_classifier_that_is_all_but_exact_is_pruned_further_than_a_regression():
    smooth = landscape(1, 0.1, 1e-5)

    def trial(scale, C, lambda1):
        candidate = smooth(scale, C, lambda1)
        score = 1e-5 * candidate.score
        return replace(candidate, score=score, scores=(score,) * 5)

    classifier, regression = (
        tune(trial, TrainingOptions(layer="random", loss="squared"), 400, classifying=on)
        for on in (True, False)
    )
    assert trial(*regression).score < 1.1e-5
    assert trial(*classifier).score < 1.1e-3
    assert trial(*classifier).neurons < trial(*regression).neurons / 10


@pytest.mark.parametrize("given", [{"scale": 0.7}, {"C": 3.0}, {"lambda1": 0.2}, {"C": 3.0, "lambda1": 0.0}])
def test_what_is_given_is_not_tuned(given):
    summary = train([blobs(150)], **TUNED | given, neurons=15, curvature="gram").summary
    assert {name: getattr(summary, name) for name in given} == given


@pytest.mark.parametrize("curvature", ["moments", "gram"])
@pytest.mark.parametrize("large", [False, True])
def test_the_scores_are_those_of_a_pooled_cross_validation(curvature, large, monkeypatch):
    monkeypatch.setattr(validation, "LARGE_ROWS", 1 if large else 10**6)
    # Rounds that only compare candidates stop early, and leave a weak ridge's score some 2% off.
    monkeypatch.setattr(validation, "COMPARING_TOL", 1e-7)
    table = curves(500)
    model = train(dealt(table, 4, by="y"), ["y", "z"], C=None, lambda1=0.0, curvature=curvature)
    (rows,) = parse(open_source(table), model.schema)
    H = np.column_stack([np.ones(500), model.layer(model.encoding.features(rows))])
    T, folds = model.encoding.targets(rows), np.floor(5 * rows.draw)
    assert len(model.summary.candidates) >= 3
    for candidate in model.summary.candidates:
        errors = []
        for fold in range(1 if large else 5):
            ridge = Ridge(0.1 / candidate.C, fit_intercept=False).fit(H[folds != fold], T[folds != fold])
            errors += list(((ridge.predict(H[folds == fold]) - T[folds == fold]) ** 2).sum(axis=1))
        assert candidate.score == pytest.approx(np.mean(errors), rel=1e-8 if curvature == "gram" else 0.002)


@pytest.mark.parametrize("loss", ["squared", "l21"])
def test_the_scores_do_not_depend_on_how_the_rows_are_dealt(loss):
    table = blobs(400, classes=5)
    one, four = (
        {(c.C, c.lambda1): c.score for c in train(tables, C=None, lambda1=None, loss=loss).summary.candidates}
        for tables in ([table], dealt(table, 4, by="y"))
    )
    assert len(one.keys() & four.keys()) >= 4
    for setting in one.keys() & four.keys():
        assert four[setting] == pytest.approx(one[setting], rel=0.02)


def test_with_the_gram_matrix_each_scale_takes_one_exchange():
    summary = train(dealt(blobs(), 3), **TUNED, curvature="gram").summary
    scales = len({candidate.scale for candidate in summary.candidates})
    # Opening takes twelve. The best scale may come twice; then calibration, all rows, and delivery.
    assert summary.rounds <= 12 + scales + 4


def test_tuning_gives_a_smaller_model_that_predicts_as_well_as_the_noise_allows():
    model, test = train(dealt(curves(600).drop_columns("z"), 3), **TUNED, neurons=150), curves(seed=1)
    assert model.neurons_kept < 100
    assert np.std(model.predict(test) - test["y"].to_numpy()) < 0.125


@pytest.mark.parametrize("most", [3, 12])
def test_max_neurons_is_a_hard_limit(most):
    model = train(dealt(blobs(), 2), **TUNED, max_neurons=most, holdout=0.2)
    assert 0 < model.neurons_kept <= most
    assert model.summary.holdout.auc > 0.8


@pytest.mark.parametrize("curvature", ["gram", "moments"])
def test_noiseless_data_does_not_drive_C_past_what_can_be_solved(curvature):
    x = np.linspace(-3, 3, 500)
    table = table_of(x[:, None], y=2 * x)
    model = train(dealt(table, 2), **TUNED, neurons=20, curvature=curvature)
    assert model.summary.converged
    np.testing.assert_allclose(model.predict(table), 2 * x, atol=0.02)


def test_a_table_of_few_repeated_cases_is_not_tuned_into_a_constant():
    random = np.random.default_rng(0)
    ward = random.integers(8, size=2000)
    table = pa.table(
        {"ward": [f"w{w}" for w in ward], "y": random.random(2000) < np.where(ward % 2, 0.85, 0.15)}
    )
    model = train(dealt(table, 2), **TUNED)
    assert model.summary.candidates and not model.summary.warnings
    assert model.predict_proba(table)[ward % 2 == 1, 1].mean() == pytest.approx(0.85, abs=0.07)


def test_one_group_cannot_be_validated():
    table = curves().append_column("month", [["May"] * 300])
    model = train([table], **TUNED, group=("month",), ignore=("z", "month"))
    assert (model.summary.C, model.summary.candidates) == (1, ())
    assert model.neurons_kept
