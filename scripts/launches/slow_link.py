"""Flight through one narrow link, which queues and drops packets as a real one does."""

import time
from collections.abc import Iterator

from launches.cluster import ADDRESSES, FLAGS, SITES, Cluster, check

RATE = "256kbit"
WHERE = f"--engine flight --address {ADDRESSES['head']}:7100"
NEURONS = 400
"""A Gram matrix of this size takes each site far longer to send than the silence that counts as a loss."""


def slow_link(cluster: Cluster) -> Iterator[str]:
    cluster.network.throttle("head", RATE)
    for name in SITES:
        cluster.run("head", f"fedelm enrol {name}")
        cluster.file(name, "enrolment").write_bytes(cluster.file("head", f"{name}.enrolment").read_bytes())
        cluster.file(name, "policy.toml").write_text("allow_gram = true")
        cluster.start(
            name, f"fedelm serve-site {name}.csv {WHERE} --enrolment enrolment --policy policy.toml"
        )
    began, large = time.monotonic(), f"--curvature gram --neurons {NEURONS}"
    run = cluster.start("head", f"fedelm coordinate {WHERE} --sites 3 {FLAGS} {large}")()
    check(not run.returncode and "Waiting up to" not in run.stderr, f"A site was lost.\n{run.stderr}")
    received = int(cluster.run("head", "awk '/wire:/ {print $2}' /proc/net/dev"))
    yield (
        f"three sites that share {RATE}/s sent {received / 1e6:.1f} MB in {time.monotonic() - began:.0f} s, "
        "and none was lost"
    )
