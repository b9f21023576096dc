"""Scores and intervals that hold for new subjects, later times and weighted rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fedelm_sites
from fedelm.errors import FitWarning
from fedelm.features.encoding import label_of

LINEAR = {"layer": "linear"}


def trained(frame, sites=2, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        parts = [frame.iloc[part] for part in np.array_split(np.arange(len(frame)), sites)]
        return fedelm_sites.train(parts, target="y", engine="inline", **options)


def evaluated(model, *frames):
    return fedelm_sites.evaluate(model, list(frames), engine="inline")


def inputs_of(model):
    return {label_of(model.schema, item)[0] for item in model.encoding.inputs}


def subjects(seed, count, visits):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(50, 10, (count, 4)).round(1), columns=list("abcd"))
    frame["y"] = 1 * (rng.logistic(size=count) < (frame.a - 50) / 10)
    frame = frame.loc[frame.index.repeat(visits)].reset_index(drop=True)
    return frame.assign(pulse=rng.integers(50, 100, len(frame)))


def test_twins_are_not_memorised_and_the_interval_counts_them_once():
    model = trained(subjects(0, 200, 6), holdout=0.3)
    assert model.summary.validated_by == "twins"
    once, often = (evaluated(model, subjects(1, 400, visits)) for visits in (1, 6))
    assert model.summary.holdout.auc_low < once.auc < model.summary.holdout.auc_high < 0.95
    assert once.log_loss < 0.68
    assert often.auc_high - often.auc_low == pytest.approx(once.auc_high - once.auc_low, rel=0.15)


def test_groups_keep_the_models_power_and_an_identifier_is_no_input():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=1500), "b": rng.normal(size=1500), "machine": np.arange(1500) // 50}
    )
    model = trained(frame.assign(y=frame.a * frame.b), holdout=0.2)
    assert (model.summary.validated_by, inputs_of(model)) == ("groups", {"a", "b"})
    assert model.summary.holdout.r2 > 0.75


def series(days, level):
    rng, when = np.random.default_rng(0), pd.date_range("2020-01-01", periods=days)
    x = rng.normal(size=days)
    return pd.DataFrame({"when": when, "x": x, "y": x + level(np.arange(days)) + rng.normal(0, 0.3, days)})


def test_a_drift_that_turns_back_and_a_single_season_earn_no_place():
    model = trained(series(400, lambda day: np.sin(day / 40)), 1, **LINEAR)
    assert inputs_of(model) == {"x", "when (weekday sine)", "when (weekday cosine)"}


def test_a_true_trend_and_season_stay_and_the_trend_does_not_run_away():
    frame = series(1200, lambda day: day / 200 + 0.5 * np.sin(2 * np.pi * day / 365.25))
    model = trained(frame, 1, **LINEAR)
    assert {"when (year)", "when (season sine)"} <= inputs_of(model)
    near, far = model.predict(pd.DataFrame({"when": pd.to_datetime(["2023-10-01", "2063-10-01"]), "x": 0.0}))
    assert far == pytest.approx(near, abs=0.1) == pytest.approx(5.6, abs=0.4)


def costs(seed, count):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 3, count)
    return pd.DataFrame({"x": x, "y": (rng.random(count) < 0.2 + x / 6) * rng.gamma(2, 100 * np.exp(x))})


def test_intervals_follow_the_prediction_and_no_cost_is_negative():
    model, new = trained(costs(0, 4000), accept=("y",), **LINEAR), costs(1, 10_000)
    predicted, (low, high) = model.predict(new), model.predict_interval(new)
    assert predicted.min() == low.min() == 0
    assert new.y.between(low, high).groupby(new.x // 0.6).mean().between(0.85, 0.95).all()


def test_a_target_that_passes_zero_has_no_floor_and_a_share_has_a_ceiling():
    x = np.random.default_rng(0).normal(size=400)
    assert trained(pd.DataFrame({"x": x, "y": x + 2}), **LINEAR).encoding.ranges == ((None, None),)
    model = trained(pd.DataFrame({"x": x, "y": 1 / (1 + np.exp(-3 * x))}), **LINEAR)
    assert list(model.predict(pd.DataFrame({"x": [-9.0, 9.0]}))) == [0, 1]


@pytest.mark.parametrize("unit", [1e-3, 40])
@pytest.mark.parametrize("sites", [1, 2])
def test_scores_use_the_weights(sites, unit):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=1200), "w": unit * rng.exponential(size=1200)})
    frame["y"] = frame.x * (frame.w > unit) + rng.logistic(size=1200)
    old, new = frame[:600], frame[600:]
    parts = [new[at::sites] for at in range(sites)]
    model = trained(old, weight="w", **LINEAR)
    found = evaluated(model, *parts)
    assert found.r2 == pytest.approx(metrics.r2_score(new.y, model.predict(new), sample_weight=new.w))
    assert found.bias == pytest.approx(np.average(model.predict(new) - new.y, weights=new.w))
    assert (found.rows, found.weight) == (600, pytest.approx(new.w.sum()))

    model, truth = trained(old.assign(y=old.y > 0), weight="w", **LINEAR), new.y > 0
    found, risks = (
        evaluated(model, *(part.assign(y=part.y > 0) for part in parts)),
        model.predict_proba(new)[:, 1],
    )
    assert found.auc == pytest.approx(metrics.roc_auc_score(truth, risks, sample_weight=new.w), abs=1e-3)
    assert found.accuracy == pytest.approx(np.average(truth == (risks > 0.5), weights=new.w))
    assert found.log_loss == pytest.approx(metrics.log_loss(truth, risks, sample_weight=new.w))
    assert found.brier == pytest.approx(metrics.brier_score_loss(truth, risks, sample_weight=new.w))


def test_evaluate_says_when_it_is_given_the_training_rows():
    frame = subjects(0, 400, 1)
    model = trained(frame, **LINEAR)
    with pytest.warns(FitWarning, match="At 1 site these are the rows that trained the model"):
        evaluated(model, frame[:200].sample(frac=1), subjects(1, 200, 1))
    assert evaluated(model, subjects(1, 200, 1)).training_sites == 0


def test_what_merely_marks_a_site_is_no_input_unless_the_sites_part_the_target():
    frame = subjects(0, 240, 1).assign(clinic=np.repeat([3.0, 7.5], 120))
    frame.loc[:100, "b"] = frame.loc[::5, "c"] = np.nan

    def inputs(frame, **options):
        model = trained(frame, layer="random", neurons=5, scale=1, C=1, lambda1=0, **options)
        return {label_of(model.schema, item) for item in model.encoding.inputs}

    marks, kept = {("clinic", None), ("b", "(missing)")}, inputs(frame, accept=("clinic", "b"))
    assert marks < kept and inputs(frame) == kept - marks
    assert inputs(frame.assign(y=1 * (frame.clinic > 5)), accept=("y",)) == kept


def test_the_parts_of_a_date_and_a_row_counter_must_earn_their_place_too():
    frame = series(300, lambda day: np.sin(day / 30))
    when = frame.pop("when").dt
    model = trained(
        frame.assign(year=when.year, month=when.month, day=when.day, tick=range(300)), 1, **LINEAR
    )
    assert (model.summary.validated_by, inputs_of(model)) == ("time", {"x"})
