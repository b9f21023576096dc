"""The ordinary regressions against statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

from fedelm import ELMClassifier, FitWarning, InputError
from fedelm.federation.coordinator.federation import Federation
from fedelm.tables.dictionary import Dictionary, Field
from federations import dealt, engine_of, evaluate, train
from hosted import Hosted


def cohort(rows=500):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": random.normal(60, 12, rows),
            "dose": random.exponential(0.002, rows),
            "ward": random.choice(["east", "north", "west"], rows),
            "days": random.uniform(1, 5, rows),
        }
    )
    score = (frame.age - 60) / 20 + 200 * frame.dose + 0.6 * (frame.ward == "west")
    return frame.assign(
        value=50 + 8 * score + random.normal(0, 5, rows),
        ill=(score + random.logistic(size=rows) > 1).astype(int),
        visits=random.poisson(frame.days * np.exp(score - 1)),
        grade=np.digitize(score + random.logistic(size=rows), [0, 1.5]),
    )


def fitted(frame, target, *more, **options):
    table = pa.Table.from_pandas(frame[["age", "dose", "ward", target, *more]])
    return train(dealt(table, 4, by=target), target, layer="linear", **options)


def named(term):
    return (
        "Intercept"
        if term.name == "(intercept)"
        else f"{term.name}[T.{term.level}]"
        if term.level
        else term.name
    )


@pytest.mark.parametrize("target", ["value", "ill", "visits", "grade"])
def test_coefficients_and_errors_match(target):
    frame, formula = cohort(), f"{target} ~ age + dose + ward"
    frame.loc[:29, "ward"] = None
    counts = {"loss": "poisson", "exposure": "days"} if target == "visits" else {}
    model = fitted(frame, target, *["days"] * bool(counts), fill_gaps=True, **counts)
    frame["ward"] = pd.Categorical(frame.ward.fillna("(missing)"), ["east", "north", "west", "(missing)"])
    if target == "value":
        peer = smf.ols(formula, frame).fit()
    else:
        kind = {"ill": smf.logit, "visits": smf.poisson, "grade": smf.mnlogit}[target]
        peer = kind(formula, frame, **{"exposure": frame.days} if counts else {}).fit(disp=0, tol=1e-12)
    assert len(model.summary.coefficients) == np.size(peer.params)
    for term in model.summary.coefficients:
        place = (named(term), int(term.output) - 1) if target == "grade" else named(term)
        se = peer.bse.loc[place]
        assert (term.estimate, term.se) == pytest.approx((peer.params.loc[place], se), abs=1e-3 * se)
        assert term.p == pytest.approx(peer.pvalues.loc[place], rel=0.02)
        assert term.reference == ("east" if term.name == "ward" else None)
        if target != "grade":
            assert [term.low, term.high] == pytest.approx(peer.conf_int().loc[place].tolist(), abs=3e-3 * se)
    assert model.summary.converged and not model.summary.warnings
    # Sorted by the target, the rows are separated within sites, so adjusting for site takes all its steps.
    assert len(model.summary.gaps) <= 10 and model.summary.rounds <= 30 + 20


def test_collinear_columns_are_named_and_one_is_left_out():
    frame = cohort().assign(months=lambda frame: 12 * frame.age + 3)
    model = fitted(frame, "ill", "months")
    assert "'months' follows from 'age'" in model.summary.warnings[0]
    assert model.summary.objective == pytest.approx(fitted(frame, "ill").summary.objective)


@pytest.mark.parametrize("whole", [True, False])
def test_separation_names_its_column_and_leaves_the_others_their_intervals(whole):
    frame = cohort()
    frame["marker"] = frame.ill * (1 if whole else frame.index % 5 == 0) + 0.0
    summary = fitted(frame, "ill", "marker").summary
    assert "separation: 'marker' can" in summary.warnings[0] and not summary.converged
    terms = {named(term): term for term in summary.coefficients if term.se is not None}
    assert len(terms) == (0 if whole else 5) and "marker" not in terms
    peer = smf.logit("ill ~ age + dose + ward", frame[whole | (frame.marker == 0)]).fit(disp=0, tol=1e-12)
    for name, term in terms.items():
        se = peer.bse[name]
        assert (term.estimate, term.se) == pytest.approx((peer.params[name], se), abs=1e-3 * se)
    assert fitted(frame, "ill", "marker", lambda2=1.0).summary.converged


@pytest.mark.parametrize(
    ("target", "options"), [("ill", {}), ("visits", {"loss": "poisson", "sandwich": False})]
)
def test_a_level_without_events_is_no_reference_and_the_others_keep_their_estimates(target, options):
    frame = cohort()
    frame.loc[frame.ward == "east", target] = 0
    model = fitted(frame, target, **options)
    assert "separation: 'ward = east' can" in model.summary.warnings[0]
    peer = (smf.poisson if options else smf.logit)(
        f"{target} ~ age + dose + ward", frame[frame.ward != "east"]
    ).fit(disp=0)
    terms = {named(term): term for term in model.summary.coefficients}
    east = terms.pop("ward[T.east]")
    assert east.reference == "north" and -8 < east.estimate < -2 and east.se is east.p is None
    assert_matches(terms.values(), peer)


def assert_matches(terms, peer):
    for term in terms:
        se = peer.bse[named(term)]
        assert (term.estimate, term.se) == pytest.approx((peer.params[named(term)], se), abs=3e-3 * se)


def test_the_reference_is_the_named_level_or_the_dictionarys_first_or_a_common_one():
    def reference(frame, **options):
        return fitted(frame, "ill", **options).summary.coefficients[-1].reference

    frame, listed = cohort(), Dictionary((Field(name="ward", levels=("west", "east", "north")),))
    assert reference(frame, reference=("Ward=NORTH",), dictionary=listed) == "north"
    assert reference(frame, dictionary=listed) == "west"
    for rare in 3, 30:
        assert (
            reference(frame.assign(ward=frame.ward.mask(frame.index < rare, "a")), reference=("ward=west",))
            == "west"
        )
        assert reference(frame.assign(ward=frame.ward.mask(frame.index < rare, "a"))) == "east"
    for text, words in ("ward=south", "'east', 'north', 'west'"), ("age=60", "column of labels"):
        with pytest.raises(InputError, match=words):
            reference(frame, reference=(text,))


def test_only_complete_rows_train_and_a_row_with_a_gap_is_still_predicted_and_scored():
    frame = cohort()
    frame.loc[frame.index[frame.ill == 1][::9], "dose"] = None
    frame.loc[:9, "ward"] = None
    model, complete = fitted(frame, "ill"), frame.dropna()
    assert_matches(model.summary.coefficients, smf.logit("ill ~ age + dose + ward", complete).fit(disp=0))
    assert model.summary.incomplete_rows == 500 - len(complete) == model.summary.rows.skipped
    assert f"skips {500 - len(complete)} rows of 500 for a gap in 'dose', 'ward'" in model.summary.warnings[0]
    filled = frame.fillna({"dose": complete.dose.mean()})
    np.testing.assert_allclose(model.predict_proba(frame), model.predict_proba(filled))
    assert evaluate(Federation(engine_of([frame])), model).rows == 500

    # Filled, the gaps mark only ill rows.
    model = fitted(frame, "ill", fill_gaps=True)
    assert "separation: 'dose = (missing)'" in model.summary.warnings[-1]
    assert 0.5 < model.predict_proba(frame[frame.dose.isna()])[:, 1].min() < 0.99


def test_several_sites_do_not_take_a_few_incomplete_people_out_of_their_totals():
    frame = cohort()
    frame.loc[:2, "dose"] = None
    assert fitted(frame, "ill").summary.rows.training == 500
    assert train([frame[["age", "dose", "ill"]]], "ill", layer="linear").summary.rows.training == 497


@pytest.mark.parametrize("layer", ["linear", "random", "auto"])
def test_an_unknown_level_gets_a_typical_value_and_a_notice(layer):
    frame = cohort(300).assign(value=lambda frame: frame.value + 40 * (frame.ward == "east"))
    model = train(
        [frame[["age", "ward", "value"]]],
        "value",
        layer=layer,
        **{"neurons": 30} if layer == "random" else {},
    )
    with pytest.warns(FitWarning, match="typical value: 'ward' in 1 row"):
        east, north, west, new = model.predict({"age": [60] * 4, "ward": ["east", "north", "west", "rehab"]})
    assert min(north, west) - 3 < new < east - 15


def test_an_early_stop_is_not_taken_for_separation():
    summary = fitted(cohort(), "ill", max_rounds=1).summary
    assert [text.startswith("Training stopped") for text in summary.warnings] == [True]
    assert all(term.se is None for term in summary.coefficients)


@pytest.mark.parametrize("target", ["value", "ill", "grade"])
def test_grouped_rows_get_clustered_errors_with_and_without_a_term_for_each_site(target):
    frame = cohort().assign(clinic=lambda frame: frame.value.rank().astype(int) // 4)
    frame["site"] = frame.clinic % 3
    tables = [own[["age", "dose", "ward", target, "clinic"]] for _, own in frame.groupby("site")]
    summary = train(tables, target, layer="linear", group=("clinic",), ignore=("clinic",)).summary
    assert summary.standard_errors == "grouped" and not summary.warnings
    kind = {"value": smf.ols, "ill": smf.logit, "grade": smf.mnlogit}[target]
    for terms, more in (summary.coefficients, ""), (summary.site_adjusted_coefficients, " + C(site)"):
        clustered = {"cov_type": "cluster", "cov_kwds": {"groups": frame.clinic}}
        peer = kind(f"{target} ~ age + dose + ward{more}", frame).fit(
            **clustered, **{} if target == "value" else {"disp": 0}
        )
        for term in terms:
            place = (named(term), int(term.output) - 1) if target == "grade" else named(term)
            assert term.se == pytest.approx(peer.bse.loc[place], rel=0.01)


def test_weighted_rows_get_a_sandwich_unless_the_weights_are_said_to_count_rows():
    frame = cohort()
    peer = smf.wls("value ~ age + dose + ward", frame, weights=frame.days)
    assert_matches(
        fitted(frame, "value", "days", weight="days").summary.coefficients, peer.fit(cov_type="HC1")
    )
    assert_matches(
        fitted(frame, "value", "days", weight="days", sandwich=False).summary.coefficients, peer.fit()
    )


@pytest.mark.filterwarnings("error")
def test_an_estimator_does_not_warn_of_its_own_column_of_weights():
    frame = cohort()
    summary = ELMClassifier(layer="linear").fit(frame[["age"]], frame.ill).model_.summary
    assert summary.coefficients[1].se and not summary.warnings


def test_overdispersed_counts_get_a_sandwich_or_else_a_warning():
    frame, random = cohort(), np.random.default_rng(1)
    frame["visits"] = random.negative_binomial(2, 2 / (2 + 6 * np.exp((frame.age - 60) / 30)))
    peer = smf.poisson("visits ~ age + dose + ward", frame).fit(disp=0, cov_type="HC0")
    summary = fitted(frame, "visits", loss="poisson", accept=("visits",)).summary
    assert [term.se for term in summary.coefficients] == pytest.approx(
        [peer.bse[named(term)] for term in summary.coefficients], rel=0.01
    )
    assert summary.standard_errors == "sandwich" and not summary.warnings
    pearson = np.sum(peer.resid_pearson**2) / peer.df_resid
    warning = fitted(frame, "visits", loss="poisson", sandwich=False, accept=("visits",)).summary.warnings[-1]
    assert float(warning.split("about ")[1].split()[0]) == pytest.approx(pearson, rel=0.1)


def test_a_softmax_too_large_for_intervals_says_so(monkeypatch):
    monkeypatch.setattr("fedelm.optim.rounds.LARGEST_BLOCK", 10)
    summary = fitted(cohort(), "grade").summary
    assert "so many classes" in summary.warnings[0] and len(summary.warnings) == 1
    assert all(term.se is None for term in summary.coefficients)


def test_it_works_under_a_served_sites_default_policy(tmp_path):
    table = pa.Table.from_pandas(cohort()[["age", "ward", "ill"]])
    model = Hosted(tmp_path, dealt(table, 2)).train(target="ill", layer="linear")
    assert model.summary.coefficients[1].se > 0 and "Linearise.grams" not in model.summary.revealed
