"""Cox's model and its scores, against statsmodels on the pooled rows and against their definitions."""

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import logit
from sklearn.metrics import roc_auc_score
from statsmodels.api import Logit, add_constant
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight

import fedelm_sites
from fedelm import ELMSurvival, InputError, load
from fedelm.events import ignore
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.protocol.survival import SumRisks
from fedelm.onnx_export import export_onnx
from fedelm.optim.concordance import leaving_order, pairs_of
from fedelm.optim.risk_sets import RiskSets, steps_of
from fedelm.tables.options import ColumnOptions
from federations import engine_of, evaluate, train

INPUTS = ["age", "dose", "treated"]


def patients(rows=600, seed=0, bend=0.0, baselines=(0.5, 1, 2), whole=True):
    """The true risk by day t is 1 - exp(-t * rate)."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.normal(60, 10, rows),
            "dose": random.normal(size=rows),
            "treated": random.integers(2, size=rows) * 1.0,
            "site": random.integers(len(baselines), size=rows),
        }
    )
    score = (frame.age - 60) / 15 - 0.5 * frame.treated + bend * (frame.dose**2 - 1)
    frame["rate"] = np.exp(score) * np.take(baselines, frame.site) / 40
    death, end = random.exponential(1 / frame.rate), random.uniform(5, 120, rows).clip(max=90)
    days = np.minimum(death, end)
    return frame.assign(days=np.ceil(days) if whole else days, died=(death <= end).astype(int))


def sites_of(frame, *more):
    columns = [*INPUTS, "days", "died", *more]
    return [pa.Table.from_pandas(own[columns], preserve_index=False) for _, own in frame.groupby("site")]


def fitted(frame, *more, **options):
    return train(sites_of(frame, *more), "died", duration="days", **{"layer": "linear"} | options)


def peer(frame, **options):
    return PHReg(frame.days, frame[INPUTS], frame.died, strata=frame.site, ties="efron").fit(**options)


def figures(model, *names):
    return np.array([[getattr(term, name) for term in model.summary.coefficients] for name in names])


def harrell(frame, scores):
    days, died = frame.days.to_numpy(), frame.died.to_numpy() > 0
    compare = died[:, None] & ((days[:, None] < days) | ((days[:, None] == days) & ~died))
    return np.mean(np.sign(scores[:, None] - scores)[compare] + 1) / 2


@pytest.fixture(scope="module")
def linear():
    return fitted(patients())


def test_hazard_ratios_match_a_pooled_stratified_model_with_efrons_ties(linear):
    expected = peer(patients())
    estimates, errors, p = figures(linear, "estimate", "se", "p")
    np.testing.assert_allclose(
        [estimates / errors, errors / expected.bse], [expected.tvalues, [1] * 3], atol=1e-3
    )
    np.testing.assert_allclose(p, expected.pvalues, rtol=0.01)
    assert linear.summary.objective == pytest.approx(-expected.llf)
    assert linear.summary.events == patients().died.sum()
    assert linear.summary.converged and not linear.summary.warnings


def test_grouped_rows_get_clustered_errors():
    frame = patients(300, whole=False)
    frame = pd.concat([frame, frame.assign(days=frame.days * 1.01)]).assign(
        family=lambda f: f.index.map("f{}".format)
    )
    model = fitted(frame, "family", group=("family",), ignore=("family",))
    expected = peer(frame.reset_index(drop=True), groups=frame.index.to_numpy())
    np.testing.assert_allclose(figures(model, "se")[0], expected.bse, rtol=0.01)
    assert model.summary.standard_errors == "grouped"


def test_a_whole_weight_is_a_repeated_row_where_no_times_tie():
    frame = patients(200, whole=False).assign(w=lambda f: 1 + f.index % 3)
    repeated = frame.loc[frame.index.repeat(frame.w)]
    expected = PHReg(
        repeated.days, repeated[INPUTS], repeated.died, strata=repeated.site, ties="breslow"
    ).fit()
    model = fitted(frame, "w", weight="w", sandwich=False)
    np.testing.assert_allclose(figures(model, "estimate", "se"), [expected.params, expected.bse], atol=1e-5)


def test_descent_curvature_and_influences_are_the_derivatives_of_the_loss():
    random = np.random.default_rng(0)
    H, b, weights = random.normal(size=(40, 2)), np.array([0.4, -0.3]), random.uniform(0.5, 2, 40)
    events = random.random(40) < 0.7
    steps = steps_of(random.integers(8, size=40) * 1.0, events)

    def at(b, weights=weights):
        return RiskSets(steps, events, weights, H @ b)

    def slopes(value, point):
        return np.array(
            [(value(point + step) - value(point - step)) / 2e-6 for step in 1e-6 * np.eye(len(point))]
        )

    def blocks():
        return [(slice(0, 25), H[:25]), (slice(25, 40), H[25:])]

    np.testing.assert_allclose(-slopes(lambda b: at(b).losses().sum(), b), at(b).descent() @ H, atol=1e-6)
    np.testing.assert_allclose(
        -slopes(lambda b: at(b).descent() @ H, b), at(b).curvature(blocks, 2), atol=1e-6
    )
    influences = np.vstack(list(at(b).influences(blocks, 2)))
    np.testing.assert_allclose(
        weights[:, None] * slopes(lambda w: at(b, w).descent() @ H, weights), influences, atol=1e-6
    )


def test_a_penalised_layer_is_certified_and_dealing_one_sites_rows_changes_nothing():
    frame, options = (
        patients(300, baselines=(1,)),
        {"layer": "random", "neurons": 30, "scale": 1.0, "C": 0.3, "lambda1": 0.1},
    )
    rounds, central = fitted(frame, **options), fitted(frame[::-1], curvature="gram", tol=1e-8, **options)
    assert rounds.summary.converged and central.summary.converged
    assert -1e-8 < 1 - central.summary.objective / rounds.summary.objective <= rounds.summary.gap


def test_the_default_layer_finds_a_bend_that_the_regression_misses():
    frame, new = patients(900, bend=0.6), patients(1500, seed=1, bend=0.6)
    grown, straight = (
        harrell(new, fitted(frame, layer=layer).predict(new[INPUTS])) for layer in ("auto", "linear")
    )
    assert grown > straight + 0.04


def test_a_ratio_that_changes_with_time_fails_the_test_of_proportional_hazards(linear):
    assert min(linear.summary.proportional_hazards.values()) > 0.01
    frame = patients()
    frame["days"] = np.where(frame.treated, 20 * (frame.days / 20) ** 0.5, frame.days)
    found = fitted(frame).summary.proportional_hazards
    assert found["treated"] < 1e-4 and found["(all)"] < 1e-3 and found["dose"] > 0.01


def test_a_column_that_only_marks_the_site_is_left_out(linear):
    model = fitted(patients().assign(beds=lambda f: 100.0 + 37 * f.site), "beds", accept=("beds",))
    assert "'beds' follows from the site" in model.summary.warnings[0]
    np.testing.assert_allclose(figures(model, "estimate"), figures(linear, "estimate"), atol=1e-6)


def test_risks_are_the_true_ones_and_survive_the_file_and_onnx(tmp_path):
    frame = patients(4000, baselines=(1, 1))
    fitted(frame).save(tmp_path / "m.parquet")
    model = load(tmp_path / "m.parquet")
    for horizon in 10, 37, 90:
        risks = model.predict(frame[INPUTS], horizon=horizon)
        assert np.abs(risks + np.expm1(-horizon * frame.rate)).mean() < 0.02
    with pytest.raises(InputError, match="at most 90"):
        model.predict(frame[INPUTS], horizon=200)
    export_onnx(model.at(90), tmp_path / "m.onnx")
    outputs = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(
        None, {name: frame[name].to_numpy() for name in INPUTS}
    )
    np.testing.assert_allclose(outputs, [model.predict(frame[INPUTS]), risks], rtol=1e-9)


def test_weighted_pairs_are_those_of_the_definition():
    random = np.random.default_rng(0)
    days, scores, weights = random.integers(9, size=(3, 80)) * 1.0
    died = random.random(80) < 0.6
    compare = died[:, None] & ((days[:, None] < days) | ((days[:, None] == days) & ~died))
    pairs = (
        np.array([np.sign(scores[:, None] - scores), np.ones((80, 80))])
        * compare
        * np.outer(weights, weights)
    )
    found = pairs_of(leaving_order(days, died), died, scores, weights)
    np.testing.assert_allclose(found.T, pairs.sum(axis=1) + pairs.sum(axis=2), atol=1e-9)


def test_the_c_index_is_exact_at_one_site_and_close_across_several(linear):
    frame = patients(seed=1).assign(site=lambda f: np.digitize(f.age, [55, 65]))
    expected = harrell(frame, linear.predict(frame[INPUTS]))
    one, several = (
        evaluate(Federation(engine_of(sites_of(rows))), linear) for rows in (frame.assign(site=0), frame)
    )
    assert one.c_index == pytest.approx(expected) and several.c_index == pytest.approx(expected, abs=0.004)
    draws = [frame.sample(frac=1, replace=True, random_state=seed) for seed in range(60)]
    error = np.std(
        [harrell(rows, np.exp(rows[INPUTS] @ figures(linear, "estimate")[0]).to_numpy()) for rows in draws]
    )
    assert (one.c_index_high - one.c_index_low) / 3.92 == pytest.approx(error, rel=0.2)


@pytest.mark.parametrize("unit", [1, 30, 1e-3])
def test_the_survival_curve_is_kaplan_and_meiers_on_a_grid_without_small_counts(unit, monkeypatch):
    frame = patients().assign(days=lambda f: np.ceil(f.days / unit))
    federation, asked = Federation(engine_of(sites_of(frame))), []
    total = Federation.total
    monkeypatch.setattr(
        Federation, "total", lambda own, request: asked.append(request) or total(own, request)
    )
    curve = inquiries.describe(federation, Scope(ColumnOptions(target=("died",), duration="days"))).survival[
        "All"
    ]
    exact = SurvfuncRight(frame.days, frame.died)
    places = np.searchsorted(exact.surv_times, curve.times, "right") - 1
    np.testing.assert_allclose(curve.survival, exact.surv_prob[places], atol=0.003)
    np.testing.assert_allclose(
        np.subtract(curve.high, curve.low) / 3.92, exact.surv_prob_se[places], atol=0.002
    )
    assert (
        all(followed == np.sum(frame.days > time) for time, followed in curve.at_risk) and curve.at_risk[2:]
    )
    ticks = [time for time, _ in curve.at_risk[1:]]
    (edges,) = [request.edges for request in asked if isinstance(request, SumRisks)]
    for cuts, died in (edges, 1), (ticks, 0):
        counts = np.bincount(np.searchsorted(cuts, frame.days[frame.died == died]))
        assert not np.any((counts > 0) & (counts < 5))


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("time", "status"),
        ("OS_MONTHS", "y"),
        ("followUpDays", "ill"),
        ("person_years", "y"),
        ("pyrs", "dead"),
    ],
)
def test_a_follow_up_among_the_inputs_stops_the_run(name, target):
    tables = [table.rename_columns({"days": name, "died": target}) for table in sites_of(patients(90))]
    with pytest.raises(InputError, match=f"follow-up.*duration='{name}'"):
        train(tables, target, layer="linear")
    assert train(
        [table.rename_columns({name: "duration", target: "repaid"}) for table in tables],
        "repaid",
        layer="linear",
    )


def test_the_day_on_which_a_follow_up_ended_is_no_input():
    frame = patients(150).assign(last_contact=lambda f: pd.to_datetime(f.days + f.index, unit="D"))
    with pytest.raises(InputError, match="'last_contact' looks like a follow-up"):
        fitted(frame, "last_contact")


def test_a_second_follow_up_is_known_by_its_values():
    with pytest.raises(InputError, match="'q7' tells when the events came"):
        fitted(patients(150).assign(q7=lambda f: np.log(f.days).round(1)), "q7")


def test_a_site_that_counts_months_stops_the_run_and_one_that_began_late_does_not():
    frame = patients(900, baselines=(4, 4, 4))
    months = frame.assign(days=frame.days.mask(frame.site == 1, frame.days / 30.4))
    with pytest.raises(InputError, match="s1: The durations in 'days' are far shorter"):
        fitted(months)
    notices = []
    columns = ColumnOptions(target=("died",), duration="days")
    inquiries.describe(Federation(engine_of(sites_of(months))), Scope(columns), notices.append)
    assert "far shorter" in str(notices)
    late = (frame.site == 1) & (frame.days > 1)
    assert fitted(frame.assign(days=frame.days.mask(late, 1), died=frame.died.mask(late, 0))).baseline


def test_a_site_without_events_is_told_so():
    frame, notices = patients().assign(died=lambda f: f.died * (f.site != 1)), []
    options = {"target": "died", "duration": "days", "layer": "linear", "engine": "inline"}
    model = fedelm_sites.train(sites_of(frame), observer=notices.append, **options)
    assert str(notices).count("No row here has the event") == 1
    np.testing.assert_allclose(figures(model, "estimate")[0], peer(frame[frame.site != 1]).params, atol=1e-4)


def test_a_flag_that_may_mark_the_censored_is_not_taken_for_the_event(linear):
    frame = patients().assign(died=lambda f: 1 - f.died)
    tables = [table.rename_columns({"died": "CNSR"}) for table in sites_of(frame)]
    with pytest.raises(InputError, match="which labels are events"):
        train(tables, "CNSR", duration="days", layer="linear")
    model = train(tables, "CNSR", duration="days", layer="linear", positive=("0",))
    np.testing.assert_allclose(figures(model, "estimate"), figures(linear, "estimate"), atol=1e-6)


def test_bad_outcomes_are_refused_and_a_missing_duration_skips_its_row():
    frame = patients(150)
    with pytest.raises(InputError, match="which labels are events"):
        fitted(frame.assign(died=frame.died + 1))
    with pytest.raises(InputError, match="cannot be negative"):
        fitted(frame.assign(days=frame.days - 5))
    assert fitted(frame.assign(days=frame.days.mask(frame.index < 7))).summary.rows.skipped == 7
    assert fitted(frame.assign(died=1)).baseline


def test_the_estimator_takes_a_structured_outcome():
    frame = patients(300, baselines=(1,))
    y = frame[["died", "days"]].astype({"died": bool}).to_records(index=False)
    estimator = ELMSurvival(layer="linear").fit(frame[INPUTS], y)
    np.testing.assert_allclose(figures(estimator.model_, "estimate")[0], peer(frame).params, atol=1e-5)
    assert estimator.score(frame[INPUTS], y) == pytest.approx(
        harrell(frame, estimator.predict(frame[INPUTS]))
    )
    with pytest.raises(InputError, match="two columns"):
        estimator.fit(frame[INPUTS], frame[["days", "died"]])


def test_scores_at_a_horizon_are_those_that_the_rows_would_have_without_censoring(linear):
    frame, random = patients(6000, seed=2), np.random.default_rng(3)
    death, end = random.exponential(1 / frame.rate), random.uniform(0, 60, len(frame))
    frame = frame.assign(days=np.minimum(death, end), died=(death <= end).astype(int))
    found = evaluate(Federation(engine_of(sites_of(frame))), linear.at(30))
    risks, truth = linear.predict(frame[INPUTS], horizon=30), death <= 30
    slope = Logit(truth, add_constant(logit(risks))).fit(disp=0).params[1]
    assert (found.brier, found.auc) == pytest.approx(
        (np.mean((risks - truth) ** 2), roc_auc_score(truth, risks)), abs=0.008
    )
    assert found.observed_over_expected == pytest.approx(truth.mean() / risks.mean(), abs=0.02)
    assert found.calibration_slope_low < slope < found.calibration_slope_high < slope + 0.2
    assert (found.horizon, found.rows, found.confusion) == (30, 6000, None)


def test_a_site_with_more_events_gets_a_baseline_of_its_own(tmp_path):
    def error(model, frame):
        return np.abs(model.predict(frame[INPUTS], horizon=20) + np.expm1(-20 * frame.rate)).mean()

    frame = patients(1500, baselines=(0.4, 2.5))
    options = {"target": "died", "duration": "days", "layer": "linear", "observer": ignore}
    shared = fedelm_sites.train(sites_of(frame), out=tmp_path / "m.parquet", **options)
    for path, (_, rows) in zip(shared.summary.own_models.values(), frame.groupby("site"), strict=True):
        assert error(load(path), rows) < 0.04 < 0.15 < error(shared, rows)
    own, new = load(path), patients(400, seed=1, baselines=(2.5,))
    assert fedelm_sites.adapt(own, new[[*INPUTS, "days", "died"]], observer=ignore).baseline == own.baseline


def test_a_site_that_followed_no_one_to_the_horizon_counts_only_in_the_c_index(linear):
    def scores(frame):
        return evaluate(Federation(engine_of(sites_of(frame))), linear.at(30))

    frame = patients(300, seed=1)
    early = (frame.site == 0) & (frame.days > 10)
    frame.loc[early, ["days", "died"]] = 10, 0
    assert scores(frame).brier == pytest.approx(scores(frame[frame.site > 0]).brier)
    alone = scores(frame[frame.site == 0])
    assert alone.brier is None and alone.c_index > 0.5
