"""Where the sites are, and how to reach them."""

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from fedelm.errors import InputError, flag, require
from fedelm.options import MAX_SITES, check_choice

EngineName = Literal["ray", "mpi", "flight", "inline"]
Location = str | os.PathLike[str]

LEAST_PORTS = 10
"""A Ray node takes two ports for its services, and one for its driver and each actor, restarts included."""

HAS_RAY = find_spec("ray") is not None
NO_RAY = "Ray is not installed here (fedelm goes without it on Python 3.15, Intel macOS and Windows)"


@dataclass(frozen=True, kw_only=True)
class Deployment:
    engine: EngineName = "ray" if HAS_RAY else "inline"
    address: str | None = None
    """The coordinator's HOST:PORT. Without it, the sites are local files."""
    sites: int | None = None
    """How many remote sites to wait for."""
    site: tuple[str, ...] = ()
    """The names of the only sites that are to take part."""
    min_sites: int | None = None
    """After `wait`, go on with the sites that are there, if so many. A stream also takes newcomers."""
    wait: float = 300.0
    """Seconds to wait for a lost site."""
    masking: bool = True
    once: bool = False
    """A served site exits after one completed run."""
    device: str = "cpu"
    """Where this command's sites pass over their rows: `cpu`, `cuda` or `cuda:N`."""
    cache_mb: int = 1024
    """What a host's sites together may keep of H for a robust loss. They recompute the rest."""
    token_file: Path | None = None
    """Ray: the cluster's shared secret. By default FEDELM_TOKEN, or else ~/.fedelm/token."""
    tls: Path | None = None
    """Ray: a folder with this host's `cert.pem` and `key.pem`, and the `ca.pem` that all hosts share."""
    ports: str | None = None
    """Ray: FIRST-LAST, the ports that this host listens on. By default, any that are free."""
    node_address: str | None = None
    """Ray: this host's IP address. By default, the one that leads to the coordinator."""
    node_data: Path | None = None
    """Ray: place a site on each labelled node of a running cluster, reading this path on that node."""
    authority: Path = Path("fedelm-authority")
    """Flight: the coordinator's folder of certificates."""
    enrolment: Path | None = None
    """Flight: the file that the coordinator issued to this site."""

    def __post_init__(self) -> None:
        check_choice("--engine", self.engine, EngineName)
        require(
            HAS_RAY or not (self.engine == "ray" or (self.engine == "inline" and self.address)),
            f"{NO_RAY}. Use --engine flight across hosts, or --engine inline for local files.",
        )
        require(
            self.sites is None or 1 <= self.sites <= MAX_SITES, f"--sites must lie between 1 and {MAX_SITES}."
        )
        require(len(set(self.site)) == len(self.site), "--site names a site twice: name it once.")
        require(
            not self.site or self.sites in (None, len(self.site)),
            "--sites differs from the number of names in --site: leave it out.",
        )
        require(
            self.min_sites is None or 1 <= self.min_sites <= (self.sites or len(self.site) or MAX_SITES),
            "--min-sites must be at least 1, and at most --sites.",
        )
        require(self.wait >= 0, "--wait is a number of seconds, zero or more.")
        require(self.cache_mb >= 0, "--cache-mb must not be negative.")
        if self.address is not None:
            host_and_port(self.address)
            require(
                self.engine in ("ray", "flight"),
                f"--engine {self.engine} takes no --address: leave it out, or choose ray or flight.",
            )
        if self.ports is not None:
            port_range(self.ports)
        require(
            self.enrolment is None or self.engine == "flight",
            "--enrolment is for Flight: add --engine flight.",
        )
        for name in ("token_file", "tls", "ports", "node_address", "node_data"):
            require(
                getattr(self, name) is None or (self.engine == "ray" and self.address),
                f"{flag(name)} needs --engine ray and --address: add them, or leave it out.",
            )


def host_and_port(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", address)
    if not match or not 0 < int(match[3]) < 2**16:
        raise InputError(f"--address is HOST:PORT, like 10.0.0.1:6379, and {address!r} is not.")
    return match[1] or match[2], int(match[3])


def port_range(ports: str) -> range:
    match = re.fullmatch(r"([0-9]{4,5})-([0-9]{4,5})", ports)
    chosen = range(int(match[1]), int(match[2]) + 1) if match else range(0)
    require(
        len(chosen) >= LEAST_PORTS and chosen[0] >= 1024 and chosen[-1] < 2**16,
        f"--ports is a range of at least {LEAST_PORTS} ports from 1024 to 65535, like 7000-7019.",
    )
    return chosen
