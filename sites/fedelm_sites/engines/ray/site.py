"""A served site's end: join the cluster, keep the actor there, and join again whenever it is lost."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from fedelm.errors import RunError
from fedelm.events import Event, Notice, Observer, Stage
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import PULSE_SECONDS
from fedelm_sites.engines.ray import tls
from fedelm_sites.engines.ray.cluster import Cluster
from fedelm_sites.engines.ray.process import Complete, started

if TYPE_CHECKING:
    from fedelm_sites.hosting.config import SiteConfig

_UNREACHED = (
    "The head dropped this site, and probably cannot connect to it: open its --ports in the firewall."
)


def serve(config: SiteConfig, deployment: Deployment, observer: Observer) -> None:
    cluster = Cluster(deployment)
    if deployment.tls:
        tls.check_certificate(deployment.tls, None)
    if (token := cluster.token_file) and not token.exists():
        observer(Notice(f"There is no token in {token} yet: copy the coordinator's there.", warning=True))
    while True:
        observer(Stage(f"Waiting for the coordinator at {deployment.address}"))
        while not cluster.answers():
            time.sleep(PULSE_SECONDS)
        with started(cluster.node(head=False)) as driver:
            driver.send("serve", config.name, driver.put([replace(config, data=config.data.absolute())]))
            joined, member, scoring = False, True, False
            try:
                while member or scoring:
                    match driver.receive():
                        case Complete(scored=False):
                            joined = scoring = True
                        case Complete():
                            scoring = False
                            observer(Notice("The run is complete."))
                            if deployment.once:
                                return
                        case Event() as event:
                            observer(event)
                        case came_up:
                            joined, member = joined or came_up, False
                if not joined and cluster.answers():
                    observer(Notice(_UNREACHED, warning=True))
            except RunError as error:
                observer(Notice(f"Ray has stopped here, and will start again. {error.detail}", warning=True))
