import hashlib
import json
import shutil
import stat
from pathlib import Path

import pytest

import fedelm_sites
from fedelm.errors import InputError, PolicyError
from fedelm.federation.protocol import wire
from fedelm_cli.main import main
from fedelm_sites.hosting.preflight import check_config
from federations import blobs, dealt
from hosted import Hosted, config_of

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
        assert (entry["version"], entry["site"]) == (2, "s0")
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
    *earlier, refused, garbage = entries(log)
    assert {each["reply"]["masked"] for each in earlier if each["reply"]["kind"] == "Share"} == {False}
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
        check_config(config_of(tmp_path, "a", blobs(), audit=tmp_path / log))


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    sites = Hosted(folder, TABLES, audit=folder / "audit.jsonl")
    sites.train(layer="linear", ignore=("x3",))
    with pytest.raises(PolicyError):
        Hosted(folder, TABLES, audit=folder / "audit.jsonl").train(curvature="gram")
    return folder, sites.tap


def test_each_run_is_told_with_what_left_and_what_was_refused(two_runs):
    folder, tap = two_runs
    book = fedelm_sites.audit(folder / "audit.jsonl")
    trained, refused = book.runs
    assert (book.problems, book.notes) == ((), ())
    assert trained.bytes.total() == sum(len(reply) for _, (reply, _) in tap.exchanges)
    assert (trained.partners, trained.columns, trained.refused) == (["s1"], ["y", "x0", "x1", "x2"], [])
    assert "Linearise.inputs" in trained.extras and not trained.unmasked
    assert "`allow_gram`" in refused.refused[0] and "Prepare" not in refused.replies


def test_any_line_that_is_removed_changed_or_moved_shows(two_runs, tmp_path, capsys):
    log = shutil.copytree(two_runs[0], tmp_path / "copy") / "audit.jsonl"
    lines = log.read_bytes().splitlines(keepends=True)
    for at, line in enumerate(lines):
        changed = line.replace(b'"s0"', b'"s9"', 1)
        body = changed[: changed.rindex(b',"sha256"')]
        resealed = body + b',"sha256":"%b"}\n' % hashlib.sha256(body + b"}").hexdigest().encode()
        for instead in b"", changed, resealed, line + line, b"spoilt\n":
            log.write_bytes(b"".join([*lines[:at], instead, *lines[at + 1 :]]))
            assert fedelm_sites.audit(log).problems, (at, instead)
    assert main(["audit", str(log)]) == 1 and "not as the site wrote it" in capsys.readouterr().err


def test_a_rotated_log_goes_on_from_the_last_hash(two_runs, tmp_path):
    log = shutil.copytree(two_runs[0], tmp_path / "copy") / "audit.jsonl"
    last = fedelm_sites.audit(log).last_sha256
    log.unlink()
    Hosted(tmp_path, TABLES, audit=log).federation()
    book = fedelm_sites.audit(log)
    assert not book.problems and last in book.notes[0]


def test_stored_logs_of_both_versions_read_and_go_on(tmp_path, capsys):
    stored = Path(__file__).with_name("stored")
    log = Path(shutil.copy(stored / "format-1" / "audit.jsonl", tmp_path))
    Hosted(tmp_path, TABLES, audit=log).federation()
    old, new = (book := fedelm_sites.audit(log)).runs
    assert (old.run, old.partners, old.replies["Poll"], old.bytes["Step"]) == (None, ["s1"], 3, 4253)
    assert new.run and not book.problems and "7 lines cannot be checked" in book.notes[0]
    assert main(["audit", str(stored / "audit-2" / "audit.jsonl")]) == 0
    told = " ".join(capsys.readouterr().out.split())
    assert all(part in told for part in ("to train, with s1, s2", "study.toml", "REFUSED", "is whole"))
    assert main(["audit", str(stored / "format-1" / "north.csv")]) == 2
