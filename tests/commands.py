"""The real commands as child processes, and some sites' files for them to work on."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pytest

import fedelm_sites
from fedelm.events import ignore
from federations import blobs, dealt

FEDELM = str(Path(sys.executable).with_name("fedelm"))
MPIRUN = str(Path(sys.executable).with_name("mpirun"))
PATIENCE = 180
"""Seconds before a wait counts as a hang. It is long because the machine may be busy."""
SILENCE = 4
"""Seconds after which a site is lost, for a test that waits for that. A command takes it as SILENCE=."""

NAMES = ("a", "b", "c")
SECRET = "SECRET"
"""In one cell of site b's column `note`, among numbers."""
OPTIONS = {"layer": "random", "loss": "squared"}
OPTIONS |= {"target": "y", "neurons": 40, "scale": 1, "C": 1, "lambda1": 0.3, "holdout": 0.2}
FLAGS = [f"--{name}={value}" for name, value in OPTIONS.items()] + ["--no-calibrate", "--json"]
SOUND = [*FLAGS, "--ignore=note"]
QUICK = ["--layer=linear", "--C=1", "--no-calibrate", "--json"]
"""For an example of the manual."""


def write_sites(folder, names):
    """FOLDER/a/a.csv and so on, which share out 600 rows sorted by class."""
    paths = [folder / name / f"{name}.csv" for name in names]
    for path, table in zip(paths, dealt(blobs(600), len(names), by="y"), strict=True):
        notes = [SECRET if (path.stem, row) == ("b", 150) else str(row) for row in range(len(table))]
        path.parent.mkdir(exist_ok=True)
        pyarrow.csv.write_csv(table.append_column("note", pa.array(notes)), path)
    return paths


def write_outcomes(path, seed):
    pyarrow.csv.write_csv(blobs(100, seed=seed).rename_columns({"y": "outcome"}), path)


@cache
def undisturbed(*paths):
    """The model of `SOUND`, trained in this process."""
    return fedelm_sites.train(
        paths, engine="inline", ignore="note", calibrate=False, observer=ignore, **OPTIONS
    )


def until(condition, explain=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"Still waiting after {PATIENCE} s.\n{explain()}"
        time.sleep(0.05)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Command:
    """A process and everything that it starts, told apart from all others by a mark in their environment."""

    def __init__(self, arguments, folder, environment):
        self._mark = uuid.uuid4().hex
        self._out, self._err = (folder / f"{self._mark}.{stream}" for stream in ("out", "err"))
        # Without bytecode, each of many processes would compile fedelm again.
        unwanted = ("FEDELM_TOKEN", "PYTHONDONTWRITEBYTECODE")
        inherited = {name: value for name, value in os.environ.items() if name not in unwanted}
        # Without SPT_NOENV, Ray's workers write their titles over the environment that /proc shows.
        marks = {"MARK": self._mark, "SPT_NOENV": "1", "HOME": str(folder)}
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                list(map(str, arguments)),
                cwd=folder,
                env=inherited | marks | {name: str(value) for name, value in environment.items()},
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    @property
    def out(self):
        return self._out.read_text()

    @property
    def err(self):
        return self._err.read_text()

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def status(self):
        until(lambda: self.process.poll() is not None, lambda: self.err)
        return self.process.returncode

    def error(self, status):
        """The one message that the command ended with."""
        assert self.status == status, self.err
        assert self.err.count("Error: ") == 1 and "Traceback" not in self.err, self.err
        return self.err.partition("Error: ")[2]

    def says(self, text, times=1):
        until(lambda: self.err.count(text) >= times or self.process.poll() is not None, lambda: self.err)
        assert self.err.count(text) >= times, self.err

    def prints(self, text):
        """Wait for the text on standard output, and return the last line there."""
        until(lambda: text in self.out or self.process.poll() is not None, lambda: self.err)
        assert text in self.out, self.err
        return self.out.splitlines()[-1]

    def processes(self):
        found = []
        for environment in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if f"MARK={self._mark}".encode() in environment.read_bytes():
                    found.append(int(environment.parent.name))
        return found

    def leaves_nothing(self):
        until(lambda: not self.processes(), lambda: f"Left running: {self.processes()}")

    def signal_all(self, number):
        for process in self.processes():
            with suppress(ProcessLookupError):
                os.kill(process, number)

    def end(self):
        self.signal_all(signal.SIGCONT)
        self.process.kill()
        self.process.wait()
        try:
            self.leaves_nothing()
        finally:
            self.signal_all(signal.SIGKILL)


class Workbench:
    """A folder with the sites' files. It starts commands there, and ends those that outlast it.

    Starting processes is most of these tests' time, so there are two sites unless a test needs three.
    """

    def __init__(self, folder, sites=2):
        if sys.platform != "linux":
            pytest.skip("These tests follow processes through Linux's /proc.")
        self.folder, self.names = folder, NAMES[:sites]
        self.files = write_sites(folder, self.names)
        self.of_two = folder / "of-two.toml"
        self.of_two.write_text("version = 2\nmin_sites = 2")
        self.cues = Cues(folder)
        self._commands = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end_commands()

    def end_commands(self):
        for command in self._commands:
            command.end()

    @property
    def undisturbed(self):
        return undisturbed(*self.files)

    def start(self, *arguments, **environment):
        self._commands.append(Command(arguments, self.folder, self.cues.environment | environment))
        return self._commands[-1]

    def fedelm(self, *arguments, **environment):
        return self.start(FEDELM, *arguments, **environment)

    def mpi(self, ranks, *arguments, **environment):
        return self.start(MPIRUN, "-n", ranks, FEDELM, *arguments, "--engine=mpi", **environment)

    def ends_as_undisturbed(self, command):
        record, summary = command.json, self.undisturbed.summary
        return record["converged"] and (record["objective"], record["gap"]) == (
            summary.objective,
            summary.gap,
        )


class Cues:
    """Tells a site what to do in its sixth round: hold, crash, or answer with nan or a wrong shape."""

    def __init__(self, folder):
        self._folder = folder
        path = [Path(__file__).parent / "sites" / "sabotage", os.environ.get("PYTHONPATH")]
        self.environment = {"CUES": folder, "PYTHONPATH": os.pathsep.join(map(str, filter(None, path)))}

    def give(self, site, action):
        (self._folder / f"{site}.held").write_text("")
        (self._folder / f"{site}.cue").write_text(f"{action} {uuid.uuid4()}")

    def holding(self, site, command):
        """Wait until the site is in mid-round, and return the id of its process."""
        held = self._folder / f"{site}.held"
        until(lambda: held.read_text() or command.process.poll() is not None, lambda: command.err)
        assert held.read_text(), command.err
        return int(held.read_text())

    def withdraw(self, site):
        (self._folder / f"{site}.cue").write_text("")
