"""The coordinator's end."""

from __future__ import annotations

import pickle
import shlex
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from fedelm.errors import InputError, RunError, require
from fedelm.events import Notice, Observer, Stage
from fedelm.threads import cores
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import PULSE_SECONDS, sharing_host
from fedelm_sites.engines.ray.cluster import TOKEN_VARIABLE, Cluster, make_token
from fedelm_sites.engines.ray.process import MAX_LOCAL_ACTORS, SITE_LABEL, Driver, Node, started
from fedelm_sites.engines.roster import Roster

if TYPE_CHECKING:
    from fedelm_sites.hosting.config import SiteConfig

START_SECONDS = 100.0


class RayRoster(Roster):
    def __init__(self, driver: Driver, deployment: Deployment, observer: Observer) -> None:
        super().__init__(deployment, observer)
        self.ask = partial(driver.ask, observer=observer)

    def alive(self) -> list[str]:
        return list(self.ask("alive"))

    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        return enumerate(self.ask("exchange", self.sites, request))

    def rejoin(self, seconds: float) -> bool:
        """After a loss, even the sound sites need a moment to show life anew."""
        return super().rejoin(max(seconds, 4 * PULSE_SECONDS))

    def finish(self, *, complete: bool) -> None:
        """The run's outcome stands, even if the served sites cannot be told of it."""
        if not self._deployment.node_data:
            with suppress(RunError):
                self.ask("finish", self.sites, complete)


def connect(
    configs: Sequence[SiteConfig], deployment: Deployment, observer: Observer
) -> AbstractContextManager[RayRoster]:
    return (_on_cluster if deployment.address else _embedded)(configs, deployment, observer)


@contextmanager
def _embedded(
    configs: Sequence[SiteConfig], deployment: Deployment, observer: Observer
) -> Iterator[RayRoster]:
    count, sites = min(len(configs), cores(), MAX_LOCAL_ACTORS), len(configs)
    placed = [replace(sharing_host(config, sites), data=config.data.absolute()) for config in configs]
    observer(Stage("Starting the sites"))
    with started(Node(workers=count)) as driver:
        roster = RayRoster(driver, deployment, observer)
        for actor in range(count):
            own = [config for index, config in enumerate(placed) if index * count // sites == actor]
            roster.ask("embed", [config.name for config in own], driver.put(own))
        roster.sites = [config.name for config in configs]
        if not roster.rejoin(START_SECONDS):
            raise RunError(
                "Ray could not start the sites' processes: free some memory, or use --engine inline."
            )
        yield roster


@contextmanager
def _on_cluster(
    configs: Sequence[SiteConfig], deployment: Deployment, observer: Observer
) -> Iterator[RayRoster]:
    running, token = (cluster := Cluster(deployment)).answers(), cluster.token_file
    require(
        running or not configs,
        f"--node-data needs a running Ray cluster, and none answers at {deployment.address}: start it first.",
    )
    if token and not token.exists() and not running:
        make_token(token)
        observer(Notice(f"Made a new token in {token}."))
    node = cluster.node(head=not running)
    if running:
        observer(Notice(f"Joining the Ray cluster at {deployment.address}."))
    if not configs:
        command = ["fedelm", "serve-site", "DATA", "--address", str(deployment.address)]
        command += ["--token-file", str(token)] if token else []
        command += (
            ["--tls", str(deployment.tls)] if deployment.tls else ["--plaintext"] * deployment.plaintext
        )
        needs = f"a copy of {token}" if token else f"the same {TOKEN_VARIABLE}"
        observer(Notice(f"On each site's host, with {needs}, run:\n  {shlex.join(command)}"))
    observer(Stage("Waiting for the sites"))
    with started(node) as driver:
        roster = RayRoster(driver, deployment, observer)
        labelled = roster.ask("watch", pickle.dumps(configs[0]) if configs else None)
        places = deployment.sites or labelled
        require(places, f"No node is a site: start each with `ray start --labels={SITE_LABEL}=NAME`.")
        require(
            deployment.site or labelled <= places,
            f"{labelled} nodes are labelled as sites: give --sites {labelled}.",
        )
        roster.gather(places)
        try:
            yield roster
        except InputError:
            # On a cluster that lives on, the next run has to see the file as it is once mended.
            roster.finish(complete=False)
            raise
        roster.finish(complete=True)
