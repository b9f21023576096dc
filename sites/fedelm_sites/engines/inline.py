"""Sites in the calling process."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from fedelm.events import Observer, RowsRead
from fedelm.federation.inline import InlineEngine
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import PULSE_SECONDS, sharing_host
from fedelm_sites.host import Post, open_site
from fedelm_sites.site_log import logging_to


class InlineConnection(InlineEngine):
    def rejoin(self, seconds: float) -> bool:
        return False


@contextmanager
def connect(posts: Sequence[Post], deployment: Deployment, observer: Observer) -> Iterator[InlineConnection]:
    responders = [open_site(sharing_host(post, len(posts)), observer) for post in posts]
    over = threading.Event()

    def report() -> None:
        reported = 0
        while not over.wait(PULSE_SECONDS):
            rows = sum(responder.pulse().rows_read for responder in responders)
            if rows != reported:
                observer(RowsRead(reported := rows))

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        with logging_to(observer):
            yield InlineConnection(responders)
    finally:
        over.set()
        reporter.join()
