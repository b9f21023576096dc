import hashlib
import json
import stat

import pytest

from fedelm.errors import InputError, PolicyError
from fedelm.federation.protocol import wire
from fedelm_sites.hosting.preflight import check_site
from federations import blobs, dealt
from hosted import Heard, Hosted, config_of

TABLES = dealt(blobs(), 2)


def entries(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def digest(data):
    return {"bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}


def test_the_log_matches_what_crossed_the_wire(tmp_path):
    log = tmp_path / "audit.jsonl"
    sites = Hosted(tmp_path, TABLES, audit=log)
    sites.train(holdout=0.2)
    for entry, (request, (reply, _)) in zip(entries(log), sites.tap.exchanges, strict=True):
        assert (entry["version"], entry["site"]) == (1, "s0")
        for logged, data in ((entry["request"], request), (entry["reply"], reply)):
            assert logged.items() >= (digest(data) | {"kind": type(wire.decode(data)).__name__}).items()
        if entry["reply"]["kind"] == "Share":
            assert entry["reply"]["masked"]
            sent = {name: digest(data) for name, data in wire.decode(reply).fields.items() if data}
            fields = entry["reply"]["fields"]
            assert {f["name"]: {"bytes": f["bytes"], "sha256": f["sha256"]} for f in fields} == sent
    last = {entry["request"]["kind"]: entry for entry in entries(log)}
    assert last["Step"]["reply"]["fields"][0].items() >= {"name": "W", "shape": [21, 1, 3]}.items()
    assert last["Peers"]["request"]["content"]["names"] == ["s0", "s1"]
    assert last["Describe"]["reply"]["content"]["columns"][-1]["levels"] == ["0", "1", "2"]
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_refusals_garbage_and_unmasked_replies_are_logged_as_such(tmp_path):
    log, rules = tmp_path / "audit.jsonl", "require_masking = false"
    sites = Hosted(tmp_path, TABLES, rules, rules, audit=log)
    with pytest.raises(PolicyError):
        sites.train(masked=False, curvature="gram")
    sites.hosts[0].respond(b"garbage")
    *_, summed, refused, garbage = entries(log)
    assert summed["reply"]["masked"] is False
    assert "`allow_gram`" in refused["reply"]["content"]["message"]
    assert garbage["request"] == {"kind": None, **digest(b"garbage")}


def test_the_log_only_grows_even_after_half_a_line(tmp_path):
    log = tmp_path / "audit.jsonl"
    log.write_text('{"earlier": 1}\n{"torn')
    Hosted(tmp_path, TABLES, audit=log).federation()
    first, torn, *later = log.read_text().splitlines()
    assert (first, torn) == ('{"earlier": 1}', '{"torn')
    assert [json.loads(line)["request"]["kind"] for line in later] == ["Hello", "Peers"]


def test_nothing_leaves_once_the_log_cannot_be_written(tmp_path):
    log = tmp_path / "audit.jsonl"
    sites = Hosted(tmp_path, TABLES, audit=log)
    log.unlink()
    log.mkdir()
    with pytest.raises(InputError, match="Site s0: The audit log cannot be written"):
        sites.train()
    assert len(sites.tap.exchanges) == 1


@pytest.mark.parametrize(("log", "cause"), [("a.csv", "is an input"), ("no/log", "does not exist")])
def test_a_bad_place_for_the_log_is_refused_at_the_start(tmp_path, log, cause):
    with pytest.raises(InputError, match=cause):
        check_site(config_of(tmp_path, "a", blobs(), audit=tmp_path / log), Heard())
