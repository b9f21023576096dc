"""The one primitive: broadcast a request, and get back the sum of the sites' replies."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol, TypeVar

from fedelm.errors import ProtocolError, require
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import CATALOGUE, declaration_of
from fedelm.federation.protocol.messages import (
    FAULTS,
    PROTOCOL,
    Done,
    Fault,
    Greeting,
    Hello,
    Peers,
    Request,
    Share,
)
from fedelm.optim.rounds import S, SumRequest
from fedelm.options import MAX_SITES

R = TypeVar("R")


class Engine(Protocol):
    """Carries bytes to a fixed set of sites and back. It holds no mathematics."""

    @property
    def sites(self) -> Sequence[str]:
        """The sites' names."""

    def exchange(self, request: bytes) -> Sequence[bytes]:
        """Hand the request to every site's `Responder`, and return the replies in the order of `sites`.

        Raises `SiteLostError` when a site dies, hangs or loses its link.
        """


class Federation:
    """The coordinator's view of the sites. `begin` opens an epoch; the counts run on across epochs."""

    def __init__(self, engine: Engine, *, masked: bool = True) -> None:
        self._engine = engine
        self.sites = tuple(engine.sites)
        require(1 <= len(self.sites) <= MAX_SITES, f"A run takes between 1 and {MAX_SITES} sites.")
        self.masked = masked and len(self.sites) > 1
        self.exchanges = 0
        self.bytes_received: Counter[str] = Counter()
        self.revealed: set[str] = set()
        self._refusals: dict[str, str] = {}

    def begin(self) -> None:
        """Have every site drop its state and make new keys."""
        greetings = self.ask(Hello(PROTOCOL), Greeting)
        self._refusals = {rule: site for site, greeting in greetings.items() for rule in greeting.refuses}
        keys = tuple(greeting.public_key for greeting in greetings.values())
        self.ask(Peers(self.sites, keys if self.masked else ()), Done)

    def refusal(self, kind: type) -> str | None:
        """If a site has said that it will refuse this kind of request, which site and by which rule."""
        rule = CATALOGUE[kind].rule
        return (
            f"The rule `{rule}` of site {self._refusals[rule]} is not set to true"
            if rule in self._refusals
            else None
        )

    def total(self, request: SumRequest[S]) -> S:
        shares, sizes, entry = self.ask(request, Share), wire.sizes(request), declaration_of(request)
        for site, share in shares.items():
            if {name: len(data) for name, data in share.fields.items()} != sizes:
                raise ProtocolError(f"Site {site} sent a reply of the wrong shape: check its fedelm version.")
        self.revealed |= {f"{entry.name}.{name}" for name in entry.extras_of(request)}
        return wire.total(request, list(shares.values()))

    def ask(self, request: Request, expected: type[R]) -> dict[str, R]:
        """Each site's own reply, by name."""
        replies = self._engine.exchange(wire.encode(request))
        self.exchanges += 1
        self.bytes_received[wire.name_of(request)] += sum(map(len, replies))
        return {site: _opened(site, data, expected) for site, data in zip(self.sites, replies, strict=True)}


def _opened(site: str, data: bytes, expected: type[R]) -> R:
    try:
        reply = wire.decode(data)
    except ProtocolError as error:
        raise ProtocolError(f"Site {site}: {error.message}") from None
    if isinstance(reply, Fault):
        fault = FAULTS[reply.kind](f"Site {site}: {reply.message}")
        fault.site = site
        raise fault
    if not isinstance(reply, expected):
        raise ProtocolError(f"Site {site} sent {type(reply).__name__} where {expected.__name__} was due.")
    return reply
