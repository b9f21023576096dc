"""The claim, part by part: what one row can move, the noise that hides it, and what that adds up to."""

import math
import random as chance
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prv_accountant import GaussianMechanism, PRVAccountant
from prv_accountant.other_accountants import RDP
from scipy.stats import beta

from fedelm.errors import InputError, ProtocolError, SiteLostError
from fedelm.events import ignore
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.private import cohort, scores, training
from fedelm.federation.coordinator.private.spending import Spender
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import CATALOGUE
from fedelm.federation.protocol.private import requests as p
from fedelm.federation.protocol.private.accounting import can_share, deviation, epsilon_of, rho_of
from fedelm.federation.site.private import mechanism
from fedelm.federation.site.private.mechanism import SENSITIVITY, bounded_sums, weighted
from fedelm.federation.site.site import Site
from fedelm.federation.site.spool import Spool
from fedelm.model.private import PrivacyOptions
from fedelm.tables.dictionary import read_dictionary
from fedelm.tables.private.reading import PrivateReader
from fedelm.tables.readers.sources import open_source
from fedelm.tables.schema import Rows
from federations import engine_of
from federations import train as train_exactly
from garbling import Tap
from private_runs import TARGETS, dictionary, patients, schema_of, spender_of, train

NASTY = [
    *("", "NA", "0", "-0", "110", "1e308", "-1e308", "1e999", "inf", "nan", "5e-324", "+7", "9" * 400),
    *("0x1F", "1,5", "1,234", "1.234,5", "12%", "$3", "<0.5", "east", "EAST.", "Total", "true", "a", "c"),
    *("1", "\x00", "2022-03-04", "0001-01-01", "9999-12-31T23:59:59+23:59", "04/03/2022", "25:61"),
    *("٣", "İ\u0301", "\ufeff"),
]


def noisy_requests(tap):
    return [request for data, _ in tap.exchanges if isinstance(request := wire.decode(data), p.Noisy)]


@cache
def asked(targets):
    """One request of each kind and shape from real runs, and each again with wild numbers in it."""
    schema, tap = schema_of(targets, ("age", "ward", "seen")), Tap(engine_of([patients(300)]))
    model = train(tap, schema, epsilon=20)
    cohort.describe(spender_of(tap, schema), ignore)
    scores.evaluate(spender_of(tap, schema), model, None, ignore)
    requests = list({(type(each), each.shape): each for each in noisy_requests(tap)}.values())
    random, wild = np.random.default_rng(0), []
    for size in 1e3, 1e300:
        for each in requests:
            if isinstance(each, p.NoisyGradient):
                weights = size * random.normal(size=each.weights.shape)
                wild += [replace(each, weights=weights), replace(each, gains=size * each.gains)]
            elif isinstance(each, p.OfModel):
                wild.append(replace(each, model=replace(each.model, weights=size * each.model.weights)))
    return schema, requests + wild


def read(table, schema, unit=()):
    return Rows.joined(schema, PrivateReader(open_source(table), schema, unit))


def as_text(table):
    return table.cast(pa.schema((name, pa.string()) for name in table.column_names))


def extreme_rows(count, seed=0):
    random, usual = chance.Random(seed), as_text(patients(count, seed + 1)).to_pylist()
    odd = [{name: random.choice(NASTY) for name in random.sample(list(row), 3)} for row in usual]
    return pa.Table.from_pylist([row | cells for row, cells in zip(usual, odd, strict=True)])


def squared_length(sums):
    return sum(value**2 for value in sums.tolist())


@pytest.mark.parametrize("targets", TARGETS)
def test_an_extreme_row_moves_no_sum_by_more_than_the_sensitivity(targets):
    (schema, requests), usual, extremes = asked(targets), as_text(patients(40)), extreme_rows(8)
    assert {type(each) for each in requests} == {kind for kind in CATALOGUE if issubclass(kind, p.Noisy)}
    before = read(usual, schema)
    tables = [pa.concat_tables([usual[: 5 * at], extremes[at : at + 1], usual[5 * at :]]) for at in range(8)]
    neighbours, longest = [read(table, schema) for table in tables], 0
    for request in requests:
        sums = bounded_sums(request, schema, [before])
        longest = max(
            longest, *(squared_length(bounded_sums(request, schema, [n]) - sums) for n in neighbours)
        )
    assert 0.999 * SENSITIVITY**2 < longest <= SENSITIVITY**2


@pytest.mark.parametrize("targets", TARGETS)
def test_a_row_adds_the_same_whatever_rows_are_beside_it(targets):
    schema, requests = asked(targets)
    rows = read(extreme_rows(30), schema)
    for request in requests:
        alone = [bounded_sums(request, schema, [rows[at : at + 1]]) for at in range(0, len(rows), 3)]
        assert max(map(squared_length, alone)) <= SENSITIVITY**2
        assert np.array_equal(sum(alone), bounded_sums(request, schema, [rows[::3]]))


def test_an_ordinary_model_scores_each_row_alone_too():
    table = patients(80).select(["age", "ward", "ill"])
    model = train_exactly([table], "ill", neurons=10)
    request, rows = p.NoisyScores(1, model, np.linspace(-3, 3, 50)), read(table, model.schema)
    alone = [bounded_sums(request, model.schema, [rows[at : at + 1]]) for at in range(len(rows))]
    assert np.array_equal(sum(alone), bounded_sums(request, model.schema, [rows]))
    falling = np.tile([[1.0, 0.0], [0.0, 1.0]], (len(model.encoding.inputs), 1, 1))
    with pytest.raises(ProtocolError):
        wire.decode(
            wire.encode(replace(request, model=replace(model, layer=replace(model.layer, warp=falling))))
        )


def test_a_cell_is_read_the_same_whatever_the_other_cells_hold():
    schema = schema_of(("cost",), ("age", "ward", "seen", "ill"))
    table = pa.table(dict.fromkeys(("age", "ward", "seen", "ill"), NASTY) | {"cost": ["1"] * len(NASTY)})
    together = read(table, schema)
    alone = Rows.joined(schema, (read(table[at : at + 1], schema) for at in range(len(table))))
    assert len(together) == len(NASTY)
    np.testing.assert_equal(vars(together), vars(alone))
    assert (np.nanmin(together.numbers[:, 0]), np.nanmax(together.numbers[:, 0])) == (0, 110)


def test_a_cell_that_makes_a_library_fail_costs_only_its_row(monkeypatch):
    def failing(pattern, text, last_year):
        if text == "bad":
            raise OverflowError(text)
        return 1.7e9

    monkeypatch.setattr("fedelm.tables.cells.column.seconds_by", failing)
    table = pa.table({"seen": ["x", "x", "bad", "x", "x"], "cost": [1, 2, 3, 4, 5]})
    assert read(table, schema_of(("cost",), ("seen",))).targets.ravel().tolist() == [1, 2, 4, 5]


@pytest.mark.parametrize("rows", [0, 1])
@pytest.mark.parametrize("cell", [b"east", ["east"], {"name": "east"}])
def test_a_column_of_an_unusable_type_is_refused_even_without_rows(tmp_path, cell, rows):
    table = patients(1).drop_columns("ward").append_column("ward", pa.array([cell]))
    pq.write_table(patients(3), tmp_path / "a.parquet")
    pq.write_table(table[:rows], tmp_path / "b.parquet")
    for data in table[:rows], tmp_path / "b.parquet", tmp_path:
        with pytest.raises(InputError, match="lists, records and bytes"):
            read(data, schema_of(next(iter(TARGETS)), ("age", "ward")))


def test_a_group_of_any_size_counts_as_one_row_whatever_the_dictionary_joins():
    schema, requests = asked(("cost",))
    joining = dictionary("age", "ward", "seen", "cost")
    joining["fields"].append({"name": "patient", "trueValues": ["p0", "big"]})
    reading = replace(schema, options=replace(schema.options, dictionary=read_dictionary(joining)))
    usual, group = as_text(patients(20)), extreme_rows(300)
    group = group.drop_columns("patient").append_column("patient", pa.array(["big"] * len(group)))
    spools = [
        Spool(schema, [read(t, reading, ["patient"])]) for t in (usual, pa.concat_tables([group, usual]))
    ]
    for request in requests:
        before, after = (bounded_sums(request, schema, weighted(spool)) for spool in spools)
        assert squared_length(after - before) <= SENSITIVITY**2
        if isinstance(request, p.NoisyCounts):
            assert (after - before)[0] / SENSITIVITY == pytest.approx(request.gain, rel=1e-3)


def test_a_request_that_fails_on_any_row_fails_where_there_is_none():
    schema, requests = asked(("cost",))
    request = next(each for each in requests if isinstance(each, p.NoisyScores))
    with pytest.raises(Exception, match="no class probabilities"):
        bounded_sums(replace(request, model=replace(request.model, link="logit")), schema, [])


@pytest.mark.parametrize("honest", [1, 3])
def test_the_noise_of_the_honest_sites_has_the_deviation_that_the_cost_buys(honest):
    schema = schema_of(features=("age",))
    request = p.NoisyCounts(0.02, p.Basis((np.arange(200.0),), (2,)), 2)
    site = Site(open_source(patients(5)))
    site.answer(p.Propose(schema, (), 1, honest))
    exact = bounded_sums(request, schema, site[mechanism.Proposed].spool.blocks()) / SENSITIVITY
    noise = np.array([site.answer(request).sums.ravel() - exact for _ in range(25)])
    # The tolerance is six standard errors.
    assert noise.std() * honest**0.5 == pytest.approx(1 / math.sqrt(2 * 0.02), rel=0.045)
    assert len(np.unique(noise)) > 0.99 * noise.size


def test_sites_share_their_noise_only_while_the_masks_keep_the_honest_ones_together():
    assert can_share(3, 4) and can_share(99, 100) and can_share(69, 100) and can_share(1, 100)
    assert not any([can_share(2, 1), can_share(5, 4), can_share(68, 100)])


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-9), (1, 1e-6), (8, 1e-5)])
def test_the_accounting_agrees_with_microsofts(epsilon, delta):
    tap = Tap(engine_of([patients(20)]))
    train(tap, schema_of(features=("ward",)), epsilon=epsilon, delta=delta)
    costs = [request.rho for request in noisy_requests(tap)]
    multipliers, counts = np.unique(np.round([deviation(rho) for rho in costs], 6), return_counts=True)
    run, counts = list(map(GaussianMechanism, multipliers)), counts.tolist()
    *_, renyi = RDP(run, list(1 + np.geomspace(0.01, 1000, 1500))).compute_epsilon(delta, counts)
    assert renyi == pytest.approx(epsilon_of(sum(costs), delta), rel=1e-4)
    assert 0.999 * epsilon < renyi <= epsilon
    # Composing the privacy losses themselves shares no step with zCDP, and bounds the true epsilon.
    low, _, high = PRVAccountant(run, epsilon / 50, delta / 100, counts).compute_epsilon(delta, counts)
    assert 0.85 * epsilon < low < high < epsilon


def test_a_request_that_a_lost_site_missed_counts_as_spent():
    class Losing(Tap):
        def exchange(self, request):
            replies = super().exchange(request)
            if len(self.exchanges) in (4, 20):
                raise SiteLostError("Lost after the others answered.")
            return replies

    def persist(attempt):
        try:
            return attempt()
        except SiteLostError:
            return persist(attempt)

    tap = Losing(engine_of([patients(20)]))
    spender = Spender(Federation(tap), schema_of(features=("ward",)), (), PrivacyOptions(epsilon=1), persist)
    training.fit(spender, ignore)
    costs = [request.rho for request in noisy_requests(tap)]
    assert len(costs) == 32 + 2
    assert 0.99 * rho_of(1, 1e-6) < math.fsum(costs) <= rho_of(1, 1e-6)


def audited_epsilon(monkeypatch, noise, trials=150):
    """A lower bound, from an attacker who knows all other rows and sees each reply of a whole training.

    Its requests are those of one real run. The attacker's test is the likelihood ratio, at a fixed threshold.
    """
    schema, usual = (
        schema_of(features=("frail",)),
        pa.table({"frail": [0, 1] * 500, "ill": [0] * 990 + [1] * 10}),
    )
    train(tap := Tap(engine_of([usual])), schema)
    sites = [
        Site(open_source(t)) for t in (usual, pa.concat_tables([usual, pa.table({"frail": [1], "ill": [1]})]))
    ]
    for site in sites:
        site.answer(p.Propose(schema, (), 1, 1))
    ratios, signal = np.zeros((2, trials)), 0
    monkeypatch.setattr(mechanism, "deviation", lambda *cost: noise * deviation(*cost))
    monkeypatch.setattr(mechanism, "gaussian", cache(mechanism.gaussian))
    for request in noisy_requests(tap):
        exact = [bounded_sums(request, schema, site[mechanism.Proposed].spool.blocks()) for site in sites]
        shift = (exact[1] - exact[0]) / SENSITIVITY
        signal += request.rho**2 * shift @ shift * (noise * deviation(request.rho)) ** 2
        for site, sums, ratio in zip(sites, exact, ratios, strict=True):
            # The sums are the same in each trial, so only the noise is drawn again.
            monkeypatch.setattr(mechanism, "bounded_sums", lambda *_, sums=sums: sums)
            replies = np.array([site.answer(request).sums.ravel() for _ in range(trials)])
            ratio += request.rho * (replies - exact[0] / SENSITIVITY) @ shift
    false, true = np.sum(ratios > 1.5 * signal**0.5, axis=1)
    least, most = beta.ppf(0.025, true, trials - true + 1), beta.ppf(0.975, false + 1, trials - false)
    return math.log(max(least - 1e-6, most) / most) if true else 0


def test_an_audit_with_a_planted_row_stays_under_the_claim(monkeypatch):
    assert audited_epsilon(monkeypatch, noise=1) < 1


def test_the_audit_catches_a_tenth_of_the_noise(monkeypatch):
    assert audited_epsilon(monkeypatch, noise=0.1) > 1
