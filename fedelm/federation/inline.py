"""The engine whose sites live in the calling process."""

from collections.abc import Sequence

from fedelm.federation.site.responder import Responder
from fedelm.threads import cores, in_order


class InlineEngine:
    def __init__(self, responders: Sequence[Responder]) -> None:
        self.responders = responders
        self.sites = [responder.name for responder in responders]

    def exchange(self, request: bytes) -> list[bytes]:
        threads = min(cores(), len(self.responders))
        return list(in_order(lambda responder: responder.respond(request), self.responders, threads))
