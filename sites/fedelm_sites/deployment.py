"""Where the sites are, and how to reach them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

EngineName = Literal["ray", "mpi", "flight", "inline"]


@dataclass(frozen=True, kw_only=True)
class Deployment:
    engine: EngineName = "ray"
    address: str | None = None
    """The coordinator's HOST:PORT. Without it, the sites are local files."""
    sites: int | None = None
    """How many remote sites to wait for."""
    wait: float = 300.0
    """Seconds to wait for a lost site."""
    masking: bool = True
    once: bool = False
    """A served site exits after one run."""
    authority: Path = Path("fedelm-authority")
    """Flight: the coordinator's folder of certificates."""
    enrolment: Path | None = None
    """Flight: the file that the coordinator issued to this site."""
