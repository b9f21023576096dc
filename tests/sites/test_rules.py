"""Every request in the catalogue, put to a site that breaks one of its rules."""

from dataclasses import replace
from datetime import date, timedelta

import pyarrow as pa
import pytest

import private_runs
from fedelm.events import ignore
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.private import scores
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import CATALOGUE
from fedelm.federation.protocol.opening import Hello
from fedelm.federation.protocol.replies import Fault, Share
from fedelm.federation.protocol.streaming import Poll, Regroup, Revise
from fedelm.federation.site.responder import Responder
from fedelm_sites.hosting.guard import Guard
from fedelm_sites.hosting.policy import Policy
from federations import blobs, curves, dealt, table_of
from hosted import Hosted
from streams import Followed, process

GRANTS = [rule for rule in vars(Policy()) if rule.startswith("allow_")]
LAX = "version = 2\nrequire_masking = false\nmin_sites = 1\nmin_rows = 2\n"
LAX += "".join(f"{rule} = true\n" for rule in GRANTS)
BROKEN = dict.fromkeys(GRANTS, False) | {
    "min_rows": 10**7,
    "min_sites": 99,
    "require_masking": True,
    "columns": ("no such column",),
    "max_layer_size": 0,
    "max_exchanges": 0,
}


def rules_of(request):
    entry = CATALOGUE[type(request)]
    use = entry.uses(request)
    rules = {part.grant for part in entry.parts_of(request)} | {c.rule for c in entry.admit + entry.release}
    rules |= {(use.names and "columns") or None, (use.neurons and "max_layer_size") or None}
    return (rules | {"max_exchanges" if entry.reply is Share and entry.metered else None}) - {None}


def runs(folders):
    """Between them, they ask for everything."""
    wide = table_of(blobs(120).column(0).to_numpy()[:, None] ** range(1, 23), y=blobs(120)["y"])
    Hosted(folders(), dealt(wide, 2), LAX, LAX).train(masked=False, neurons=5, curvature="gram")
    Hosted(folders(), dealt(curves(120), 2), LAX, LAX).train(masked=False, neurons=5, loss="l21")

    table = blobs(420, classes=2)
    gaps = pa.array([None if row % 9 == 0 else row % 7 + 0.5 for row in range(420)])
    table = table.append_column("lab", gaps).append_column("patient_id", [[f"p{row}" for row in range(420)]])
    sites = Hosted(folders(), dealt(table, 2), LAX, LAX)
    model = sites.train(masked=False, layer="grown", max_neurons=8)
    shops = table_of(curves(420).column(0).to_numpy()[:, None], y=curves(420).column(1))
    shops = shops.append_column("shop", [[f"s{row % 70}" for row in range(420)]])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fedelm.federation.coordinator.growth.forest.MANY_ROWS", 400)
        Hosted(folders(), [shops], LAX).train(masked=False, layer="grown", neurons=5)
    sites.train(masked=False, layer="linear")
    scope, federation = Scope(model.schema.options, ("x0>-9",)), Federation(sites.tap, masked=False)
    inquiries.evaluate(federation, model, scope, findings=True)
    Scope(model.schema.options, after="x0=0").begin(federation)
    federation.without("s1").begin()
    federation.alone("s0").begin()

    dates = [str(date(2024, 1, 1) + timedelta(row)) for row in range(420)]
    dated = table.select(["x0", "y"]).append_column("seen", [dates])
    Hosted(folders(), [dated], LAX).train(masked=False, layer="grown", max_neurons=3)

    timed = table.select(["x0", "x1", "y"]).append_column("days", [[1.0 + row % 97 for row in range(420)]])
    sites = Hosted(
        folders(), dealt(timed.append_column("w", [[1 + row % 3 for row in range(420)]]), 2), LAX, LAX
    )
    sites.train(masked=False, layer="linear", duration="days", weight="w", holdout=0.2)

    stream = Followed(folders(), dealt(blobs(120, classes=2), 3), rules=LAX, layer="linear")
    stream.update()
    stream.seat(0, 1)
    stream.update(*dealt(blobs(80, classes=2, seed=1), 2))
    stream = Followed(folders(), [process(100, 0)], rules=LAX, layer="linear")
    for seed in range(5):
        stream.update(*[process(40, seed, slope=-1)] * bool(seed))

    sites, schema = Hosted(folders(), [private_runs.patients(60)], LAX), private_runs.schema_of()
    model = private_runs.train(sites.tap, schema)
    scores.evaluate(private_runs.spender_of(sites.tap, schema), model, None, ignore)


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """For each kind of request, what a site's guard says to it under each rule that it names, once broken."""
    found, admit, release = {}, Guard.admit, Guard.release

    def judged(guard, request, *answer):
        kind, lax, facts = type(request), guard.policy, dict(vars(guard._site.facts))
        for rule in rules_of(request):
            guard.policy = replace(lax, **{rule: BROKEN[rule]})
            try:
                (release if answer else admit)(guard, request, *answer)
            except Exception as error:
                found.setdefault(kind, {})[rule] = str(error)
            vars(guard._site.facts).update(facts)
            found.setdefault(kind, {}).setdefault(rule, "")
        guard.policy = lax
        found.setdefault(kind, {})
        (release if answer else admit)(guard, request, *answer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Guard, "admit", judged)
        patch.setattr(Guard, "release", judged)
        runs(lambda: tmp_path_factory.mktemp("sites"))
    return found


@pytest.mark.parametrize("kind", CATALOGUE)
def test_a_site_that_breaks_a_requests_rule_refuses_it(verdicts, kind):
    assert kind in verdicts, "Add a run that asks for it."
    for rule, refusal in verdicts[kind].items():
        assert f"The site's rule `{rule}`" in refusal
    sums_rows = CATALOGUE[kind].reply is Share and kind not in (Poll, Revise, Regroup)
    assert "min_rows" in verdicts[kind] or not sums_rows


def test_a_refusal_on_release_keeps_the_sums_at_the_site(tmp_path):
    sites = Hosted(tmp_path, dealt(blobs(120), 2), LAX, LAX)
    sites.train(masked=False, neurons=5)
    host = sites.hosts[0]
    guard = Guard(replace(Policy(), min_rows=2, min_sites=1, require_masking=False), host._site)
    responder, requests = Responder("s0", host._site, guard), [data for data, _ in sites.tap.exchanges]
    last = max(at for kind, at in sites.tap.first_of_each_kind().items() if CATALOGUE[kind].reply is Share)
    assert isinstance(wire.decode(requests[0]), Hello)
    assert not any(isinstance(wire.decode(responder.respond(data)), Fault) for data in requests[:last])
    guard.policy = replace(guard.policy, min_rows=61)
    assert "`min_rows`" in wire.decode(responder.respond(requests[last])).message
