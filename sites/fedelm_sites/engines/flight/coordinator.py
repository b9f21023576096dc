"""The coordinator's end: a Flight server that knows each caller by its certificate."""

import shlex
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import flight

from fedelm.errors import InputError, require
from fedelm.events import Notice, Observer, Stage
from fedelm.formats.codec import UNDECODABLE
from fedelm_sites.deployment import Deployment, host_and_port
from fedelm_sites.engines.certificates import pem
from fedelm_sites.engines.flight import calls
from fedelm_sites.engines.flight.enrolment import Authority, expired, name_in
from fedelm_sites.engines.flight.roster import GRACE_SECONDS, FlightRoster, Seat
from fedelm_sites.hosting.config import SiteConfig


@contextmanager
def connect(
    configs: Sequence[SiteConfig], deployment: Deployment, observer: Observer
) -> Iterator[FlightRoster]:
    address, places = deployment.address, deployment.sites
    assert address and places
    authority = Authority(deployment.authority)
    enrolled = len(authority.sites)
    require(
        enrolled >= places,
        f"--sites is {places}, and {deployment.authority} holds {enrolled} with a current certificate: "
        "run `fedelm enrol NAME` for the others, or lower --sites.",
    )
    for name in deployment.site:
        require(name in authority.sites, f"--site names {name!r}, which is not enrolled: check the name.")
    roster = FlightRoster(deployment, observer)
    server, complete = _listen(address, CallHandler(authority, roster, observer)), False
    try:
        observer(Stage(f"Waiting for {places} site{'s' * (places > 1)}"))
        command = f"fedelm serve-site DATA --engine flight --address {shlex.quote(_public(address))}"
        observer(Notice(f"At each site, run: {command} --enrolment FILE"))
        roster.gather(places)
        yield roster
        complete = True
    finally:
        try:
            roster.dismiss(complete)
        finally:
            # gRPC waits for every connection to close, and one over a cut link never does. Unlike `shutdown`,
            # `__exit__` also keeps pyarrow from waiting again as the interpreter exits.
            closing = threading.Thread(target=server.__exit__, args=(None, None, None), daemon=True)
            closing.start()
            closing.join(GRACE_SECONDS)


class CallHandler:
    """Checks a call and its caller, and passes it to the roster."""

    def __init__(self, authority: Authority, roster: FlightRoster, observer: Observer) -> None:
        self.authority, self._roster, self._observer = authority, roster, observer
        self._reported: set[tuple[bytes, calls.Reason]] = set()

    def take(self, identity: bytes, action: str, data: memoryview, hung_up: Callable[[], bool]) -> bytes:
        answer: calls.Answer = calls.Refusal("version")
        if action == calls.ACTION:
            try:
                answer = self._answer(identity, data, hung_up)
            except UNDECODABLE:
                answer = calls.Refusal("malformed")
                if seat := self._roster.seat_of(identity):
                    self._roster.garble(seat)
        if isinstance(answer, calls.Refusal) and (identity, answer.reason) not in self._reported:
            self._reported.add((identity, answer.reason))
            self._observer(Notice(f"Refused site {name_in(identity)}: {answer}", warning=True))
        return calls.encode(answer)

    def _answer(self, identity: bytes, data: memoryview, hung_up: Callable[[], bool]) -> calls.Answer:
        if len(data) > calls.MAX_CALL_BYTES:
            raise ValueError("the call is too large")
        call = calls.decode_call(data)
        if seat := self._roster.seat_of(identity, call.process):
            return self._roster.answer(seat, call.body, hung_up)
        certificate = self.authority.current(identity)
        if certificate is None or expired(certificate):
            return calls.Refusal("expired" if certificate else "unknown")
        if not isinstance(call.body, calls.Poll):
            return calls.Nothing(seated=False)
        return self._roster.admit(Seat(name_in(identity), identity, call.process))


class Server(flight.FlightServerBase):
    """Every method of Flight but this one is left unimplemented."""

    def __init__(self, address: str, handler: CallHandler) -> None:
        self._handler, own = handler, handler.authority.coordinator()
        super().__init__(
            f"grpc+tls://{address}",
            tls_certificates=[(pem(own.certificate), own.key_pem)],
            verify_client=True,
            root_certificates=pem(own.authority),
        )

    def do_action(self, context: flight.ServerCallContext, action: flight.Action) -> list[bytes]:
        data = memoryview(action.body)
        return [self._handler.take(context.peer_identity(), action.type, data, context.is_cancelled)]


def _listen(address: str, handler: CallHandler) -> Server:
    try:
        return Server(address, handler)
    except (pa.ArrowException, OSError):
        cause = "it is not an address of this host, or the port is in use"
    # gRPC does not say why, and the system will.
    host, port = host_and_port(address)
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0].lower()
    raise InputError(f"Cannot listen on {address}: {cause}. Give --address a free port of this host.")


def _public(address: str) -> str:
    host, port = host_and_port(address)
    return f"{socket.gethostname()}:{port}" if host in ("0.0.0.0", "::") else address
