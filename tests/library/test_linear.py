"""The ordinary regressions against statsmodels on the pooled rows."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

from fedelm import ELMClassifier
from federations import dealt, train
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
    model = fitted(frame, target, *["days"] * bool(counts), **counts)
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
        assert term.reference == ("east" if term.name == "ward" else None)
        if target != "grade":
            assert [term.low, term.high] == pytest.approx(peer.conf_int().loc[place].tolist(), abs=3e-3 * se)
    assert model.summary.converged and not model.summary.warnings
    # Sorted by the target, the rows are separated within sites, so adjusting for site takes all its steps.
    assert len(model.summary.gaps) <= 10 and model.summary.rounds <= 25 + 20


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


def test_a_separated_reference_level_is_laid_to_its_column():
    frame = cohort()
    frame.loc[frame.ward == "east", "ill"] = 0
    summary = fitted(frame, "ill").summary
    assert "separation: 'ward' can" in summary.warnings[0] and "flags" not in summary.warnings[0]
    assert [term.name for term in summary.coefficients if term.se] == ["age", "dose"]


def test_separation_by_gaps_names_the_flag_that_ends_it():
    frame = cohort()
    frame.loc[frame.index[frame.ill == 1][::9], "dose"] = None
    assert "Pass --no-missing-flags" in fitted(frame, "ill").summary.warnings[-1]


def test_an_early_stop_is_not_taken_for_separation():
    summary = fitted(cohort(), "ill", max_rounds=1).summary
    assert [text.startswith("Training stopped") for text in summary.warnings] == [True]
    assert all(term.se is None for term in summary.coefficients)


@pytest.mark.parametrize(
    ("options", "words"), [({"weight": "days"}, "count of like rows"), ({"group": ["days"]}, "independent")]
)
def test_intervals_say_what_they_assume_of_weights_and_groups(options, words):
    assert words in fitted(cohort(), "ill", "days", **options).summary.warnings[0]
    assert not fitted(cohort(), "ill", "days", lambda2=1.0, **options).summary.warnings


@pytest.mark.filterwarnings("error")
def test_an_estimator_does_not_warn_of_its_own_column_of_weights():
    frame = cohort()
    summary = ELMClassifier(layer="linear").fit(frame[["age"]], frame.ill).model_.summary
    assert summary.coefficients[1].se and not summary.warnings


def test_overdispersed_counts_get_a_warning_that_errs_low():
    frame, random = cohort(), np.random.default_rng(1)
    frame["visits"] = random.negative_binomial(2, 2 / (2 + 6 * np.exp((frame.age - 60) / 30)))
    peer = smf.poisson("visits ~ age + dose + ward", frame).fit(disp=0)
    pearson = np.sum(peer.resid_pearson**2) / peer.df_resid
    warning = fitted(frame, "visits", loss="poisson").summary.warnings[-1]
    assert 0.8 * pearson < float(warning.split("at least ")[1].split()[0]) < pearson


def test_a_softmax_too_large_for_intervals_says_so(monkeypatch):
    monkeypatch.setattr("fedelm.optim.rounds.LARGEST_BLOCK", 10)
    summary = fitted(cohort(), "grade").summary
    assert "so many classes" in summary.warnings[0] and len(summary.warnings) == 1
    assert all(term.se is None for term in summary.coefficients)


def test_it_works_under_a_served_sites_default_policy(tmp_path):
    table = pa.Table.from_pandas(cohort()[["age", "ward", "ill"]])
    model = Hosted(tmp_path, dealt(table, 2)).train(target="ill", layer="linear")
    assert model.summary.coefficients[1].se > 0 and "Linearise.grams" not in model.summary.revealed
