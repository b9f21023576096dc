"""Hosts made of network and mount namespaces. They have no default route, and go when the test does."""

import shutil
import subprocess
from contextlib import ExitStack

import pytest


def require_namespaces(*tools):
    for tool in ("unshare", "nsenter", "ip", *tools):
        if not shutil.which(tool):
            pytest.skip(f"{tool} is not installed.")
    trial = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True, text=True)
    if trial.returncode:
        pytest.skip(f"Namespaces are unavailable; they need root. {trial.stderr.strip()}")


class Host:
    def __init__(self, stack):
        holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-c", "echo && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        stack.enter_context(holder).stdout.readline()
        self.id = holder.pid
        self.prefix = ["nsenter", f"--target={self.id}", "--net", "--mount", "--wd=."]
        self.run("ip link set lo up")

    def run(self, script):
        done = subprocess.run([*self.prefix, "sh", "-ec", script], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


class Network(ExitStack):
    """A coordinator's host, and one for each site. Each sees no data folder but its own."""

    COORDINATOR = "10.77.0.1"

    def __init__(self, folders):
        super().__init__()
        require_namespaces("nft")
        self.coordinator, self.sites = Host(self), {folder.name: Host(self) for folder in folders}
        self.coordinator.run(
            f"ip link add lan type bridge; ip addr add {self.COORDINATOR}/24 dev lan; ip link set lan up"
        )
        for number, (name, host) in enumerate(self.sites.items(), 2):
            self.coordinator.run(
                f"ip link add to-{name} type veth peer name wire netns {host.id};"
                f"ip link set to-{name} master lan up; bridge link set dev to-{name} isolated on"
            )
            host.run(f"ip addr add 10.77.0.{number}/24 dev wire; ip link set wire up")
        for name, host in [(None, self.coordinator), *self.sites.items()]:
            for folder in folders:
                if folder.name != name:
                    host.run(f"mount -t tmpfs none '{folder}'")

    def admit_only(self, host, ports):
        """A firewall that drops every inbound connection but those to these ports, such as `7000-7019`."""
        rules = ["iif lo accept", "ct state established,related accept"]
        rules += [f"tcp dport {{ {', '.join(ports)} }} accept"] if ports else []
        chain = f"type filter hook input priority 0; policy drop; {'; '.join(rules)};"
        host.run(f"nft 'add table inet wall; add chain inet wall input {{ {chain} }}'")

    def cut(self, site):
        """Packets vanish, and neither end is told."""
        self.coordinator.run(f"ip link set to-{site} nomaster")

    def mend(self, site):
        self.coordinator.run(f"ip link set to-{site} master lan; bridge link set dev to-{site} isolated on")
