"""The engines that carry requests to the sites and replies back.

Each is a module, or a package, named after `--engine` and imported only when chosen. It offers:

    connect(configs, deployment, observer) -> a context manager of a `Connection`
    serve(config: SiteConfig, deployment, observer) -> None

`configs` are the local files, and are empty when the sites are remote; with `node_data`, one stands for
every node's. A run is complete when the block of `connect` ends without an error.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Protocol

from fedelm.errors import InputError
from fedelm.threads import cores

# Ray's driver imports this package, and starts a second sooner without SciPy and Arrow.
if TYPE_CHECKING:
    from fedelm.events import Observer
    from fedelm_sites.deployment import Deployment
    from fedelm_sites.hosting.config import SiteConfig

PULSE_SECONDS = 0.5
SILENCE_SECONDS = 10.0
"""A site that gives no sign of life for this long is lost. A slow one still sends its pulse."""


class Connection(Protocol):
    """A `fedelm.federation.coordinator.federation.Engine` that can get its sites back."""

    @property
    def sites(self) -> Sequence[str]: ...

    def arrivals(self, request: bytes) -> Iterable[tuple[int, bytes]]: ...

    def rejoin(self, seconds: float) -> bool:
        """After a `SiteLostError`, wait for the same sites to be back. No stale reply may arrive later."""


class EngineModule(Protocol):
    def connect(
        self, configs: Sequence[SiteConfig], deployment: Deployment, observer: Observer
    ) -> AbstractContextManager[Connection]: ...

    def serve(self, config: SiteConfig, deployment: Deployment, observer: Observer) -> None: ...


def named(engine: str) -> EngineModule:
    return import_module(f"{__name__}.{engine}")


def divert_site_ranks(engine: object) -> None:
    """`mpirun` starts the coordinator's command on every rank, and only rank 0 returns from here."""
    if engine == "mpi":
        import_module(f"{__name__}.mpi").divert_site_ranks()


def reporting_failure(engine: object, observer: Observer) -> AbstractContextManager[None]:
    """Around all of a served site's work, since an MPI job hangs on a rank that fails in silence."""
    return import_module(f"{__name__}.mpi").reporting_failure(observer) if engine == "mpi" else nullcontext()


def handed_over(engine: object, failure: str) -> bool:
    """For a command that fails before it calls this package. True if MPI's rank 0 will report the failure.

    A rank that exited without joining its job would leave the others waiting for ever.
    """
    with suppress(InputError):
        return engine == "mpi" and import_module(f"{__name__}.mpi").hand_over(failure)
    return False


def sharing_host(config: SiteConfig, sites: int) -> SiteConfig:
    """The config with its part of this host, which that many sites share."""
    threads, cache_bytes = max(1, cores() // sites), config.resources.cache_bytes // sites
    return replace(config, resources=replace(config.resources, threads=threads, cache_bytes=cache_bytes))
