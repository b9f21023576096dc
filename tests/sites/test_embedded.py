"""Ray on one host, started for the run."""

import ipaddress
import os
import re
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from commands import FEDELM, SILENCE, SOUND
from launches.hosts import Host
from namespaces import require_namespaces

NOTEBOOK = """
import os, signal, sys
import pyarrow.compute, pyarrow.csv, threadpoolctl  # The last sets a variable as it loads.
import fedelm_sites

table = pyarrow.csv.read_csv("b/b.csv")
pyarrow.csv.write_csv(table.set_column(0, "x0", pyarrow.compute.multiply(table["x0"], 1e6)), "c.csv")
state = lambda: (dict(os.environ), os.getcwd(), signal.getsignal(signal.SIGTERM))
before = state()
for files in ["a/a.csv", "b/b.csv", "c.csv"], "a/a.csv":
    fixed = dict(layer="random", neurons=10, scale=1, C=1, lambda1=0.01)
    fedelm_sites.train(files, target="x1", ignore="note", accept="*", **fixed)
assert state() == before and "ray" not in sys.modules
"""


def test_runs_from_python_touch_only_loopback_and_leave_the_caller_as_it_was(bench):
    require_namespaces("strace")
    with ExitStack() as stack:
        host = Host(stack)
        host.run("ip link add lan type bridge; ip addr add 10.77.0.1/24 dev lan; ip link set lan up")
        strace = ["strace", "-fqq", "--seccomp-bpf", "-e", "trace=bind,connect,sendto", "-o", "trace"]
        run = bench.start(*host.prefix, *strace, sys.executable, "-c", NOTEBOOK)
        assert run.status == 0, run.err
    assert "FitWarning" in run.err and "Column 'x0' seems to have another unit" in run.err
    assert not run.processes()

    trace = (bench.folder / "trace").read_text()
    found = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace)
    addresses = {ipaddress.ip_address(address.removeprefix("::ffff:")) for address in found}
    assert addresses and all(address.is_loopback for address in addresses), addresses


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_leaves_only_the_checkpoint(bench, number):
    bench.cues.give("b", "hold")
    run = bench.fedelm("coordinate", bench.files[1], *SOUND)
    private = Path(f"/proc/{bench.cues.holding('b', run)}/cwd").resolve()
    assert (private / "ray_bootstrap_config.yaml").exists()
    os.killpg(run.process.pid, number)
    assert run.status == (-number if number == signal.SIGKILL else 128 + number)
    if number == signal.SIGKILL:
        run.leaves_nothing()
    assert not run.processes() and not private.exists()
    assert [path.name for path in bench.folder.glob("*model*")] == ["model.parquet.checkpoint"]


@pytest.mark.parametrize("bench", [3], indirect=True)
def test_sites_share_an_actor_which_is_started_again_when_it_dies_or_hangs(bench):
    bench.cues.give("b", "hold")
    two_cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:2]))
    run = bench.start("taskset", "-c", two_cores, FEDELM, "coordinate", *bench.files, *SOUND, SILENCE=SILENCE)
    os.kill(bench.cues.holding("b", run), signal.SIGKILL)
    bench.cues.give("b", "hold")
    os.kill(bench.cues.holding("b", run), signal.SIGSTOP)
    bench.cues.withdraw("b")
    assert bench.ends_as_undisturbed(run)
    assert run.json["site_names"] == ["a", "b", "c"]
    assert re.findall(r"Sites a, b(?:, c)? have (stopped|been silent)", run.err) == ["stopped", "been silent"]
    assert not run.processes()
