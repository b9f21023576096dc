"""Coefficients adjusted for site, against statsmodels with a term for each site."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import statsmodels.formula.api as smf

from fedelm_cli import terms
from federations import train
from hosted import Hosted


def hospitals(confounded=True, rows=1200):
    random = np.random.default_rng(0)
    site = random.integers(4, size=rows)
    frame = pd.DataFrame(
        {
            "site": site,
            "age": random.normal(60 + 6 * site * confounded, 10),
            "ward": random.choice(["east", "north", "west"], rows),
        }
    )
    score = (frame.age - 65) / 20 + 0.6 * (frame.ward == "west") + 0.8 * (site - 1.5) * confounded
    return frame.assign(
        value=50 + 8 * score + random.normal(0, 5, rows),
        ill=(score + random.logistic(size=rows) > 0).astype(int),
        visits=random.poisson(np.exp(score / 2)),
        grade=np.digitize(score + random.logistic(size=rows), [-0.7, 0.7]),
    )


def tables(frame, *columns):
    return [
        pa.Table.from_pandas(own[["age", "ward", *columns]], preserve_index=False)
        for _, own in frame.groupby("site")
    ]


def assert_matches(model, peer):
    adjusted = model.summary.site_adjusted_coefficients
    assert {(term.name, term.level) for term in adjusted} == {
        ("age", None),
        ("ward", "north"),
        ("ward", "west"),
    }
    for term in adjusted:
        name = f"{term.name}[T.{term.level}]" if term.level else term.name
        at = (name, int(term.output) - 1) if term.output else name
        se = peer.bse.loc[at]
        assert term.estimate == pytest.approx(peer.params.loc[at], abs=se / 1000)
        assert term.se == pytest.approx(se, rel=1e-3)


@pytest.mark.parametrize(
    ("target", "peer"),
    [("value", smf.ols), ("ill", smf.logit), ("visits", smf.poisson), ("grade", smf.mnlogit)],
)
def test_they_are_those_of_a_regression_with_a_term_for_each_site(target, peer):
    frame = hospitals()
    model = train(
        tables(frame, target),
        target,
        layer="linear",
        holdout=0,
        loss="poisson" if target == "visits" else None,
    )
    assert_matches(model, peer(f"{target} ~ age + ward + C(site)", frame).fit(disp=0))


def test_a_site_without_events_and_a_column_that_marks_a_site_add_nothing():
    frame = hospitals().assign(beds=lambda frame: np.array([80.5, 310.5, 120.5, 95.5])[frame.site])
    frame.loc[frame.site == 0, "ill"] = 0
    model = train(tables(frame, "ill", "beds"), "ill", layer="linear", holdout=0)
    assert_matches(model, smf.logit("ill ~ age + ward + C(site)", frame[frame.site > 0]).fit(disp=0))
    assert any("beds" in row[0] and row[1] == "n/a" for row in terms.coefficients(model)[0].rows)


def test_sites_that_each_hold_one_class_give_none():
    model = train(tables(hospitals().assign(site=lambda frame: frame.ill), "ill"), "ill", layer="linear")
    assert model.summary.site_adjusted_coefficients is None


@pytest.mark.parametrize("confounded", [True, False])
def test_the_table_shows_them_first_and_marks_a_difference_beyond_chance(confounded):
    adjusted, pooled = terms.coefficients(train(tables(hospitals(confounded), "ill"), "ill", layer="linear"))
    assert "adjusted for site" in adjusted.title
    assert [row[0] for row in adjusted.rows if "more than chance" in row[-1]] == ["age"] * confounded
    assert len(pooled.rows) == 4


@pytest.mark.parametrize("version", [2, 3])
def test_an_earlier_policy_does_not_grant_them(tmp_path, version):
    sites = Hosted(tmp_path, tables(hospitals(), "ill"), f"version = {version}")
    summary = sites.train(target="ill", layer="linear").summary
    assert (
        bool(summary.site_adjusted_coefficients)
        == ("PrepareWithin" in dict(summary.bytes_by_request))
        == (version == 3)
    )
