"""The one door of a site: bytes in, bytes out. Policy, audit and masking all act here."""

import logging
import threading
from typing import Any, cast

from fedelm.errors import FedelmError, ProtocolError, SiteLostError
from fedelm.federation import wire
from fedelm.federation.masking import Masks
from fedelm.federation.messages import (
    PROTOCOL,
    Deliver,
    Describe,
    Done,
    Fault,
    Greeting,
    Hello,
    Peers,
    Pulse,
    Reply,
    Request,
    SumRequest,
    Sums,
)
from fedelm.federation.primitive import FAULTS
from fedelm.federation.site import Site

log = logging.getLogger("fedelm.site")
log.addHandler(logging.NullHandler())


class Gate:
    """What a site's host may do around each request. This one allows everything and records nothing."""

    def admit(self, request: Request, site: Site) -> None:
        """Raise `PolicyError` to refuse a request before any work is done."""

    def release(self, request: Request, sums: Sums, site: Site) -> None:
        """Raise `PolicyError` to keep sums from leaving."""

    def record(self, request: Request | None, sums: Sums | None, reply: Reply) -> None:
        """Called before any reply leaves. The request is None if it could not be read."""


class Responder:
    """Answers the protocol's requests for one site. Errors are logged, with their detail, at the site."""

    def __init__(self, name: str, site: Site, gate: Gate | None = None) -> None:
        self.name = name
        self._site = site
        self._gate = gate or Gate()
        self._masks: Masks | None = None
        self._met = False
        self._turn = threading.Lock()

    def pulse(self) -> Pulse:
        """Safe to call from another thread while `respond` works."""
        return Pulse(self._site.rows_read)

    def respond(self, data: bytes) -> bytes:
        """Whatever goes wrong with a request comes back as a `Fault`."""
        request, sums = None, None
        with self._turn:
            try:
                message = wire.decode(data)
                if not isinstance(message, Request):
                    raise ProtocolError("A site takes only requests.")
                request = message
                self._gate.admit(request, self._site)
                sums, reply = self._answer(request)
                encoded = wire.encode(reply)
            except Exception as error:
                sums, reply = None, self._fault(error)
                encoded = wire.encode(reply)
                # A failed request may leave the masks out of step with the peers', so the epoch is over.
                self._masks = None
            self._gate.record(request, sums, reply)
        return encoded

    def _answer(self, request: Request) -> tuple[Sums | None, Reply]:
        if isinstance(request, Hello):
            return None, self._greet(request)
        if self._masks is None:
            raise SiteLostError("It has restarted, and no longer holds this run's state.")
        if isinstance(request, Peers) == self._met:
            raise ProtocolError("The peers are announced once, straight after the greeting.")
        match request:
            case Peers(names, keys):
                if keys and len(keys) != len(names):
                    raise ProtocolError("The peers' names and keys differ in number.")
                if keys:
                    self._masks.meet(keys)
                self._met = True
            case Describe(columns):
                return None, self._site.describe(columns)
            case SumRequest():
                sums = self._site.sums(request)
                self._gate.release(request, sums, self._site)
                return sums, wire.share(sums, self._masks)
            case Deliver():
                self._site.forget()
        return None, Done()

    def _greet(self, hello: Hello) -> Greeting:
        if hello.protocol != PROTOCOL:
            raise ProtocolError(
                f"It speaks protocol {PROTOCOL} and the coordinator {hello.protocol}: "
                "install the same fedelm at both ends."
            )
        self._site.forget()
        self._masks, self._met = Masks(), False
        return Greeting(self.name, PROTOCOL, self._masks.public_key)

    def _fault(self, error: Exception) -> Fault:
        if isinstance(error, FedelmError):
            log.error("%s", f"{error} {error.detail}".strip())
            kind = next((kind for kind, cause in FAULTS.items() if isinstance(error, cause)), "run")
            return Fault(cast(Any, kind), str(error))
        # Another library's message may quote a cell, so only the error's type leaves.
        log.error("A request failed: %r", error, exc_info=error)
        if isinstance(error, MemoryError):
            return Fault("run", "It ran out of memory: lower --neurons.")
        return Fault(
            "run", f"A request failed with {type(error).__name__}; the site's own log has the detail."
        )
