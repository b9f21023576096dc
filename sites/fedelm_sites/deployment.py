"""Where the sites are, and how to reach them."""

import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from fedelm.errors import InputError, require
from fedelm.options import MAX_SITES
from fedelm.options.definition import Options, at_least, between, option
from fedelm.spelling import flag

EngineName = Literal["ray", "mpi", "flight", "inline"]
Location = str | os.PathLike[str]
End = Literal["coordinator", "site"]

ONLY_FOR: dict[End, tuple[str, ...]] = {
    "coordinator": ("sites", "site", "min_sites", "wait", "masking", "node_data", "authority"),
    "site": ("once", "enrolment"),
}

LEAST_PORTS = 10
"""A Ray node takes two ports for its services, and one for its driver and each actor, restarts included."""

HAS_RAY = find_spec("ray") is not None
NO_RAY = "Ray is not installed here (fedelm goes without it on Python 3.15, Intel macOS and Windows)"


@dataclass(frozen=True, kw_only=True)
class Deployment(Options, section="Sites and engines"):
    engine: EngineName = option("ray" if HAS_RAY else "inline", "What carries the messages.")
    address: str | None = option(None, "The coordinator's address, for sites on other hosts.", "HOST:PORT")
    sites: int | None = option(None, "How many remote sites to wait for.", "N", rule=between(1, MAX_SITES))
    site: tuple[str, ...] = option((), "Take only the sites so named.", "NAME")
    min_sites: int | None = option(
        None, "After --wait, go on with the sites that are there, if so many. A stream takes newcomers.", "K"
    )
    wait: float = option(300.0, "How long to wait for a lost site.", "SECONDS", rule=at_least(0))
    masking: bool = option(True, "Mask replies, so that only their total shows.")
    once: bool = option(False, "Exit after one completed run.")
    device: str = option("cpu", "Where to pass over the rows.", "cpu|cuda|cuda:N")
    cache_mb: int = option(
        1024, "A host's memory for a robust loss's hidden outputs.", "MB", rule=at_least(0)
    )
    token_file: Path | None = option(
        None, "Ray: the cluster's secret.", "FILE", shown="FEDELM_TOKEN or ~/.fedelm/token"
    )
    tls: Path | None = option(
        None, "Ray: your own cert.pem, key.pem and ca.pem.", "FOLDER", shown="made from the token"
    )
    plaintext: bool = option(False, "Ray: send the token and all else unencrypted.")
    ports: str | None = option(
        None, "Ray: the ports that this host listens on, for a firewall.", "FIRST-LAST"
    )
    node_address: str | None = option(None, "Ray: this host's IP address, if it has several.", "IP")
    node_data: Path | None = option(None, "Ray: make each labelled node a site that reads this path.", "PATH")
    authority: Path = option(Path("fedelm-authority"), "Flight: the folder of certificates.", "FOLDER")
    enrolment: Path | None = option(
        None, "Flight: the file that the coordinator issued to this site.", "FILE"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            HAS_RAY or not (self.engine == "ray" or (self.engine == "inline" and self.address)),
            f"{NO_RAY}. Use --engine flight across hosts, or --engine inline for local files.",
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
        require(
            not re.search(r"postgres[\w+]*:/", str(self.node_data)),
            "--node-data is a path, and goes through the head. For a database, run serve-site on each node.",
        )
        require(not (self.tls and self.plaintext), "--tls and --plaintext contradict each other: give one.")
        for name in ("token_file", "tls", "plaintext", "ports", "node_address", "node_data"):
            require(
                not getattr(self, name) or (self.engine == "ray" and self.address),
                f"{flag(name)} needs --engine ray and --address: add them, or leave it out.",
            )


AT_COORDINATOR = Deployment.without(*ONLY_FOR["site"])
AT_SITE = Deployment.without(*ONLY_FOR["coordinator"])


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
