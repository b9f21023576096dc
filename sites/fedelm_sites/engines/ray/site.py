"""A served site's end: join the cluster, keep the actor there, and join again whenever it is lost."""

from __future__ import annotations

import pickle
import time
from dataclasses import replace
from typing import TYPE_CHECKING

from fedelm.errors import FedelmError, InputError, RunError
from fedelm.events import Event, Notice, Observer, Stage
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import PULSE_SECONDS
from fedelm_sites.engines.ray import credentials, network, orders, tls
from fedelm_sites.engines.ray.process import Driver, started

if TYPE_CHECKING:
    from fedelm_sites.hosting.config import SiteConfig


def serve(config: SiteConfig, deployment: Deployment, observer: Observer) -> None:
    role = orders.Serve(config.name, pickle.dumps(replace(config, data=config.data.absolute())))
    head, token = network.head_of(deployment), credentials.token_file(deployment)
    if deployment.tls:
        tls.check_certificate(deployment.tls, None)
    if token and not token.exists():
        observer(Notice(f"There is no token in {token} yet: copy the coordinator's there.", warning=True))
    while True:
        observer(Stage(f"Waiting for the coordinator at {deployment.address}"))
        while not network.head_answers(head, deployment):
            time.sleep(PULSE_SECONDS)
        node = network.planned(deployment, head, is_head=False)
        with started(node, credentials.credentials(deployment)) as driver:
            try:
                if _attend(driver, role, deployment, observer):
                    return
            except RunError as error:
                observer(Notice(f"Ray has stopped here, and will start again. {error.detail}", warning=True))


def _attend(driver: Driver, role: orders.Serve, deployment: Deployment, observer: Observer) -> bool:
    """Follow one stay in a cluster, and say whether the site's work is done."""
    driver.send(role)
    joined, member, closing = False, True, False
    while member or closing:
        match driver.receive():
            case True:
                joined = True
                observer(Stage(f"Serving as {role.name}"))
            case False:
                member = False
            case orders.Closing():
                joined = closing = True
            case orders.Closed():
                closing = False
                observer(Notice("The run is complete."))
                if deployment.once:
                    return True
            case orders.NameTaken():
                raise InputError(f"Another site is already called {role.name}: give this one its own --name.")
            case Event() as event:
                observer(event)
            case FedelmError() as error:
                raise error
    if not joined and network.head_answers(network.head_of(deployment), deployment):
        text = (
            "The head dropped this site, and probably cannot connect to it: open its --ports in the firewall."
        )
        observer(Notice(text, warning=True))
    return False
