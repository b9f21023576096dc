"""Sites in the calling process."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from fedelm.events import Notice, Observer
from fedelm.federation.inline import InlineEngine
from fedelm_sites.deployment import HAS_RAY, NO_RAY, Deployment
from fedelm_sites.engines import PULSE_SECONDS, sharing_host
from fedelm_sites.engines.reporter import Reporter
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.host import Host
from fedelm_sites.hosting.site_log import logging_to


class InlineConnection(InlineEngine):
    def rejoin(self, seconds: float) -> bool:
        return False


@contextmanager
def connect(
    configs: Sequence[SiteConfig], deployment: Deployment, observer: Observer
) -> Iterator[InlineConnection]:
    if not HAS_RAY and len(configs) > 1:
        observer(Notice(f"{NO_RAY}, so the sites take turns in this process. The model is the same."))
    over, reporter = threading.Event(), Reporter(observer)

    def report() -> None:
        while not over.wait(PULSE_SECONDS):
            reporter.rows_read(sum(host.rows_read for host in hosts))

    with ExitStack() as stack:
        shared = (sharing_host(config, len(configs)) for config in configs)
        hosts = [stack.enter_context(closing(Host(config, observer))) for config in shared]
        thread = threading.Thread(target=report, daemon=True)
        thread.start()
        stack.callback(thread.join)
        stack.callback(over.set)
        with logging_to(observer):
            yield InlineConnection(hosts, local=not any(config.served for config in configs))
