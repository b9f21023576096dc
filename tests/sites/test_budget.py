"""A served site under a privacy budget: its account, and all that it keeps closed."""

import json
import math
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import fedelm_sites
from commands import free_port
from fedelm.errors import InputError, PolicyError
from fedelm.events import ignore
from fedelm.federation.coordinator.private import cohort, scores
from fedelm.federation.inline import InlineEngine
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import CATALOGUE
from fedelm.federation.protocol.opening import Hello, Peers
from fedelm.federation.protocol.private import requests as p
from fedelm.federation.protocol.private.accounting import rho_of
from fedelm.federation.protocol.replies import Fault
from fedelm.federation.protocol.scoring import Deliver
from fedelm.tables.options import ColumnOptions
from fedelm.tables.readers.sources import open_source
from fedelm_sites.engines.flight.enrolment import Authority
from fedelm_sites.engines.lazy_host import LazyHost
from fedelm_sites.hosting.budget import Budget, check_budget, ledger_of
from fedelm_sites.hosting.ledger import Ledger
from fedelm_sites.hosting.preflight import check_config, check_rows
from garbling import Tap
from hosted import Heard, Hosted, config_of
from private_runs import dictionary, patients, schema_of, spender_of, train

ALONE = "min_sites = 1\nrequire_masking = false\n"
SCHEMA = schema_of()
TABLE = patients(30).select(["age", "ward", "ill", "patient"])


def started(folder, rules="total_epsilon = 2", name="a", table=TABLE, observer=ignore):
    (folder / name).mkdir(exist_ok=True)
    config = config_of(folder, name, table, ALONE + rules, memory=folder / name)
    check_config(config)
    check_rows(config, source := open_source(config.data), ignore, ColumnOptions())
    check_budget(config, source, observer, opening=True)
    return config


def engine(*configs):
    """Sites that know only what the disk holds, as after a restart."""
    inline = InlineEngine([])
    inline.responders, inline.sites = [LazyHost(each, ignore) for each in configs], [c.name for c in configs]
    return Tap(inline)


def describe(*configs, **options):
    return cohort.describe(spender_of(engine(*configs), SCHEMA, **options), ignore)


def spent(config):
    return ledger_of(config, config.rules()).balance().spent


def test_the_account_lasts_across_restarts_until_it_is_spent(tmp_path):
    config = started(tmp_path)
    model = train(engine(config), SCHEMA)
    describe(config)
    scores.evaluate(spender_of(engine(config), SCHEMA), model, None, ignore)
    assert spent(config) == pytest.approx(3 * rho_of(1, 1e-6), rel=0.02)
    config = started(tmp_path, observer=(heard := Heard()))
    assert "82% of the budget (epsilon 2, delta 1e-06) is spent" in heard.text
    with pytest.raises(PolicyError, match=r"`total_epsilon`.*pays for one run at epsilon 0\.79") as refused:
        describe(config)
    describe(config, epsilon=float(refused.value.message.split("at epsilon ")[1].split(". ")[0]))
    assert 0.98 * rho_of(2, 1e-6) < spent(config) <= rho_of(2, 1e-6)


def test_a_refusal_comes_before_any_site_has_paid_and_a_whole_budget_can_be_used(tmp_path):
    rich, poor = started(tmp_path), started(tmp_path, "total_epsilon = 0.5", "b")
    with pytest.raises(PolicyError, match="Site b"):
        describe(rich, poor)
    assert spent(rich) == spent(poor) == 0
    assert describe(rich, poor, epsilon=0.5).privacy.epsilon == 0.5


def test_a_repeated_request_is_charged_again_whatever_was_proposed(tmp_path):
    config = started(tmp_path, "total_epsilon = 1")
    federation = spender_of(engine(config), SCHEMA).federation
    federation.total(p.Propose(SCHEMA, (), 1e-9, 1))
    request = p.NoisyCounts(0.01, p.Basis((np.arange(2.0),), (3, 2)), 1)
    assert not np.array_equal(federation.total(request).sums, federation.total(request).sums)
    with pytest.raises(PolicyError, match="82% of the budget"):
        federation.total(request)
    assert spent(config) == 0.02


@pytest.mark.parametrize(
    "harm", [Path.unlink, lambda path: path.write_text(""), lambda path: path.write_text("x")]
)
def test_nothing_leaves_if_the_cost_cannot_be_written(tmp_path, harm):
    federation = spender_of(engine(started(tmp_path)), SCHEMA).federation
    federation.total(p.Propose(SCHEMA, (), 0.01, 1))
    harm(tmp_path / "a" / "budget.ledger")
    with pytest.raises(InputError, match="ledger cannot be read or written"):
        federation.total(p.NoisyCounts(0.01, p.Basis((np.arange(2.0),), (3, 2)), 1))
    with pytest.raises(InputError, match="ledger cannot be read or written"):
        started(tmp_path)


def test_sites_that_share_a_ledger_cannot_overspend_it_together(tmp_path):
    (ledger := Ledger(tmp_path / "shared", 1, 1e-6)).create()
    with ThreadPoolExecutor(4) as threads:
        paid = list(threads.map(lambda _: ledger.charge(0.004, "a", "NoisyCounts"), range(12)))
    assert sum(paid) == math.floor(rho_of(1, 1e-6) / 0.004)


def test_a_stored_ledger_opens_and_a_newer_one_is_refused(tmp_path):
    ledger = Ledger(
        Path(shutil.copy(Path(__file__).parent / "stored" / "format-1.ledger", tmp_path)), 1, 1e-6
    )
    assert ledger.balance().spent == 0.015
    with closing(sqlite3.connect(ledger.path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer fedelm"):
        ledger.balance()


def test_a_site_decides_whose_noise_it_counts_on(tmp_path):
    trusting = [started(tmp_path, "total_epsilon = 9\nhonest_sites = 2", name) for name in "abc"]
    wary = started(tmp_path, name="d")
    assert describe(*trusting).privacy.honest_sites == 2
    assert describe(*trusting, wary).privacy.honest_sites == 1
    with pytest.raises(PolicyError, match=r"Site d.*`honest_sites`"):
        describe(*trusting, wary, honest_sites=2)
    unmasked = spender_of(engine(*trusting), SCHEMA, masked=False).federation
    with pytest.raises(PolicyError, match="`honest_sites`"):
        unmasked.total(p.Propose(SCHEMA, (), 0.01, 2))


def test_a_site_counts_on_no_noise_that_its_neighbours_in_the_ring_could_take_away(tmp_path):
    (ledger := Ledger(tmp_path / "ledger", 1, 1e-6)).create()
    budget, names = Budget(ledger, 9, "0", ignore), tuple(map(str, range(40)))
    budget.admit(Peers(names, tuple(name.encode().ljust(32) for name in names)))
    for honest in 1, 9:
        budget.admit(p.Propose(SCHEMA, (), 0.01, honest))
    for honest in 2, 8:
        with pytest.raises(PolicyError, match="`honest_sites`"):
            budget.admit(p.Propose(SCHEMA, (), 0.01, honest))


def test_a_site_decides_whom_its_budget_protects(tmp_path):
    config = started(tmp_path, 'total_epsilon = 2\nunit = ["Patient"]\nledger = "kept.ledger"')
    with pytest.raises(PolicyError, match=r"`unit`.*'patient'"):
        describe(config)
    assert describe(config, unit=("patient",)).privacy.unit == ("patient",)
    with pytest.raises(InputError, match="another `unit`"):
        started(tmp_path, 'total_epsilon = 2\nledger = "kept.ledger"', "b")


def test_every_other_request_is_refused(tmp_path):
    budget = Budget(Ledger(tmp_path / "none", 1, 1e-6), 1, "a", ignore)
    exact = [
        k for k in CATALOGUE if CATALOGUE[k].grant != "allow_private" and k not in (Hello, Peers, Deliver)
    ]
    assert len(exact) > 20
    for kind in exact:
        with pytest.raises(PolicyError, match="only with noise"):
            budget.admit(object.__new__(kind))


@pytest.fixture(scope="module")
def requests(tmp_path_factory):
    """One of each kind: of private runs, and of an ordinary one, each in an epoch that is open."""
    folder = tmp_path_factory.mktemp("requests")
    config = started(folder, "total_epsilon = 9")
    model = train(tap := engine(config), SCHEMA)
    scores.evaluate(spender_of(tap, SCHEMA), model, None, ignore)
    (ordinary := Hosted(folder, [TABLE.drop_columns("patient")], ALONE)).train(
        target="ill", neurons=5, calibrate=False
    )
    hello, peers, propose, *noisy = (tap.exchanges[at][0] for at in tap.first_of_each_kind().values())
    exact = [ordinary.tap.exchanges[at][0] for at in ordinary.tap.first_of_each_kind().values()][2:]
    return [data for last in (*noisy, *exact) for data in (hello, peers, *[propose] * (last in noisy), last)]


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        *((30, line) for line in (b"1e9,east,1,x", b"old,south,0,x", b"50,east,maybe,x", b"Total,,,")),
        *((30, line) for line in (b"50,east", b"5,0,east,1,x,y", b'50,"east,1,x', b"50,e\xffst\x00,1,x")),
        (30, b"age,ward,ill,patient"),
        (9, b"50,east,1,x"),
        (0, b"50,east,1,x"),
    ],
)
def test_sites_whose_rows_differ_by_one_send_the_same_but_for_the_noisy_sums(
    tmp_path, monkeypatch, requests, rows, line
):
    """Without the noise, so that the sums can be compared too."""
    monkeypatch.setattr("fedelm.federation.site.private.mechanism.gaussian", lambda scale: list)
    config = started(tmp_path, "total_epsilon = 9")
    header, *lines = config.data.read_bytes().splitlines()[: 1 + rows]
    sent = []
    for content in [header, *lines], [header, line, *lines]:
        config.data.write_bytes(b"\n".join(content))
        host = LazyHost(config, ignore)
        sent.append([(wire.decode(host.respond(data)), host.rows_read) for data in requests])
    for data, (one, pulse), (other, other_pulse) in zip(requests, *sent, strict=True):
        request = wire.decode(data)
        assert pulse == other_pulse == 0
        if isinstance(request, p.Noisy):
            totals = [wire.RunningTotal(request) for _ in range(2)]
            totals[0].add(one), totals[1].add(other)
            assert np.linalg.norm(totals[0].sums().sums - totals[1].sums().sums) <= 1
        elif isinstance(request, Hello):
            assert vars(one) | {"public_key": b""} == vars(other) | {"public_key": b""}
        else:
            assert one == other
            assert (
                isinstance(one, Fault) != isinstance(request, Peers | p.Propose) or type(request) is Deliver
            )


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("total_epsilon = 0", "total_epsilon must lie"),
        ("total_epsilon = 1\ntotal_delta = 0.5", "total_delta must lie"),
        ("honest_sites = 2", "Add total_epsilon"),
        ('total_epsilon = 1\nunit = ["nobody"]', "nobody"),
        ('total_epsilon = 1\nledger = "no/such/folder"', "cannot be created"),
        ('total_epsilon = 1\nledger = "a.csv"', "would be lost"),
    ],
)
def test_a_budget_that_cannot_be_kept_stops_the_site_before_it_connects(tmp_path, rules, words):
    with pytest.raises(InputError, match=words):
        started(tmp_path, rules)


def test_a_site_is_told_what_its_budget_rules_out(tmp_path):
    config, heard = config_of(tmp_path, "a", TABLE, "total_epsilon = 1"), Heard()
    fedelm_sites.serve(config.data, policy=config.policy, dry_run=True, observer=heard)
    assert "would be a new ledger" in heard.text and "count of 30" not in heard.text
    assert not list(tmp_path.glob("*.ledger"))
    with pytest.raises(InputError, match="cannot follow"):
        fedelm_sites.serve(
            config.data, policy=config.policy, follow=True, trust_members=True, address="127.0.0.1:1"
        )
    config.data.write_text("A title\n" + config.data.read_text())
    with pytest.raises(InputError, match="first line of a text file is its header"):
        fedelm_sites.serve(config.data, policy=config.policy, dry_run=True, observer=ignore)


def test_a_site_without_a_budget_keeps_its_other_rules(tmp_path):
    with pytest.raises(PolicyError, match="`min_rows`"):
        describe(config_of(tmp_path, "a", TABLE[:9], "version = 2\n" + ALONE))
    with pytest.raises(PolicyError, match="`allow_private`"):
        describe(config_of(tmp_path, "a", TABLE, ALONE))


def test_the_commands_keep_the_budget_over_flight(bench):
    folder, address = bench.folder, f"127.0.0.1:{free_port()}"
    Authority(folder / "fedelm-authority", create=True).enrol("a", folder / "a.enrolment")
    config = config_of(folder, "ward", TABLE, ALONE + "total_epsilon = 1.2")
    (folder / "columns.json").write_text(json.dumps(dictionary("age", "ward", "ill")))
    flight = ["--engine=flight", f"--address={address}"]
    site = bench.fedelm("serve-site", config.data, *flight, "--enrolment=a.enrolment", "--policy=ward.toml")
    run = ["coordinate", *flight, "--sites=1", "--target=ill", "--dictionary=columns.json", "--epsilon=1"]
    assert bench.fedelm(*run, "--json").json["epsilon"] == 1
    site.says("Kept the model")
    assert "71% of the budget" in bench.fedelm(*run).error(2)
    site.says("71% of the budget")
