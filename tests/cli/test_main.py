import os
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

import fedelm_sites
from fedelm import InputError, RunError
from fedelm_cli.commands import COMMANDS
from federations import blobs

COMMAND = [sys.executable, "-m", "fedelm_cli"]


def imported_by(*arguments):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments],
        capture_output=True,
        text=True,
        check=True,
    )
    names = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    # A refused import is listed too, so a package counts only once a part of it has loaded.
    return {".".join(name.split(".")[:depth]) for name in names if "." in name for depth in (1, 2)}


def test_help_imports_nothing_slow():
    imported = imported_by("coordinate", "--help")
    assert "typer" in imported
    assert not imported & {"ray", "numpy", "pyarrow", "scipy", "sklearn", "duckdb", "rich"}


@pytest.mark.parametrize(
    ("command", "needed", "unused"),
    [
        ("predict model.parquet new.csv --proba", "pyarrow", {"cryptography", "duckdb"}),
        ("inspect model.parquet", "pyarrow", {"cryptography", "duckdb"}),
        ("enrol north", "cryptography", {"numpy", "pyarrow", "duckdb"}),
    ],
)
def test_a_command_imports_only_what_it_uses(classifier, command, needed, unused):
    imported = imported_by(*command.split())
    assert needed in imported
    slow = {"ray", "mpi4py", "sklearn", "pandas", "scipy.linalg", "scipy.special", "jinja2"}
    assert not imported & {*slow, *unused, "fedelm.federation"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(fedelm, command):
    assert f"\n  {command} " in fedelm().out
    assert fedelm(command, "--help").out.startswith(f"Usage: fedelm {command} ")


def test_version(fedelm):
    assert fedelm("--version").out == f"fedelm {version('fedelm')}\n"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train", "train"),
        ("predict model.parquet", "DATA"),
        ("coordinate a.csv", "--target"),
        ("coordinate a.csv --target y --neuron 5", "--neurons"),
        ("coordinate a.csv --target y --neurons many", "--neurons"),
        ("coordinate a.csv --target y --loss huber", "l21"),
        ("coordinate a.csv --target y --norm two", "--norm"),
        ("coordinate a.csv --target y --norm 2", "--norm"),
        ("inspect nowhere.parquet", "nowhere.parquet"),
    ],
)
def test_bad_usage_gets_a_short_message(fedelm, line, cause):
    assert fedelm(*line.split()).refused(cause)


@pytest.mark.parametrize("line", ["inspect {}", "evaluate {} new.csv", "predict {} new.csv", "export {}"])
def test_a_damaged_model_is_refused(fedelm, classifier, line):
    Path("cut.parquet").write_bytes(Path("model.parquet").read_bytes()[:-20])
    assert fedelm(*line.format("cut.parquet").split()).refused("cut.parquet", "damaged")


@pytest.mark.parametrize(
    ("error", "status", "shown"),
    [
        (InputError("Bad cell.", detail="It holds \x1b[2J."), 2, "Error: Bad cell.\nIt holds \\x1b[2J.\n"),
        (RunError("Site a is lost."), 1, "Error: Site a is lost.\n"),
        (KeyboardInterrupt(), 130, "Stopped.\n"),
    ],
)
def test_endings(coordinate, monkeypatch, error, status, shown):
    def fail(*data, **options):
        raise error

    monkeypatch.setattr(fedelm_sites, "train", fail)
    result = coordinate("a.csv", "--target", "y")
    assert (result.status, result.err) == (status, shown)


def test_ctrl_c_leaves_the_earlier_model_whole(sites, folder):
    (folder / "model.parquet").write_bytes(b"earlier")
    endless = (
        "--layer random --scale 1 --C 1000 --lambda1 0.1 --lambda2 0 --loss l1 --tol 1e-15 --max-rounds 99999"
    )
    with subprocess.Popen(
        [
            *COMMAND,
            "coordinate",
            *sites,
            *f"--target y --engine inline --neurons 50 --no-calibrate {endless}".split(),
        ],
        stderr=subprocess.PIPE,
        text=True,
        # A shell starts background jobs with SIGINT ignored, and children would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert "Training\n" in iter(process.stderr.readline, "")
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "Stopped.\n"
    assert process.returncode == 130
    assert (folder / "model.parquet").read_bytes() == b"earlier"
    assert not list(folder.glob(".*.tmp"))


@pytest.mark.parametrize("line", ["predict model.parquet big.csv --proba", "inspect model.parquet"])
def test_a_closed_pipe_is_quiet(classifier, write, line):
    write("big.csv", blobs(5000))
    reading, writing = os.pipe()
    os.close(reading)
    run = subprocess.run([*COMMAND, *line.split()], stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (run.returncode, run.stderr) == (0, b"")
