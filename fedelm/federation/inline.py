"""The engine whose sites live in the calling process."""

from collections.abc import Iterator, Sequence

from fedelm.federation.site.responder import Responder
from fedelm.threads import cores, in_order


class InlineEngine:
    def __init__(self, responders: Sequence[Responder]) -> None:
        self.responders = responders
        self.sites = [responder.name for responder in responders]

    def exchange(self, request: bytes) -> list[bytes]:
        return [reply for _, reply in self.arrivals(request)]

    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        threads = min(cores(), len(self.responders))
        return enumerate(in_order(lambda responder: responder.respond(request), self.responders, threads))
