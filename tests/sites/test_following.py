import json
import random
from contextlib import closing
from dataclasses import replace

import msgspec
import numpy as np
import pyarrow as pa
import pytest

import fedelm
import fedelm_sites
from fedelm.errors import InputError, PolicyError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.columns import Describe, SumColumns
from fedelm.federation.protocol.replies import Share
from fedelm.federation.protocol.streaming import AddRows, Poll
from federations import FIXED, blobs, dealt, settings
from garbling import garbled
from streams import Followed, append, is_optimal

QUICK = {"tol": 0.01, "neurons": 8}
BY_COUNT = "allow_differences = true"
"""Only the number of rows then makes a lot. test_lots.py has the classes and the levels."""


def labelled(label, rows, seed):
    return blobs(rows, seed=seed).set_column(4, "y", pa.array([label] * rows))


def test_an_update_waits_for_enough_rows_at_enough_sites_and_the_rest_keep_theirs(tmp_path):
    first, new = dealt(blobs(90), 3), [blobs(rows, seed=rows) for rows in (12, 9, 4, 1, 10, 6)]
    sites = Followed(tmp_path, first, rules=BY_COUNT, lambda1=0.0)
    sites.update()
    assert sites.update(*new[:3]) is None
    assert "at 2 sites" in sites.heard.events[-1].text
    sites.add(1, new[3])
    model = sites.update()
    assert is_optimal(model, *sites.optimum(model, [*first, *new[:2], new[3]]))
    sites.restart()
    sites.add(2, new[5])
    model = sites.update(new[4])
    assert is_optimal(model, *sites.optimum(model, [*first, *new]))


def test_the_strictest_site_sets_the_number_of_sites(tmp_path):
    sites = Followed(tmp_path, dealt(blobs(90), 3), rules=BY_COUNT, **QUICK)
    (tmp_path / "strict.toml").write_text(f"min_sites = 3\n{BY_COUNT}")
    sites.configs[2] = replace(sites.configs[2], policy=tmp_path / "strict.toml")
    sites.restart()
    sites.update()
    assert sites.update(*dealt(blobs(40, seed=1), 2)) is None
    sites.add(2, blobs(10, seed=2))
    assert sites.update()


def test_a_site_adds_no_lot_of_held_out_rows_that_is_too_small(tmp_path):
    sites = Followed(tmp_path, dealt(blobs(200), 2), rules=BY_COUNT, holdout=0.2, **QUICK)
    before = sites.update().summary.rows
    assert sites.update(*dealt(blobs(50, seed=1), 2)) is None
    after = sites.update(*dealt(blobs(200, seed=2), 2)).summary.rows
    assert after.training + after.holdout == 450 and after.holdout >= before.holdout + 20


def test_a_rare_class_stays_unnamed_and_its_rows_count_once_it_is_named(tmp_path):
    def words(seed):
        table = blobs(30, seed=seed)
        return table.set_column(4, "y", pa.array(["a", "b", "c"]).take(table["y"]))

    tables = [words(seed) for seed in range(6)] + [labelled("RARE", 2, seed) for seed in range(3)]
    sites = Followed(tmp_path, tables[:2], rules=BY_COUNT, lambda1=0.0)
    sites.add(0, tables[6])
    sites.update()
    sites.add(0, tables[7])
    assert sites.update(*tables[2:4]).summary.rows.skipped == 4
    assert b"RARE" not in sites.tap.traffic
    sites.restart()
    sites.add(0, tables[8])
    model = sites.update(*tables[4:6])
    assert "RARE" in model.schema.classes and model.summary.rows.skipped == 0
    assert is_optimal(model, *sites.optimum(model, tables))


def test_polls_use_up_no_rounds_and_repeats_take_no_line_of_the_audit_log(tmp_path):
    sites = Followed(tmp_path, dealt(blobs(60), 2), rules="max_exchanges = 40", **QUICK)
    sites.update()
    lines = len((tmp_path / "s0.jsonl").read_text().splitlines())
    assert not any(sites.update() for _ in range(45))
    assert sites.update(*dealt(blobs(40, seed=1), 2))
    entries = list(map(json.loads, (tmp_path / "s0.jsonl").read_text().splitlines()[lines:]))
    kinds = [entry["request"]["kind"] for entry in entries]
    assert kinds[:6] == ["Hello", "Peers", "Poll", "Poll", "Describe", "Fold"]
    assert entries[3]["repeated_polls"] == 44


@pytest.fixture(scope="module")
def updated(tmp_path_factory):
    """Served sites after one update, and that update's requests by kind."""
    sites = Followed(tmp_path_factory.mktemp("updated"), dealt(blobs(60), 2), rules="", **QUICK)
    sites.update()
    sites.restart()
    sites.update(*dealt(blobs(40, seed=1), 2))
    return sites, {kind: sites.tap.exchanges[at][0] for kind, at in sites.tap.first_of_each_kind().items()}


def polled(sites, requests):
    federation = Federation(sites.tap)
    federation.begin()
    federation.total(wire.decode(requests[Poll]))
    return federation


def test_the_policy_holds_for_a_fold(updated):
    fold = wire.decode(updated[1][AddRows])
    for rule, changes in {
        "min_sites": {"ready": 1},
        "min_rows": {"window": 9},
        "allow_gram": {"prepare": replace(fold.prepare, reveal="gram")},
    }.items():
        with pytest.raises(PolicyError, match=rule):
            polled(*updated).total(replace(fold, **changes))


def test_garbled_requests_get_a_clean_answer_and_leave_the_state_alone(updated):
    (sites, requests), chance = updated, random.Random(0)
    state = sites.folder / "state" / "s0" / "stream.state"
    stored, site = state.read_bytes(), sites.tap.engine.responders[0]
    for kind in [Poll, AddRows] * 15:
        polled(sites, requests)
        reply = wire.decode(site.respond(garbled(requests[kind], chance)))
        assert isinstance(reply, Share) or reply.kind != "run", reply
    assert state.read_bytes() == stored


def test_the_first_training_waits_for_every_site_and_sees_a_snapshot(tmp_path):
    parts = dealt(blobs(120), 3)
    sites = Followed(tmp_path, [parts[0], None], lambda1=0.0)
    assert sites.update() is None
    sites.add(1, parts[1])
    exchange, late = sites.tap.exchange, iter(dealt(parts[2], 4))

    def appending(request):
        if isinstance(wire.decode(request), Describe | SumColumns | AddRows) and (rows := next(late, None)):
            sites.add(1, rows)
        return exchange(request)

    sites.tap.exchange = appending
    for count in (2, 3):
        model = sites.update()
        assert is_optimal(model, *sites.optimum(model, parts[:count]))


def test_a_folder_that_vanishes_is_reported_at_once_and_followed_when_it_is_back(tmp_path):
    sites = Followed(tmp_path, [blobs(30)], **QUICK)
    sites.update()
    away = (tmp_path / "s0").rename(tmp_path / "away")
    for _ in range(2):
        assert sites.update() is None and sites.at_sites.text.count("s0 is gone") == 1
    away.rename(tmp_path / "s0")
    assert sites.update(blobs(20, seed=1)).summary.rows.training == 50


def test_an_ordinary_run_on_following_sites_leaves_their_stream_alone(tmp_path):
    sites = Followed(tmp_path, dealt(blobs(60), 2), **QUICK)
    sites.update()
    sites.add(0, blobs(20, seed=1))
    assert fit(Federation(sites.tap), *settings(**QUICK)).summary.rows.training == 80
    assert sites.update().summary.update.previous.rows == 20


def test_a_newer_state_is_refused_and_kept(tmp_path):
    sites = Followed(tmp_path, [blobs(30)], **QUICK)
    (tmp_path / "state" / "s0" / "stream.state").write_bytes(msgspec.msgpack.encode((99, {})))
    with pytest.raises(InputError, match="newer fedelm"):
        sites.restart()


def test_resume_goes_on_and_refit_starts_over(tmp_path):
    data, out = tmp_path / "rows.csv", tmp_path / "model.parquet"
    options = {"target": "y", "out": out, "engine": "inline"} | FIXED | QUICK

    def step(seed, **more):
        append(data, blobs(30, seed=seed))
        with closing(fedelm_sites.follow(data, **options, **more)) as models:
            return next(models)

    first, second = step(0), step(1, resume=True)
    assert (second.summary.update.number, second.encoding) == (1, first.encoding)
    assert np.array_equal(fedelm.load(out).weights, second.weights)
    for more, message in [
        ({}, "resume=True, or start over"),
        ({"resume": True, "forget": 0.9}, "another forget"),
        ({"refit": True, "forget": 2}, "forget must"),
        ({"refit": True, "ignore": "nothing"}, "nothing"),
    ]:
        with pytest.raises(InputError, match=message):
            next(fedelm_sites.follow(data, **options, **more))
    assert step(2, resume=True, every=30).summary.update.number == 2
    anew = step(3, refit=True)
    assert (anew.summary.update.number, anew.summary.rows.training) == (0, 120)
    assert anew.encoding != first.encoding
