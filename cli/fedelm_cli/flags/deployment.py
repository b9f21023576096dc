"""The flags for `Deployment`."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from fedelm_cli.flags import Flag, Group
from fedelm_sites.deployment import Deployment, EngineName

_TITLE = "Sites and engines"
_ENGINE = Flag("engine", EngineName, "What carries the messages.", default=Deployment.engine)
_ADDRESS = Flag("address", str, "The coordinator's address, for sites on other hosts.", "HOST:PORT")
_HARDWARE = (
    Flag("device", str, "Where to pass over the rows.", "cpu|cuda|cuda:N", default=Deployment.device),
    Flag("cache_mb", int, "Memory for a robust loss's hidden outputs.", "MB", default=Deployment.cache_mb),
)
_RAY = (
    Flag("token_file", Path, "Ray: the cluster's secret.", "FILE", default="FEDELM_TOKEN or ~/.fedelm/token"),
    Flag("tls", Path, "Ray: use TLS, with this folder's cert.pem, key.pem and ca.pem.", "FOLDER"),
    Flag("ports", str, "Ray: the ports that this host listens on, for a firewall.", "FIRST-LAST"),
    Flag("node_address", str, "Ray: this host's IP address, if it has several.", "IP"),
)

COORDINATOR = Group(
    _TITLE,
    _ENGINE,
    _ADDRESS,
    Flag("sites", int, "How many remote sites to wait for.", "N"),
    Flag("site", list[str], "Take only the sites so named. Repeatable.", "NAME", convert=tuple),
    Flag("min_sites", int, "After --wait, go on with the sites that are there, if they are so many.", "K"),
    Flag("wait", float, "How long to wait for a lost site.", "SECONDS", default=f"{Deployment.wait:g}"),
    Flag("masking", bool, "Mask replies, so that only their total shows.", spelling="--masking/--no-masking"),
    *_HARDWARE,
    *_RAY,
    Flag("node_data", Path, "Ray: make each labelled node a site that reads this path there.", "PATH"),
    Flag("authority", Path, "Flight: the folder of certificates.", "FOLDER", default=Deployment.authority),
)
"""For the commands that ask the sites."""

SITE = Group(
    _TITLE,
    _ENGINE,
    _ADDRESS,
    Flag("once", bool, "Exit after one completed run."),
    *_HARDWARE,
    *_RAY,
    Flag("enrolment", Path, "Flight: the file that the coordinator issued to this site.", "FILE"),
)
"""For `serve-site`."""


def left_to_rank_zero(arguments: Sequence[str], failure: str) -> bool:
    """Under `mpirun`, one rank speaks for all, also when the arguments themselves could not be parsed."""
    from fedelm_sites.engines import handed_over

    mpi = "--engine=mpi" in arguments or ("--engine", "mpi") in pairwise(arguments)
    return handed_over("mpi" if mpi else None, failure)
