"""The engine whose sites live in the calling process."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from fedelm.federation.site.outlet import Outlets
from fedelm.threads import cores, in_order

MANY_SITES, FEW_ROWS = 8, 2000
"""The work of many small sites is mostly Python's, and threads would only take turns at it, slowly."""


class Responding(Protocol):
    name: str

    @property
    def rows_read(self) -> int: ...

    def respond(self, data: bytes, outlets: Outlets | None = None) -> bytes: ...


class InlineEngine:
    """Sites that are `local` have one owner, and so send one total."""

    def __init__(self, responders: Sequence[Responding], *, local: bool = False, threads: int = 0) -> None:
        self.responders, self._local, self._threads = responders, local, threads or cores()
        self.sites = [responder.name for responder in responders]

    def exchange(self, request: bytes) -> list[bytes]:
        return [reply for _, reply in self.arrivals(request)]

    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        sites, outlets = len(self.responders), Outlets() if self._local else None
        small = sites > MANY_SITES and 0 < sum(each.rows_read for each in self.responders) < FEW_ROWS * sites
        threads = 1 if small else min(self._threads, sites)
        return enumerate(in_order(lambda each: each.respond(request, outlets), self.responders, threads))
