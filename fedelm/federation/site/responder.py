"""The one door of a site: bytes in, bytes out. Policy, audit and masking all act here."""

import logging
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, cast

from fedelm.errors import FedelmError, ProtocolError, SiteLostError
from fedelm.federation.protocol import limits, wire
from fedelm.federation.protocol.catalogue import CATALOGUE, PROTOCOL, Request
from fedelm.federation.protocol.columns import Describe
from fedelm.federation.protocol.masking import Masks
from fedelm.federation.protocol.opening import Hello, Peers, Subset
from fedelm.federation.protocol.replies import FAULTS, Done, Fault, Greeting, Reply
from fedelm.federation.protocol.review import Review
from fedelm.federation.protocol.scoring import Deliver
from fedelm.federation.protocol.streaming import DescribeNew
from fedelm.federation.site import forest, growth, review, rounds, scoring, statistics, study, units  # noqa: F401  (The handlers.)
from fedelm.federation.site.private import mechanism  # noqa: F401
from fedelm.federation.site.site import Site
from fedelm.federation.site.stream import following  # noqa: F401
from fedelm.tables.readers.partitions import without_values

log = logging.getLogger("fedelm.site")
log.addHandler(logging.NullHandler())

_decoded = lru_cache(maxsize=1)(wire.decode)
"""The sites of one process get the same bytes, and share the message, which nobody changes."""


@dataclass(frozen=True)
class Exchange:
    """A request and its reply, as messages and as the bytes that travel."""

    received: bytes
    request: Request | None
    """None if the bytes were not a request."""
    reply: Reply
    sent: bytes


class Gate:
    """What a site's host may do around each request. This one allows everything and records nothing."""

    refuses: tuple[str, ...] = ()
    """The rules that are false here, which the site announces."""
    relies_on: int | None = None
    """Under a privacy budget, the most sites whose noise it will count on. It announces this too."""

    def admit(self, request: Request) -> None:
        """Raise `PolicyError` to refuse a request before any work is done."""

    def release(self, request: Request, answer: object) -> None:
        """Raise `PolicyError` to keep an answer from leaving."""

    def record(self, exchange: Exchange) -> None:
        """Called before any reply leaves. If it raises, a `Fault` leaves instead."""


class Responder:
    """Answers the protocol's requests for one site. Errors are logged, with their detail, at the site."""

    def __init__(self, name: str, site: Site, gate: Gate | None = None) -> None:
        self.name = name
        self._site = site
        self._gate = gate or Gate()
        self._masks: Masks | None = None
        self._met = self._resting = False
        self._turn = threading.Lock()

    @property
    def rows_read(self) -> int:
        """In the current pass. Safe to ask from another thread while `respond` works."""
        return self._site.rows_read

    def respond(self, data: bytes) -> bytes:
        """Whatever goes wrong with a request comes back as a `Fault`."""
        request = None
        with self._turn:
            try:
                message = _decoded(bytes(data))
                if type(message) not in CATALOGUE:
                    raise ProtocolError("A site takes only requests.")
                request = message
                reply = self._greet(request) if isinstance(request, Hello) else self._answer(request, data)
                sent = wire.encode(reply)
            except Exception as error:
                reply = self._fault(error)
                sent = wire.encode(reply)
            try:
                self._gate.record(Exchange(data, request, reply, sent))
            except Exception as error:
                return wire.encode(self._fault(error))
            return sent

    def _answer(self, request: Request, data: bytes) -> Reply:
        if self._masks is None:
            raise SiteLostError("It has restarted, and no longer holds this run's state.")
        if isinstance(request, Peers) == self._met:
            raise ProtocolError("The peers are announced once, straight after the greeting.")
        if self._resting:
            if isinstance(request, Deliver):
                raise ProtocolError("A site that sits a conversation out takes no model from it.")
            return Done()
        self._gate.admit(request)
        match request:
            case Subset(resting=resting) if self.name in resting:
                self._met = self._resting = True
            case Peers(names, keys):
                if self.name not in names:
                    raise ProtocolError("The list of peers lacks this site.")
                if keys:
                    self._masks.meet(keys)
                self._met = True
            case Describe() | DescribeNew() | Review():
                description: Reply = self._site.answer(request)
                self._gate.release(request, description)
                return description
            case Deliver():
                self._end()
            case _:
                # A reply can grow with the square of its request.
                limits.check_size("Share", sum(wire.sizes(request).values()))
                sums = self._site.answer(request)
                self._gate.release(request, sums)
                self._masks.bind(data)
                return wire.share(request, sums, self._masks)
        return Done()

    def _greet(self, hello: Hello) -> Greeting:
        if hello.protocol != PROTOCOL:
            raise ProtocolError(
                f"It speaks protocol {PROTOCOL} and the coordinator {hello.protocol}: "
                "install the same fedelm at both ends."
            )
        self._gate.admit(hello)
        self._site.begin(hello.intent)
        self._masks, self._met, self._resting = Masks(), False, False
        return Greeting(self.name, PROTOCOL, self._masks.public_key, self._gate.refuses, self._gate.relies_on)

    def _end(self) -> None:
        self._masks = None
        self._site.begin()

    def _fault(self, error: Exception) -> Fault:
        # The other sites may have answered. Were the request tried again, two totals could be compared.
        self._end()
        return fault_of(error, self.name)


def fault_of(error: Exception, site: str) -> Fault:
    """Log an error in full, and return what may leave the site."""
    if isinstance(error, FedelmError):
        log.error(
            "%s", f"{error.message} {error.detail}".strip(), extra={"site": site, "detail": error.detail}
        )
        kind = next((kind for kind, cause in FAULTS.items() if isinstance(error, cause)), "run")
        text = "".join(char if char.isprintable() else " " for char in error.message[: limits.MAX_TEXT])
        return Fault(cast(Any, kind), without_values(text))
    # Another library's message may quote a cell, so only the error's type leaves.
    log.error(
        "A request failed: %r",
        error,
        exc_info=error,
        extra={"site": site, "detail": f"A request failed: {error!r}"},
    )
    if isinstance(error, MemoryError):
        return Fault("run", "It ran out of memory: lower --neurons.")
    return Fault("run", f"A request failed with {type(error).__name__}; the site's own log has the detail.")
