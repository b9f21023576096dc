"""An operator's host and the four of `ray-cluster.yaml`, each with an account and an sshd of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv

import fedelm
from benchmarks.common import FIXED, synthetic_table
from fedelm.arrays import Array
from launches.hosts import Network

SITES = ("north", "south", "west")
ADDRESSES = {name: f"10.0.0.{number}" for number, name in enumerate(["head", *SITES, "operator"], 1)}
HOME = "/run/fedelm"
OPTIONS: dict[str, Any] = {"target": "y0", "neurons": 20, **FIXED}
FLAGS = " ".join(f"--{name}={value}" for name, value in OPTIONS.items()) + " --json"
PATIENCE = 600

# Every change to /etc and /tmp stays with the host. MPICH tells hosts apart by their boot_id. The account is
# root under another name, so that it can read this Python wherever it is installed.
_SETUP = f"""
mount -t tmpfs -o mode=755 none /run; mount -t tmpfs none /dev/shm; mount -t sysfs none /sys
cat /proc/sys/kernel/random/uuid > /run/boot; mount --bind /run/boot /proc/sys/kernel/random/boot_id
for folder in etc tmp; do
    mkdir -p /run/$folder/upper /run/$folder/work; chmod --reference=/$folder /run/$folder/upper
    mount -t overlay none -o lowerdir=/$folder,upperdir=/run/$folder/upper,workdir=/run/$folder/work /$folder
done
sed -i '1i fedelm:*:0:0::{HOME}:/bin/bash' /etc/passwd
rm -f /etc/resolv.conf
mkdir -p /run/sshd {HOME}/.ssh; cd {HOME}; touch .bashrc; ln -s '{sys.prefix}' fedelm-venv
"""
_QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}
"""For Ray's own command line. The nodes get theirs from fedelm."""
_SSHD = f"/usr/sbin/sshd -f /dev/null -h {HOME}/.ssh/fedelm"


class LaunchError(Exception):
    pass


def check(condition: object, complaint: str) -> None:
    if not condition:
        raise LaunchError(complaint)


def until(condition: Callable[[], object], complaint: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        check(time.monotonic() < deadline, complaint)
        time.sleep(0.5)


class Cluster:
    """Site NAME has its rows in ~/NAME.csv, on its own host alone."""

    def __init__(self, stack: ExitStack) -> None:
        self._scratch = scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.network = Network(stack, ADDRESSES, sealed=True)
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", scratch / "key"], check=True)
        public = (scratch / "key.pub").read_text()
        names = "".join(f"{address} {name}\n" for name, address in ADDRESSES.items())
        for name, host in self.network.hosts.items():
            host.run(f"hostname {name}; {_SETUP}")
            host.path("/etc/hosts").write_text(f"127.0.0.1 localhost\n{names}")
            ssh = self.file(name, ".ssh")
            (ssh / "fedelm").touch(0o600)
            (ssh / "fedelm").write_text((scratch / "key").read_text())
            (ssh / "authorized_keys").write_text(public)
            (ssh / "known_hosts").write_text(f"* {public}")
            (ssh / "config").write_text("IdentityFile ~/.ssh/fedelm\n")
            host.run(_SSHD)
        for seed, name in enumerate(SITES):
            pyarrow.csv.write_csv(synthetic_table(200, 5, 1, seed), self.file(name, f"{name}.csv"))

    def file(self, host: str, name: str) -> Path:
        return self.network.hosts[host].path(HOME) / name

    def start(self, host: str, script: str) -> Callable[[], subprocess.CompletedProcess[str]]:
        """Run a script in the account's home. Call the result to wait for it."""
        path = os.pathsep.join([f"{HOME}/fedelm-venv/bin", os.defpath, "/usr/sbin"])
        command = [*self.network.hosts[host].prefix, "bash", "-ec", f"cd; {script}"]
        logs = Path(tempfile.mkdtemp(dir=self._scratch))
        environment = {"HOME": HOME, "PATH": path, "LANG": "C.UTF-8", **_QUIET_RAY}
        with (logs / "out").open("w") as out, (logs / "err").open("w") as err:
            process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

        def ended() -> subprocess.CompletedProcess[str]:
            until(lambda: process.poll() is not None, f"This hangs on {host}: {script}")
            said = [(logs / stream).read_text(errors="replace") for stream in ("out", "err")]
            return subprocess.CompletedProcess(script, process.returncode, *said)

        return ended

    def run(self, host: str, script: str) -> str:
        done = self.start(host, script)()
        check(not done.returncode, f"This failed on {host}: {script}\n{done.stdout}{done.stderr}")
        return done.stdout

    def train(self, host: str, command: str) -> None:
        """The command has to give the model that the three files give in one process, bit for bit."""
        record = json.loads(self.run(host, f"rm -f model.parquet; {command}"))
        check(record["site_names"] == list(SITES), f"The sites were {record['site_names']}.")
        weights = fedelm.load(self.file(host, "model.parquet")).weights
        check(np.array_equal(weights, self._expected), "The model differs from that of one process.")

    @cached_property
    def _expected(self) -> Array:
        """Trained on a host too, since this process's environment may choose other BLAS kernels."""
        files = [f"{name}.csv" for name in SITES]
        for name, file in zip(SITES, files, strict=True):
            self.file("operator", file).write_bytes(self.file(name, file).read_bytes())
        self.run("operator", f"fedelm coordinate --engine inline {' '.join(files)} {FLAGS}")
        return fedelm.load(self.file("operator", "model.parquet")).weights

    def stayed_inside(self) -> None:
        for name, host in self.network.hosts.items():
            check(not host.unrouted(), f"Something on {name} aimed at an address outside the network.")
