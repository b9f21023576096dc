"""Run each way of launching fedelm across hosts, on hosts made of this machine's namespaces. It needs root.

apt-get install iproute2 openmpi-bin openssh-server openssl procps rsync
pip install -e ".[mpi]" mpich
python scripts/launch.py [LAUNCH ...]
"""

import argparse
import sys
from contextlib import ExitStack

from launches.cluster import Cluster, LaunchError
from launches.mpi import mpich, open_mpi
from launches.ray_up import ray_up
from launches.slow_link import slow_link

LAUNCHES = {"ray-up": ray_up, "mpich": mpich, "open-mpi": open_mpi, "slow-link": slow_link}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "launches", nargs="*", metavar="LAUNCH", help=f"by default all: {', '.join(LAUNCHES)}"
    )
    names = parser.parse_args().launches or LAUNCHES
    if unknown := set(names) - set(LAUNCHES):
        parser.error(f"there is no launch {', '.join(unknown)}")
    for name in names:
        try:
            with ExitStack() as stack:
                for line in LAUNCHES[name](Cluster(stack)):
                    print(f"{name}: {line}", flush=True)
        except (LaunchError, OSError, RuntimeError) as error:
            sys.exit(f"{name} failed: {error}")


if __name__ == "__main__":
    main()
