"""Flipped bits and full disks. Each outcome is the right result or a clear error, and loses nothing."""

import errno
import os
import resource
import stat
from collections import Counter
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pytest

import fedelm
import fedelm_sites
from fedelm.errors import InputError, StorageError
from fedelm.events import ignore
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.site import spool
from fedelm.formats import storage
from fedelm.formats.record import dumps
from fedelm_sites.hosting import chain
from fedelm_sites.hosting.ledger import Ledger
from fedelm_sites.hosting.memory import Answer, Memory
from federations import table_of
from streams import Followed, append, line

QUICK = {"target": "y", "layer": "linear", "engine": "inline", "observer": ignore}


def lot(number, site):
    """From update 1 a constant column varies, and from update 2 the slope is reversed."""
    X = np.random.default_rng([number, site]).normal(size=(40, 3)) * [1, number > 0, 0.2]
    return table_of(X[:, :2], y=X @ [2 if number < 2 else -2, 1, 1])


def flips(path, read, count=60):
    """How often a flipped bit was refused. Otherwise `read` must give what it gave before."""
    whole, expected, refused = path.read_bytes(), read(), 0
    filled = np.flatnonzero(np.frombuffer(whole, np.uint8))  # Most of a database is empty.
    for place, bit in np.random.default_rng(0).integers([len(filled), 8], size=(count, 2)):
        flipped = bytearray(whole)
        flipped[filled[place]] ^= 1 << bit
        path.write_bytes(flipped)
        try:
            assert read() == expected
        except InputError:
            refused += 1
            assert path.read_bytes() == flipped
    path.write_bytes(whole)
    assert read() == expected
    return refused


def test_no_flipped_bit_in_a_streams_files_goes_unseen(tmp_path):
    sites = Followed(tmp_path, [lot(0, 0)], layer="linear")
    sites.update().save(model := tmp_path / "model.parquet")
    record, state = tmp_path / "model.stream", tmp_path / "state/s0/stream.state"

    def resumed():
        progress = sites.checkpoint.progress
        return dumps(Checkpoint(progress.columns, progress.options, record, resume=True).progress)

    def polled():
        sites.restart()
        return sites.update()

    assert flips(model, lambda: dumps(fedelm.load(model))) > 30
    assert flips(record, resumed) == flips(state, polled) == 60


def test_no_flipped_bit_changes_a_budget_a_memory_or_a_log_unseen(tmp_path):
    (ledger := Ledger(tmp_path / "ledger", 1, 1e-6)).create()
    memory, log = Memory(tmp_path / "site"), tmp_path / "audit.jsonl"
    for number in range(1, 9):
        ledger.charge(number / 9999, "a", "NoisyCounts")
        memory.keep(f"run {number}", Answer(("a", "b"), 100 * number, b"basis", bytes(range(number, 99))))
        chain.append(log, {"number": number})

    def entries():
        found = list((reading := chain.Reading(log)).entries())
        if reading.problems:
            raise InputError(reading.problems[0])
        return found

    assert flips(ledger.path, ledger.balance) > 30
    assert flips(tmp_path / "site/memory.sqlite", memory.answers) > 15
    assert flips(log, entries) > 50


def test_a_stream_ends_the_same_though_each_of_its_writes_meets_a_full_disk(tmp_path, monkeypatch):
    def followed(name):
        (folder := tmp_path / name).mkdir()
        sites, models = Followed(folder, [None, None], layer="linear"), []
        for number in range(5):
            for site in range(2):
                sites.add(site, lot(number, site))
            while len(models) == number:
                try:
                    models.append(sites.update())
                except StorageError:
                    sites.restart()  # So the earlier state still opens.
        assert not list(folder.rglob("*.tmp"))
        return models

    whole, writes, sync = followed("whole"), Counter(), storage._sync

    def full_every_other_time(descriptor):
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            writes[name := str(Path(f"/proc/self/fd/{descriptor}").readlink()).rsplit(".", 2)[0]] += 1
            if writes[name] % 2:
                os.ftruncate(descriptor, 9)
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        sync(descriptor)

    monkeypatch.setattr(storage, "_sync", full_every_other_time)
    broken = followed("broken")
    entries = [model.summary.history[-1] for model in broken]
    assert len(writes) == 3 and entries[1].woken and any(entry.renewed_from for entry in entries)
    for one, other in zip(whole, broken, strict=True):
        np.testing.assert_array_equal(one.weights, other.weights)
        assert one.summary.rows == other.summary.rows


@contextmanager
def room_for(size):
    """The system refuses to write any file beyond this size."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_run_that_cannot_write_says_so_and_keeps_its_checkpoint(tmp_path, monkeypatch):
    append(data := tmp_path / "rows.csv", line(200))
    out, kept = tmp_path / "model.parquet", tmp_path / "model.parquet.checkpoint"
    whole = fedelm_sites.train([data], out=out, **QUICK)
    before = out.read_bytes()
    for size, unwritten in (100, kept), (len(before) - 500, out):
        with pytest.raises(StorageError, match=f"Cannot write {unwritten}:"), room_for(size):
            fedelm_sites.train([data], out=out, **QUICK)
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="TMPDIR"), room_for(100):
        patch.setattr(spool, "MEMORY_BYTES", 1)
        fedelm_sites.train([data], out=out, resume=True, **QUICK)
    assert out.read_bytes() == before and stat.S_IMODE(kept.stat().st_mode) == 0o600
    np.testing.assert_array_equal(
        fedelm_sites.train([data], out=out, resume=True, **QUICK).weights, whole.weights
    )
    assert sorted(tmp_path.iterdir()) == [out, data]


def test_a_charge_that_cannot_be_written_is_not_paid(tmp_path):
    (ledger := Ledger(tmp_path / "ledger", 1, 1e-6)).create()
    ledger.charge(0.001, "a", "NoisyCounts")
    for size in 0, 600, 5000:
        with pytest.raises(InputError, match="nothing leaves"), room_for(size):
            ledger.charge(0.001, "a", "NoisyCounts")
        assert ledger.balance().spent == 0.001


def test_a_log_that_is_ahead_of_its_head_after_a_power_cut_goes_on_whole(tmp_path):
    chain.append(log := tmp_path / "audit.jsonl", {"number": 0})
    head = chain.head_of(log).read_bytes()
    for number in range(1, 5):
        chain.append(log, {"number": number})
        chain.head_of(log).write_bytes(head) if number == 3 else None
    reading = chain.Reading(log)
    assert [entry["line"] for _, entry in reading.entries()] == [1, 2, 3, 4, 5] and not reading.problems


@pytest.mark.parametrize("mode", [0o600, 0o640])
def test_a_rewritten_file_keeps_its_permissions(mode, tmp_path):
    (path := tmp_path / "predictions.csv").touch()
    path.chmod(mode)
    with storage.replacing(path) as draft:
        assert stat.S_IMODE(draft.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_streams_state_has_one_owner_and_is_discarded_only_on_refit(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "HANDOVER_SECONDS", 0.05)
    append(data := tmp_path / "rows.csv", line(60))
    state = tmp_path / "state"

    def first(out, **options):
        with closing(
            fedelm_sites.follow([data], out=tmp_path / out, state=state, **QUICK, **options)
        ) as models:
            return next(models)

    with closing(fedelm_sites.follow([data], out=tmp_path / "a", state=state, **QUICK)) as running:
        next(running)
        stored = (state / "rows/stream.state").read_bytes()
        with pytest.raises(InputError, match="Another run is writing"):
            first("a", resume=True)
        with pytest.raises(InputError, match="in use by another run"):
            first("b", refit=True)
    (tmp_path / "a.stream").unlink()
    for out, options in ("b", {}), ("a", {}), ("a", {"resume": True}):
        with pytest.raises(InputError, match="holds an earlier stream"):
            first(out, **options)
    assert (state / "rows/stream.state").read_bytes() == stored
    assert first("b", refit=True).summary.rows.training == 60


def test_more_files_than_a_run_takes_are_refused_before_any_is_opened(tmp_path):
    with pytest.raises(InputError, match="1,100 files"):
        fedelm_sites.train([tmp_path / f"{number}.csv" for number in range(1100)], target="y")
