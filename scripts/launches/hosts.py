"""Hosts made of namespaces. They have no default route, and go when their maker does."""

import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path


class Host:
    """With `sealed`, it also has its own name and processes, which all end with it."""

    def __init__(self, stack: ExitStack, *, sealed: bool = False) -> None:
        spaces = ["--net", "--mount", *(["--uts", "--ipc"] * sealed)]
        processes = ["--pid", "--fork", "--mount-proc"] * sealed
        # The shell stays, to reap the host's orphans.
        command = ["unshare", *spaces, *processes, "sh", "-c", "echo; cat; exit"]
        holder = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        if not (holder.stdout and holder.stdout.readline()):
            raise PermissionError("Namespaces need root.")
        self.id = holder.pid
        inside = [f"--pid=/proc/{self.id}/ns/pid_for_children"] * sealed
        self.prefix = ["nsenter", f"--target={self.id}", *spaces, *inside, "--wd=."]
        self.run("ip link set lo up")

    def run(self, script: str) -> str:
        done = subprocess.run([*self.prefix, "sh", "-ec", script], capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{script}\n{done.stderr}")
        return done.stdout

    def path(self, path: str | Path) -> Path:
        """Where one of the host's files can be reached from outside."""
        return Path(f"/proc/{self.id}/root{path}")

    def unrouted(self) -> int:
        """How often something here has aimed at an address outside the network."""
        names, counts = (line.split() for line in self.run("grep ^Ip: /proc/net/snmp").splitlines())
        return int(counts[names.index("OutNoRoutes")])

    def admit_only(self, ports: Sequence[str]) -> None:
        """A firewall that drops every inbound connection but those to these ports, such as `7000-7019`."""
        rules = ["iif lo accept", "ct state established,related accept"]
        rules += [f"tcp dport {{ {', '.join(ports)} }} accept"] if ports else []
        chain = f"type filter hook input priority 0; policy drop; {'; '.join(rules)};"
        self.run(f"nft 'add table inet wall; add chain inet wall input {{ {chain} }}'")


class Network:
    """Named hosts on one switch. Those that are `isolated` cannot reach one another."""

    def __init__(
        self,
        stack: ExitStack,
        addresses: Mapping[str, str],
        *,
        sealed: bool = False,
        isolated: Sequence[str] = (),
    ) -> None:
        self.addresses, self._isolated = addresses, isolated
        self._switch = Host(stack)
        self._switch.run("ip link add lan type bridge; ip link set lan up")
        self.hosts = {name: Host(stack, sealed=sealed) for name in addresses}
        for name, host in self.hosts.items():
            self._switch.run(f"ip link add to-{name} up type veth peer name wire netns {host.id}")
            self.mend(name)
            host.run(f"ip addr add {addresses[name]}/24 dev wire; ip link set wire up")

    def cut(self, name: str) -> None:
        """Packets vanish, and neither end is told."""
        self._switch.run(f"ip link set to-{name} nomaster")

    def mend(self, name: str) -> None:
        isolated = "on" if name in self._isolated else "off"
        self._switch.run(
            f"ip link set to-{name} master lan; bridge link set dev to-{name} isolated {isolated}"
        )

    def throttle(self, name: str, rate: str) -> None:
        """All that talk to this host share the rate, each way. A packet that would wait a second is lost."""
        for host, device in (self._switch, f"to-{name}"), (self.hosts[name], "wire"):
            host.run(f"tc qdisc replace dev {device} root tbf rate {rate} burst 4kb latency 1s")
