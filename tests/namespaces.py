"""The hosts of `scripts/launch.py`, for the tests that can make namespaces."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest

from launches import hosts


def require_namespaces(*tools):
    for tool in ("unshare", "nsenter", "ip", *tools):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed.")
    trial = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"Namespaces are unavailable; they need root. {trial.stderr.strip()}")


class Network(ExitStack):
    """A coordinator's host, and one for each site. Each sees no data folder but its own."""

    COORDINATOR = "10.77.0.1"

    def __init__(self, folders):
        super().__init__()
        require_namespaces("nft")
        names = [folder.name for folder in folders]
        addresses = {name: f"10.77.0.{number}" for number, name in enumerate(["hub", *names], 1)}
        network = hosts.Network(self, addresses, isolated=names)
        self.coordinator, self.sites = network.hosts["hub"], {name: network.hosts[name] for name in names}
        self.cut, self.mend = network.cut, network.mend
        for name, host in network.hosts.items():
            for folder in folders:
                if folder.name != name:
                    host.run(f"mount -t tmpfs none '{folder}'")
