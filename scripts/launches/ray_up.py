"""`ray up` with the project's own cluster file, unedited."""

from collections.abc import Iterator
from pathlib import Path

from launches.cluster import ADDRESSES, FLAGS, HOME, SITES, Cluster, check, until

FILE = Path(__file__).parents[1] / "ray-cluster.yaml"
NODES = ("head", *SITES)
HEAD = f"{ADDRESSES['head']}:6379"
TRAIN = f"fedelm coordinate --address {HEAD} --sites 3 --node-data '{HOME}/{{site}}.csv' {FLAGS}"


def ray_up(cluster: Cluster) -> Iterator[str]:
    cluster.run("operator", "umask 077; mkdir .fedelm .ray; openssl rand -hex 32 > .fedelm/token")
    cluster.run("operator", "echo for-another-cluster > .ray/auth_token")
    for time in "first", "second":
        cluster.run("operator", f"ray up --yes '{FILE}'")
        cluster.train("head", TRAIN)
        for host in SITES:
            check(_running(cluster, host).count("raylet") == 1, f"{host} does not run exactly one node.")
        yield f"after the {time} `ray up`, three nodes trained the model of one process"

    for host in NODES:
        check(not cluster.file(host, ".ray/auth_token").exists(), f"The operator's own token is on {host}.")
    stranger = cluster.start("head", f"FEDELM_TOKEN=that-of-another-cluster {TRAIN}")()
    check("does not hold this token" in stranger.stderr, f"Another token was not refused.\n{stranger.stderr}")
    plain = cluster.start("head", f"{TRAIN} --plaintext")()
    check("uses TLS" in plain.stderr, f"The head does not insist on TLS.\n{plain.stderr}")
    yield "the cluster admits only its own token, over TLS, and the operator's other one stayed at home"

    cluster.run("operator", f"ray down --yes '{FILE}'")
    until(lambda: not any(_running(cluster, host) for host in NODES), "Processes outlast `ray down`.")
    cluster.stayed_inside()
    yield "`ray down` left no process on any host, and nothing aimed outside the network"


def _running(cluster: Cluster, host: str) -> list[str]:
    """The names of the processes, but for those that the host began with."""
    names = cluster.network.hosts[host].run("ps -eo comm=").split()
    names.remove("cat")
    return [name for name in names if name not in ("sh", "ps") and not name.startswith("sshd")]
