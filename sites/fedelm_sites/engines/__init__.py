"""The engines that carry requests to the sites and replies back.

Each is a module, or a package, named after `--engine` and imported only when chosen. It offers:

    connect(posts: Sequence[Post], deployment, observer) -> a context manager of a `Connection`
    serve(post: Post, deployment, observer) -> None

`posts` are the local files, and are empty when the sites are remote. A run is complete when the block of
`connect` ends without an error.
"""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from importlib import import_module
from typing import Protocol

from fedelm.events import Observer
from fedelm.federation.primitive import Engine
from fedelm_sites.deployment import Deployment
from fedelm_sites.host import Post

PULSE_SECONDS = 0.5
SILENCE_SECONDS = 10.0
"""A site that gives no sign of life for this long is lost. A slow one still sends its pulse."""


class Connection(Engine, Protocol):
    def rejoin(self, seconds: float) -> bool:
        """After a `SiteLostError`, wait for the same sites to be back. No stale reply may arrive later."""


class EngineModule(Protocol):
    def connect(
        self, posts: Sequence[Post], deployment: Deployment, observer: Observer
    ) -> AbstractContextManager[Connection]: ...

    def serve(self, post: Post, deployment: Deployment, observer: Observer) -> None: ...


def named(engine: str) -> EngineModule:
    return import_module(f"{__name__}.{engine}")


def coordinator(engine: object) -> AbstractContextManager[None]:
    """Around all of a coordinator's work, checks included, since `mpirun` starts it on every rank."""
    return import_module(f"{__name__}.mpi").coordinator() if engine == "mpi" else nullcontext()


def site(engine: object) -> AbstractContextManager[None]:
    """Around all of a served site's work, since an MPI job hangs on a rank that fails in silence."""
    return import_module(f"{__name__}.mpi").site() if engine == "mpi" else nullcontext()


def sharing_host(post: Post, sites: int) -> Post:
    """The post with its part of a host that this many sites share."""
    resources = post.resources
    return replace(post, resources=replace(resources, threads=max(1, resources.threads // sites)))
