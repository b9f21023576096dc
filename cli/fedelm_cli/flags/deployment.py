"""The flags for `Deployment`."""

from pathlib import Path

from fedelm_cli.flags import Flag, Group
from fedelm_sites.deployment import Deployment, EngineName

_TITLE = "Sites and engines"
_ENGINE = Flag("engine", EngineName, "What carries the messages.", default=Deployment.engine)
_ADDRESS = Flag("address", str, "The coordinator's address, for sites on other hosts.", "HOST:PORT")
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
    Flag("wait", float, "How long to wait for a lost site.", "SECONDS", default=f"{Deployment.wait:g}"),
    Flag("masking", bool, "Mask replies, so that only their total shows.", spelling="--masking/--no-masking"),
    *_RAY,
    Flag("node_data", Path, "Ray: make each labelled node a site that reads this path there.", "PATH"),
    Flag("authority", Path, "Flight: the folder of certificates.", "FOLDER", default=Deployment.authority),
)
"""For `coordinate` and `evaluate`."""

SITE = Group(
    _TITLE,
    _ENGINE,
    _ADDRESS,
    Flag("once", bool, "Exit after one completed run."),
    *_RAY,
    Flag("enrolment", Path, "Flight: the file that the coordinator issued to this site.", "FILE"),
)
"""For `serve-site`."""
