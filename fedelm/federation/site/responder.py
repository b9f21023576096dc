"""The one door of a site: bytes in, bytes out. Policy, audit and masking all act here."""

import logging
import threading
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, cast

from fedelm.errors import FedelmError, ProtocolError, SiteLostError
from fedelm.federation.protocol import limits, wire
from fedelm.federation.protocol.catalogue import CATALOGUE, PROTOCOL, Request, declaration_of
from fedelm.federation.protocol.columns import Describe
from fedelm.federation.protocol.opening import Hello, Peers, Subset
from fedelm.federation.protocol.replies import FAULTS, Bundle, Done, Fault, Greeting, Reply
from fedelm.federation.protocol.review import Review
from fedelm.federation.protocol.scoring import Deliver
from fedelm.federation.protocol.streaming import DescribeNew
from fedelm.federation.site import forest, growth, review, rounds, scoring, statistics, study, units  # noqa: F401  (The handlers.)
from fedelm.federation.site.outlet import Outlet, Outlets
from fedelm.federation.site.private import mechanism  # noqa: F401
from fedelm.federation.site.site import Conversation, Site
from fedelm.federation.site.stream import following  # noqa: F401
from fedelm.tables.readers.partitions import without_values

log = logging.getLogger("fedelm.site")
log.addHandler(logging.NullHandler())

_decoded = lru_cache(maxsize=1)(wire.decode)
"""The sites of one process get the same bytes, and share the message, which nobody changes."""
_decoded_in_lane = lru_cache(maxsize=limits.MAX_LANES)(wire.decode)


@dataclass(frozen=True)
class Exchange:
    """A request and its reply, as messages and as the bytes that travel."""

    received: bytes
    request: Request | None
    """None if the bytes were not a request."""
    reply: Reply
    sent: bytes
    lane: int | None = None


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


@dataclass
class _Greeted:
    outlet: Outlet
    met: bool = False
    resting: bool = False


class Responder:
    """Answers the protocol's requests for one site. Errors are logged, with their detail, at the site."""

    def __init__(self, name: str, site: Site, *gates: Gate) -> None:
        self.name, self._site, self._gates = name, site, gates
        self._lanes: dict[int, Conversation] = {}
        self._turn = threading.Lock()

    @property
    def rows_read(self) -> int:
        """In the current pass. Safe to ask from another thread while `respond` works."""
        return self._site.rows_read

    def respond(self, data: bytes, outlets: Outlets | None = None) -> bytes:
        """Whatever goes wrong with a request comes back as a `Fault`.

        Local sites that are given the same new `outlets` in each exchange send one total.
        """
        with self._turn:
            return self._respond(bytes(data), outlets, None)

    def _respond(self, data: bytes, outlets: Outlets | None, lane: int | None) -> bytes:
        request = None
        try:
            message = (_decoded if lane is None else _decoded_in_lane)(data)
            if isinstance(message, Bundle) and lane is None:
                replies = (self._in_lane(part, outlets, at) for at, part in enumerate(message.lanes))
                return wire.encode(Bundle(tuple(replies)))
            if type(message) not in CATALOGUE:
                raise ProtocolError("A site takes only requests.")
            request = message
            if lane is None:
                self._lanes.clear()
            else:
                self._admit_in_lane(request)
            reply: Reply
            if isinstance(request, Hello):
                reply = self._greet(request, outlets, lane)
            else:
                reply = self._answer(request, data)
            sent = wire.encode(reply)
        except Exception as error:
            reply = self._fault(error, lane)
            sent = wire.encode(reply)
        try:
            for gate in self._gates:
                gate.record(Exchange(data, request, reply, sent, lane))
        except Exception as error:
            return wire.encode(self._fault(error, lane))
        return sent

    def _in_lane(self, data: bytes, outlets: Outlets | None, lane: int) -> bytes:
        if not data:
            return b""
        self._site.begin()
        self._site.conversation = self._lanes.get(lane, self._site.conversation)
        reply = self._respond(data, outlets, lane)
        self._lanes[lane] = self._site.conversation
        self._site.begin()
        return reply

    def _admit_in_lane(self, request: Request) -> None:
        """The lanes share the site's gates. So they serve one training, each under the grant of a subset."""
        if isinstance(request, Hello):
            fits = all(facts.intent in (None, request.intent) for facts, *_ in self._lanes.values())
        else:
            fits = type(request) not in (Peers, Deliver) and "train" in declaration_of(request).serves
        if not fits:
            raise ProtocolError("Conversations go in step only within one run, to leave out some sites.")

    def _answer(self, request: Request, data: bytes) -> Reply:
        if not (state := self._site.find(_Greeted)):
            raise SiteLostError("It has restarted, and no longer holds this run's state.")
        if isinstance(request, Peers) == state.met:
            raise ProtocolError("The peers are announced once, straight after the greeting.")
        if state.resting:
            if isinstance(request, Deliver):
                raise ProtocolError("A site that sits a conversation out takes no model from it.")
            return Done()
        for gate in self._gates:
            gate.admit(request)
        match request:
            case Subset(resting=resting) if self.name in resting:
                state.met = state.resting = True
            case Peers(names, keys):
                if self.name not in names:
                    raise ProtocolError("The list of peers lacks this site.")
                state.outlet.join(keys)
                state.met = True
            case Describe() | DescribeNew() | Review():
                return cast(Reply, self._released(request))
            case Deliver():
                self._site.begin()
            case _:
                return state.outlet.send(request, data, partial(self._released, request))
        return Done()

    def _released(self, request: Request) -> object:
        answer = self._site.answer(request)
        for gate in self._gates:
            gate.release(request, answer)
        return answer

    def _greet(self, hello: Hello, outlets: Outlets | None, lane: int | None) -> Greeting:
        if hello.protocol != PROTOCOL:
            raise ProtocolError(
                f"It speaks protocol {PROTOCOL} and the coordinator {hello.protocol}: "
                "install the same fedelm at both ends."
            )
        for gate in self._gates:
            gate.admit(hello)
        self._site.begin(hello.intent)
        if outlets is None:
            outlet = Outlet(shared=False)
        else:
            self._site.keep(outlet := outlets.get(lane) or outlets.setdefault(lane, Outlet(shared=True)))
        self._site.keep(_Greeted(outlet))
        key = outlet.masks.public_key
        refuses = tuple(rule for gate in self._gates for rule in gate.refuses)
        relies_on = next((gate.relies_on for gate in self._gates if gate.relies_on), None)
        return Greeting(self.name, PROTOCOL, key, refuses, relies_on)

    def _fault(self, error: Exception, lane: int | None) -> Fault:
        # The other sites may have answered. Were the request tried again, two totals could be compared.
        self._site.begin()
        if lane is None:
            self._lanes.clear()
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
