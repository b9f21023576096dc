"""The coordinator's end."""

from __future__ import annotations

import pickle
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from fedelm.errors import InputError, RunError, require
from fedelm.events import Notice, Observer, Stage
from fedelm.threads import cores
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import sharing_host
from fedelm_sites.engines.ray import credentials, network, orders
from fedelm_sites.engines.ray.process import Driver, started

if TYPE_CHECKING:
    from fedelm_sites.hosting.config import SiteConfig

MAX_LOCAL_ACTORS = 4
"""Each is a process of some 120 MB. Its sites work on threads, so a few actors still fill every core."""


class RayConnection:
    def __init__(self, driver: Driver, role: orders.Role, observer: Observer) -> None:
        self._driver, self._observer = driver, observer
        self._served = isinstance(role, orders.AwaitSites)
        self.sites: list[str] = driver.ask(role, observer)

    def exchange(self, request: bytes) -> list[bytes]:
        return list(self._driver.ask(request, self._observer))

    def rejoin(self, seconds: float) -> bool:
        return bool(self._driver.ask(orders.Rejoin(seconds), self._observer))

    def present(self) -> list[str]:
        return list(self._driver.ask(orders.Present(), self._observer))

    def seat(self, names: Sequence[str]) -> None:
        self.sites = self._driver.ask(orders.Seat(list(names)), self._observer)

    def finish(self, *, complete: bool) -> None:
        """The run's outcome stands, even if the sites cannot be told of it."""
        if self._served:
            with suppress(RunError):
                self._driver.ask(orders.Finish(complete), self._observer)


@contextmanager
def connect(
    configs: Sequence[SiteConfig], deployment: Deployment, observer: Observer
) -> Iterator[RayConnection]:
    role: orders.Role
    if deployment.address:
        node, secrets = _on_cluster(deployment, observer)
        role = orders.AwaitSites(deployment.sites or 0, deployment.site)
        if deployment.node_data:
            role = orders.PlaceOnNodes(deployment.sites, pickle.dumps(configs[0]), deployment.site)
        role = replace(role, least=deployment.min_sites, wait=deployment.wait)
        observer(Stage("Waiting for the sites"))
    else:
        role = _embedded(configs)
        node, secrets = orders.Node(workers=len(role.actors)), credentials.throwaway()
        observer(Stage("Starting the sites"))
    with started(node, secrets) as driver:
        connection = RayConnection(driver, role, observer)
        try:
            yield connection
        except InputError:
            # On a cluster that lives on, the next run has to see the file as it is once mended.
            connection.finish(complete=False)
            raise
        connection.finish(complete=True)


def _embedded(configs: Sequence[SiteConfig]) -> orders.Embed:
    count = min(len(configs), cores(), MAX_LOCAL_ACTORS)
    actors: list[dict[str, bytes]] = [{} for _ in range(count)]
    for index, config in enumerate(configs):
        placed = replace(sharing_host(config, len(configs)), data=config.data.absolute())
        actors[index * count // len(configs)][config.name] = pickle.dumps(placed)
    return orders.Embed(actors)


def _on_cluster(deployment: Deployment, observer: Observer) -> tuple[orders.Node, dict[str, str]]:
    head = network.head_of(deployment)
    running = network.head_answers(head, deployment)
    require(
        running or not deployment.node_data,
        f"--node-data needs a running Ray cluster, and none answers at {deployment.address}: start it first.",
    )
    node = network.planned(deployment, head, is_head=not running)
    token = credentials.token_file(deployment)
    if token and not token.exists() and not running:
        credentials.make_token(token)
        observer(Notice(f"Made a new token in {token}."))
    secrets = credentials.credentials(deployment)
    if running:
        observer(Notice(f"Joining the Ray cluster at {deployment.address}."))
    if not deployment.node_data:
        observer(Notice(_invitation(deployment)))
    return node, secrets


def _invitation(deployment: Deployment) -> str:
    token = credentials.token_file(deployment)
    command = ["fedelm", "serve-site", "DATA", "--address", str(deployment.address)]
    command += ["--token-file", str(token)] if token else []
    command += ["--tls", str(deployment.tls)] if deployment.tls else []
    command += ["--plaintext"] if deployment.plaintext else []
    needs = f"a copy of {token}" if token else f"the same {credentials.TOKEN_VARIABLE}"
    return f"On each site's host, with {needs}, run:\n  {shlex.join(command)}"
