"""Scores at unseen sites and on later rows, and the warnings about scores that would flatter."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedelm
from fedelm import FitWarning, InputError
from fedelm_sites import evaluate, train


def hospital(rows, seed):
    random = np.random.default_rng(seed)
    a, b = random.normal(seed, 1 + seed, (2, rows))
    return pd.DataFrame({"a": a, "b": b, "y": (a - b + random.logistic(size=rows) > 0).astype(int)})


def quietly(data, **options):
    return train(data, target="y", observer=lambda event: None, **options)


def test_each_site_is_scored_by_the_model_that_the_others_alone_would_train(tmp_path, monkeypatch):
    sites, options = (
        [hospital(60, seed) for seed in range(2)],
        {"neurons": 3, "tol": 0.01, "curvature": "none"},
    )
    sites[0]["kind"], sites[1]["kind"] = "only here", ["u", "v"] * 30
    quietly(sites, leave_site_out=True, out=tmp_path / "model.parquet", **options)
    model = fedelm.load(tmp_path / "model.parquet")
    with monkeypatch.context() as patch:  # The site that is left still keeps its small cells out of the sums.
        patch.setattr("fedelm.federation.coordinator.federation.Federation.guarded", True)
        other = quietly(sites[1:], **options)
    got, expected = model.summary.site_validation, evaluate(other, sites[0], observer=print)
    assert list(got) == ["table1", "table2"] and model.summary.rows.training == 120
    assert (got["table1"].log_loss, got["table1"].auc) == (expected.log_loss, expected.auc)


def test_the_regression_beside_it_is_scikit_learns():
    sites = [hospital(100, seed) for seed in range(2)]
    model = quietly(
        sites,
        leave_site_out=True,
        layer="random",
        loss="squared",
        neurons=5,
        scale=1,
        C=1,
        lambda1=0.1,
        calibrate=False,
    )
    pooled = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-9)).fit(
        sites[0][["a", "b"]], sites[0].y
    )
    p, got = pooled.predict_proba(sites[1][["a", "b"]])[:, 1], model.summary.findings.linear_site_validation
    assert got["table2"].auc == pytest.approx(roc_auc_score(sites[1].y, p), abs=2e-3)
    assert got["table2"].brier == pytest.approx(np.mean((p - sites[1].y) ** 2), abs=1e-3)


def test_a_site_that_the_others_cannot_stand_in_for_is_named():
    sites = [hospital(60, 0), hospital(60, 1).assign(y=1)]
    summary = quietly(sites, leave_site_out=True, layer="linear", C=0.1).summary
    assert list(summary.site_validation) == ["table2"] and "Site table1 has no score" in summary.warnings[-1]
    with pytest.raises(InputError, match="two sites or more"):
        quietly(sites[0], leave_site_out=True)


def test_the_later_rows_are_held_out_and_the_latest_of_the_others_tune():
    random, day = np.random.default_rng(0), np.arange(600)
    x = random.normal(size=600)
    rows = pd.DataFrame({"when": pd.Timestamp("2020-01-01 12:00") + pd.to_timedelta(day, "D"), "x": x})
    rows["y"] = x * (1 + day / 100) + random.normal(size=600)
    rows.loc[[7, 8], "when"] = None
    cut = f"when={rows.when[501]:%Y-%m-%d}"
    options = {"ignore": "when", "layer": "linear", "max_neurons": 1, "holdout_after": cut}
    with pytest.warns(FitWarning, match="Skipped 2 rows with no 'when'"):
        model = train([rows[::2], rows[1::2]], target="y", **options)
    summary, (earlier, later) = model.summary, (rows[:502].dropna(), rows[502:])
    assert (summary.rows.training, summary.rows.holdout, summary.rows.skipped) == (500, 98, 2)
    assert summary.holdout.r2 == pytest.approx(r2_score(later.y, model.predict(later)))
    # The slope drifts, so a split at random would score far better than this one does.
    fitted, judged = Ridge(0).fit(earlier[:400][["x"]], earlier.y[:400]), earlier[400:]
    error = np.mean((fitted.predict(judged[["x"]]) - judged.y) ** 2) / earlier.y.var(ddof=0)
    assert min(tried.score for tried in summary.candidates) == pytest.approx(error, rel=0.05)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"holdout_after": "a=99"}, "none would be held out"),
        ({"holdout_after": "a=-99"}, "none is left"),
        ({"holdout_after": "a>0"}, "COL=VALUE"),
        ({"holdout_after": "a=0", "holdout": 0.2}, "not both"),
    ],
)
def test_a_time_that_divides_nothing_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        quietly(hospital(50, 0), **options)


def test_gaps_without_flags_and_a_row_that_is_all_gaps():
    sites = [hospital(100, 0), hospital(100, 1)]
    sites[0].loc[:80, "b"] = sites[0].loc[::5, "a"] = sites[1].loc[::5, "a"] = np.nan
    model = quietly(sites, layer="linear", fill_gaps=True, missing_flags=False)
    assert not model.summary.warnings and [item.role for item in model.encoding.inputs] == ["number"] * 2
    with warnings.catch_warnings(action="error"):
        model.predict(sites[0].dropna(subset="a"))
    with pytest.warns(FitWarning, match="1 row with all or nearly all.*row 2 "):
        model.predict(pd.DataFrame({"a": [0.5, None], "b": [0.5, None]}))


def test_intervals_on_later_rows_allow_for_all_the_drift_that_training_saw():
    random, day = np.random.default_rng(0), np.arange(2000)
    rows = pd.DataFrame({"day": day, "x": random.normal(size=2000)})
    # The level is high in the last fifth of the training days, and swings again after them.
    level = np.where(day // 200 == 4, 1, np.sin(day / 30))
    rows["y"] = 3 * rows.x + level + 0.2 * random.normal(size=2000)
    model = quietly([rows[::2], rows[1::2]], ignore="day", holdout_after="day=999")
    assert 0.85 < model.summary.holdout.interval_coverage < 0.97
