"""The flags for `Deployment`."""

from pathlib import Path

from fedelm_cli.flags import Flag, Group
from fedelm_sites.deployment import Deployment, EngineName

_TITLE = "Sites and engines"
_ENGINE = Flag("engine", EngineName, "What carries the messages.", default=Deployment.engine)
_ADDRESS = Flag("address", str, "The coordinator's address, for sites on other hosts.", "HOST:PORT")

COORDINATOR = Group(
    _TITLE,
    _ENGINE,
    _ADDRESS,
    Flag("sites", int, "How many remote sites to wait for.", "N"),
    Flag("wait", float, "How long to wait for a lost site.", "SECONDS", default=f"{Deployment.wait:g}"),
    Flag("masking", bool, "Mask replies, so that only their total shows.", spelling="--masking/--no-masking"),
    Flag("authority", Path, "Flight: the folder of certificates.", "FOLDER", default=Deployment.authority),
)
"""For `coordinate` and `evaluate`."""

SITE = Group(
    _TITLE,
    _ENGINE,
    _ADDRESS,
    Flag("once", bool, "Exit after one run."),
    Flag("enrolment", Path, "Flight: the file that the coordinator issued to this site.", "FILE"),
)
"""For `serve-site`."""
