"""Trainings that share their exchanges, and local sites that share a process."""

import json
import threading
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fedelm.errors import PolicyError, ProtocolError, SiteLostError
from fedelm.events import ignore
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.growth.forest import USUAL
from fedelm.federation.coordinator.study.inquiries import at_site
from fedelm.federation.coordinator.study.review import Review, bytes_to_train, groups_of
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.training import fit
from fedelm.federation.inline import InlineEngine
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import PROTOCOL
from fedelm.federation.protocol.intent import Intent
from fedelm.federation.protocol.opening import Hello, Peers
from fedelm.federation.protocol.replies import Bundle, Fault, Joined, Share
from fedelm.forest.steps import Advance
from fedelm.optim.rounds import Step
from fedelm_sites import audit
from federations import blobs, curves, dealt, engine_of, settings
from garbling import Tap
from hosted import Hosted

GRANTED = "version = 2\nallow_leave_out = true\nallow_by_site = true\nmin_rows = 5\n"
SMALL = settings(neurons=5, calibrate=False, curvature="none", stop="count", max_rounds=4)


def reviewed(engine):
    federation = Federation(engine)
    return Review(federation, fit(federation, *SMALL), SMALL[1], ignore, True, False)


@pytest.mark.parametrize("count", [2, 8, 9, 1000])
def test_each_site_is_in_one_of_a_few_groups_whatever_the_order(count):
    names = [f"s{j}" for j in range(count)]
    groups = groups_of(names)
    assert Counter(name for group in groups for name in group) == Counter(names)
    assert len(groups) == (count if count <= 8 else 5) and groups == groups_of(names[::-1])


def test_grouped_trainings_in_step_equal_separate_ones_that_never_met_the_group():
    tables = dealt(blobs(540, classes=2), 9)
    review = reviewed(tap := Tap(engine_of(tables)))
    first, summary = len(tap.exchanges), review.finish().summary
    assert list(summary.site_validation) == tap.sites and summary.rounds == len(tap.exchanges)
    assert summary.findings.site_groups == groups_of(tap.sites)
    longest = 0
    for group in groups_of(tap.sites):
        others = Federation(engine_of([t for j, t in enumerate(tables) if f"s{j}" not in group]))
        model = fit(others, *SMALL, deliver=False)
        for site in group:
            lone = Federation(engine_of(tables))
            assert summary.site_validation[site] == at_site(lone, site, model, Scope(SMALL[0]))
        longest = max(longest, others.exchanges + len(group) * lone.exchanges)
    assert summary.rounds - first < 1.5 * longest


def test_large_trainings_take_turns_and_give_the_same_scores(monkeypatch):
    tables = dealt(blobs(180, classes=2), 3)
    expected = reviewed(engine_of(tables)).finish().summary
    review = reviewed(tap := Tap(engine_of(tables)))
    monkeypatch.setattr(f"{Review.__module__}.BYTES_AT_ONCE", 2.5 * bytes_to_train(review.model))
    assert review.finish().summary.findings == expected.findings and expected.findings.site_groups is None
    requests = (wire.decode(request) for request, _ in tap.exchanges)
    assert {len(each.lanes) for each in requests if isinstance(each, Bundle)} == {2, 1}


def test_a_served_site_masks_and_logs_each_training_singly(tmp_path):
    log, tables = tmp_path / "audit.jsonl", dealt(blobs(400, classes=2), 4)
    sites = Hosted(tmp_path, tables, GRANTED, GRANTED, audit=log, memory=tmp_path / "state")
    assert len(reviewed(sites.tap).finish().summary.site_validation) == 4
    sent = [wire.decode(replies[0]) for _, replies in sites.tap.exchanges]
    parts = [part for reply in sent if isinstance(reply, Bundle) for part in reply.lanes if part]
    lines = [line for line in map(json.loads, log.read_text().splitlines()) if "lane" in line]
    assert [line["reply"]["bytes"] for line in lines] == list(map(len, parts)) and not audit(log).problems
    masked = {(line["lane"], line["reply"]["masked"]) for line in lines if line["reply"]["kind"] == "Share"}
    # The site rests in the first training, and is then scored alone.
    assert masked == {(lane, lane > 1) for lane in range(1, 5)}
    keys = [line["reply"]["content"]["public_key"] for line in lines if line["reply"]["kind"] == "Greeting"]
    assert len(set(keys)) == len(keys)


def test_a_lane_needs_the_grant_of_its_subset(tmp_path):
    federation = Hosted(tmp_path, dealt(blobs(120), 3), None, GRANTED).federation()
    with pytest.raises(PolicyError, match="allow_leave_out"):
        federation.in_step([lambda view: view.without("s1").begin()])


@pytest.mark.parametrize("second", [Peers(("s0",), ()), Hello(PROTOCOL, Intent("train", {})), Bundle(())])
def test_lanes_hold_one_runs_subsets_and_nothing_else(second):
    site, hello = engine_of([blobs()]).responders[0], wire.encode(Hello(PROTOCOL, Intent("train", {})))
    site.respond(wire.encode(Bundle((hello, hello))))
    idle, reply = wire.decode(site.respond(wire.encode(Bundle((b"", wire.encode(second)))))).lanes
    assert not idle and isinstance(wire.decode(reply), Fault)


def test_after_a_loss_the_trainings_go_on_and_leave_no_thread():
    tables, threads = dealt(blobs(180, classes=2), 3), set(threading.enumerate())
    review = reviewed(tap := Tap(engine_of(tables)))
    whole, lost = tap.exchange, len(tap.exchanges) + 9

    def restarting(request):
        if len(tap.exchanges) == lost:
            tap.engine = engine_of(tables)
        return whole(request)

    tap.exchange = restarting
    with pytest.raises(SiteLostError):
        review.finish()
    expected = reviewed(engine_of(tables)).finish().summary.site_validation
    assert review.finish().summary.site_validation == expected
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()


class Processes:
    """Local sites, in groups that each stand for a process."""

    def __init__(self, responders, count):
        self.sites = [responder.name for responder in responders]
        self.engines = [InlineEngine(list(own), local=True) for own in np.array_split(responders, count)]

    def arrivals(self, request):
        return enumerate(reply for engine in self.engines for reply in engine.exchange(request))


@pytest.mark.parametrize("processes", [1, 2])
def test_local_sites_send_one_total_from_each_process_and_give_the_same_model(processes):
    tables = dealt(blobs(200), 5)
    expected = reviewed(engine_of(tables)).finish()
    model = reviewed(tap := Tap(Processes(engine_of(tables).responders, processes))).finish()
    np.testing.assert_array_equal(model.weights, expected.weights)
    assert model.summary.site_validation == expected.summary.site_validation
    request, replies = tap.exchanges[tap.first_of_each_kind()[Step]]
    replies = list(map(wire.decode, replies))
    assert Counter(map(type, replies)) == {Share: processes, Joined: 5 - processes}
    if processes > 1:  # Without the others' masks, a process's total is noise.
        with pytest.raises(ProtocolError, match="possible total"):
            wire.total(wire.decode(request), [next(each for each in replies if isinstance(each, Share))])


@pytest.mark.parametrize("group", [(), ("person",)])
def test_small_local_sites_that_share_their_trees_rows_grow_the_same_forest(group, monkeypatch):
    monkeypatch.setattr(
        "fedelm.federation.coordinator.growth.forest.USUAL", replace(USUAL, steps=24, depth=4, width=16)
    )
    table = curves(900).select(["x0", "x1", "x2", "z"]).append_column("person", [np.arange(900) // 2])
    tables, sums = dealt(table if group else table.drop_columns("person"), 3), []
    for engine in engine_of(tables), Processes(engine_of(tables).responders, 1):
        model = fit(Federation(tap := Tap(engine)), *settings("z", layer="grown", neurons=12, group=group))
        messages = [(wire.decode(request), map(wire.decode, replies)) for request, replies in tap.exchanges]
        totals = [
            wire.total(request, [each for each in replies if isinstance(each, Share)])
            for request, replies in messages
            if isinstance(request, Advance)
        ]
        sums.append([model.weights, *(own for t in totals for own in (t.counts, t.cells, t.leaves))])
    assert model.layer.forest and totals[5].counts.shape[1] == 1 + len(group)
    for apart, together in zip(*sums, strict=True):
        np.testing.assert_array_equal(apart, together)
