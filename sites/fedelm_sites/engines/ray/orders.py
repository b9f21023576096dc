"""What passes between a caller and its own driver and actors, on one host. None of it crosses the network.

The caller sends a `Node`, then a role. The driver answers each order with one result or one `FedelmError`,
and may send events before that.
"""

from dataclasses import dataclass, field
from pathlib import Path

from fedelm.events import Event

SITE_LABEL = "fedelm/site"
"""The node label that marks a site on a running cluster. Its value is the site's name."""

EVENTS_SOCKET = "events"
"""In the caller's private folder. Actors on this host report there."""


@dataclass(frozen=True, kw_only=True)
class Node:
    """The Ray node to start. The defaults make a head on loopback."""

    ip: str = "127.0.0.1"
    head: bool = True
    head_ip: str = "127.0.0.1"
    head_port: int = 0
    ports: tuple[int, ...] = ()
    tls_by_token: bool = False
    workers: int = 0
    """How many worker processes to start ahead."""
    labels: dict[str, str] = field(default_factory=dict)
    autoscaling_config: Path | None = None
    """For the head of `ray up`, which starts the other nodes from it."""


# The roles. Posts travel pickled, so that only the actor imports what reads tables.


@dataclass(frozen=True)
class Embed:
    actors: list[dict[str, bytes]]
    """The configs of each actor's sites, by name."""


@dataclass(frozen=True, kw_only=True)
class _Gathering:
    least: int | None = None
    wait: float = 0
    """After this many seconds, `least` sites are enough."""


@dataclass(frozen=True)
class AwaitSites(_Gathering):
    count: int
    names: tuple[str, ...] = ()
    """If there are any, the only sites that are taken."""


@dataclass(frozen=True)
class PlaceOnNodes(_Gathering):
    count: int | None
    config: bytes
    """For every node. In its path, `{site}` stands for the node's label."""
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class Serve:
    name: str
    config: bytes


@dataclass(frozen=True)
class Stand:
    """Be a node of a lasting cluster. The driver answers once it is, and again when it no longer is."""


Role = Embed | AwaitSites | PlaceOnNodes | Serve | Stand


# A coordinator's later orders. A request for the sites is plain bytes.


@dataclass(frozen=True)
class Rejoin:
    seconds: float


@dataclass(frozen=True)
class Present:
    pass


@dataclass(frozen=True)
class Seat:
    names: list[str]


@dataclass(frozen=True)
class Finish:
    complete: bool


# From a served site's actor


@dataclass(frozen=True)
class Closing(Event):
    """The run is complete, and the site is still scoring its model."""


@dataclass(frozen=True)
class Closed(Event):
    pass


@dataclass(frozen=True)
class NameTaken(Event):
    pass
