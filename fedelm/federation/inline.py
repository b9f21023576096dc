"""The engine whose sites live in the calling process."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from fedelm.federation.site.outlet import Outlets
from fedelm.threads import cores, in_order


class Responding(Protocol):
    name: str

    def respond(self, data: bytes, outlets: Outlets | None = None) -> bytes: ...


class InlineEngine:
    """Sites that are `local` have one owner, and so send one total."""

    def __init__(self, responders: Sequence[Responding], *, local: bool = False) -> None:
        self.responders, self._local = responders, local
        self.sites = [responder.name for responder in responders]

    def exchange(self, request: bytes) -> list[bytes]:
        return [reply for _, reply in self.arrivals(request)]

    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        threads, outlets = min(cores(), len(self.responders)), Outlets() if self._local else None
        return enumerate(in_order(lambda each: each.respond(request, outlets), self.responders, threads))
