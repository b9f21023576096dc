"""What a study may ask of served sites, and choosing them by name."""

import numpy as np
import pyarrow as pa
import pytest

import fedelm_sites
from fedelm.errors import PolicyError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.review import Review, check_leaving_out
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.columns import SumColumns
from fedelm.federation.protocol.opening import Hello, Peers
from fedelm.federation.protocol.scoring import CountScores, Score
from fedelm.model.summary import Findings
from federations import blobs, dealt, settings, train
from flights import Loopback
from hosted import Heard, Hosted

TABLES = dealt(blobs(240, classes=2), 3)
ALL = "version = 2\n" + "".join(
    f"allow_{rule} = true\n" for rule in ("where", "time_split", "by_site", "leave_out")
)


@pytest.fixture(scope="module")
def model():
    return train(TABLES, layer="linear")


def evaluated(sites, model, where=(), **options):
    return inquiries.evaluate(Federation(sites.tap), model, Scope(model.schema.options, where), **options)


def test_whatever_singles_out_a_site_or_some_rows_needs_every_sites_grant(tmp_path, model):
    sites = Hosted(tmp_path, TABLES, others=ALL)
    attempts = {
        "allow_where": lambda: evaluated(sites, model, ("x0>0",)),
        "allow_time_split": lambda: sites.train(holdout_after="x0=0"),
        "allow_by_site": lambda: sites.federation().alone("s1").begin(),
        "allow_leave_out": lambda: sites.federation().without("s0").begin(),
    }
    for rule, attempt in attempts.items():
        with pytest.raises(PolicyError, match=f"s0.*`{rule}`"):
            attempt()
    heard = Heard()
    cohort = evaluated(sites, model, findings=True, observer=heard).findings.cohort
    assert {group.by for group in cohort.groups} == {"all", "outcome"} and "`allow_by_site`" in heard.text


def test_a_policy_from_before_these_rules_sends_only_the_scores_that_it_did(tmp_path, model):
    sites = Hosted(tmp_path, TABLES, "min_rows = 10")
    got = evaluated(sites, model, findings=True)
    assert got.auc_low and got.brier is None and got.findings == Findings()
    assert set(sites.tap.first_of_each_kind()) == {Hello, Peers, CountScores, Score}
    with pytest.raises(PolicyError, match="allow_calibration"):
        evaluated(sites, model, threshold=0.3)


@pytest.mark.parametrize("version", [2, 3])
def test_only_a_policy_that_knows_of_the_review_and_the_units_grants_them(tmp_path, version):
    days = np.datetime64("2020-01-01") + 10 * np.arange(80)
    tables = [table.append_column("date", pa.array(days)) for table in TABLES]
    sites, heard = Hosted(tmp_path, tables, f"version = {version}"), Heard()
    model = fit(Federation(sites.tap), *settings(layer="linear"), observer=heard)
    later = {"Review", "CountDirections", "CountUnits", "TryTrends"}
    asked = {kind.__name__ for kind in sites.tap.first_of_each_kind()}
    assert asked & later == (later if version == 3 else set()) and model.summary.converged
    assert all((f"`allow_{rule}`" in heard.text) == (version == 2) for rule in ("review", "units"))


def test_a_grant_has_its_limits(tmp_path, model):
    sites = Hosted(tmp_path, TABLES, ALL + 'columns = ["y", "x0", "x1", "x2"]', ALL)
    third = sorted(TABLES[0]["x0"].to_pylist())[2]
    for scope, rule in [
        (Scope(model.schema.options, (f"x0<={third}",)), "min_rows"),
        (Scope(model.schema.options, (f"x0>{third}",)), "min_rows"),
        (Scope(model.schema.options, after=f"x0={third}"), "min_rows"),
        (Scope(model.schema.options, ("x3>0",)), "columns"),
    ]:
        with pytest.raises(PolicyError, match=f"s0.*`{rule}`"):
            scope.begin(Federation(sites.tap))
    (alone := Federation(sites.tap).alone("s1")).begin()
    with pytest.raises(PolicyError, match="no training"):
        alone.total(SumColumns(model.schema, 0.0))


def test_no_site_is_sent_anothers_figures_or_keeps_a_partial_model(tmp_path):
    rules = ALL + "min_sites = 1\nrequire_masking = false"
    sites = Hosted(tmp_path, TABLES[:2], rules, rules, models=tmp_path / "kept")
    check_leaving_out(federation := Federation(sites.tap))
    asked = settings(layer="linear", tol=0.1, calibrate=False)[1]
    model = Review(federation, sites.train(layer="linear", tol=0.1), asked, Heard(), True, True).finish()
    assert list(model.summary.site_validation) == list(evaluated(sites, model, by_site=True).by_site)
    requests = (wire.decode(request) for request, _ in sites.tap.exchanges)
    assert all(each.model.summary.findings == Findings() for each in requests if hasattr(each, "model"))
    assert len(list((tmp_path / "kept").iterdir())) == 1


def test_flight_takes_the_named_sites_whoever_comes_first(tmp_path, model):
    with Loopback(tmp_path) as loop:
        for name, table in zip("abc", TABLES, strict=True):
            loop.site(loop.enrol(name), table, rules=ALL + "min_sites = 2")
        where = {"engine": "flight", "address": loop.address, "authority": tmp_path / "authority"}
        got = fedelm_sites.evaluate(model, site=["c", "b"], by_site=True, **where)
    assert got.site_names == ("b", "c")
    assert got.by_site["c"].brier == pytest.approx(fedelm_sites.evaluate(model, TABLES[2]).brier)
