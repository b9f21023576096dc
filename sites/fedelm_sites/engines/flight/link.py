"""A site's connection to the coordinator, and what its failures mean."""

import secrets
import time

import pyarrow as pa
from pyarrow import flight

from fedelm.errors import InputError
from fedelm.formats.codec import UNDECODABLE
from fedelm_sites.engines import SILENCE_SECONDS
from fedelm_sites.engines.certificates import pem
from fedelm_sites.engines.flight import calls
from fedelm_sites.engines.flight.enrolment import COORDINATOR_NAME, Credentials

GARBLED = "sent a malformed or oversized answer"
QUICK_SECONDS = 2 * calls.POLL_SECONDS
"""Longer than the coordinator holds a call, so that waiting for work is not taken for a slow link."""

_CHANNEL = [
    ("grpc.max_receive_message_length", calls.MAX_CALL_BYTES + 2**10),
    # The site connects to the address that it was given and to nothing else, whatever its environment says.
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
]


class LinkError(Exception):
    """The call failed, and a later one may not. The text goes after "The coordinator"."""


class Pace:
    """The size of the parts in one direction. It follows the link's speed, so that each call is in time."""

    size = calls.FIRST_PART_BYTES

    def carried(self, size: int, seconds: float) -> None:
        if seconds > 2 * QUICK_SECONDS:
            self.size = max(self.size // 2, calls.LEAST_PART_BYTES)
        elif seconds < QUICK_SECONDS and size >= self.size:
            self.size = min(2 * self.size, calls.PART_BYTES)

    def timed_out(self) -> None:
        self.size = calls.LEAST_PART_BYTES


class Link:
    """Safe to call from several threads."""

    def __init__(self, address: str, credentials: Credentials) -> None:
        self.address, self._credentials = address, credentials
        self._process = secrets.token_bytes(calls.TOKEN_BYTES)
        self.reminder = credentials.reminder
        self._client: flight.FlightClient | None = None
        self.up, self.down = Pace(), Pace()

    def twin(self) -> "Link":
        """Another connection of the same process."""
        twin = Link(self.address, self._credentials)
        twin._process = self._process
        return twin

    def call(self, body: calls.Body) -> calls.Part | calls.Nothing | calls.Later | calls.End:
        """Raises `InputError` for a refusal, which trying again would not change."""
        began = time.monotonic()
        data = self.send(calls.ACTION, calls.encode(calls.Call(self._process, body)))
        try:
            answer: calls.Answer = calls.decode_answer(data)
        except UNDECODABLE:
            raise LinkError(GARBLED) from None
        if isinstance(answer, calls.Refusal):
            raise InputError(f"The coordinator refused site {self._credentials.name}: {answer}")
        for pace, part in (self.up, body), (self.down, answer):
            if isinstance(part, calls.Part):
                pace.carried(len(part.data), time.monotonic() - began)
        return answer

    def send(self, action: str, data: bytes) -> bytes:
        client = self._client = self._client or self._connect()
        options = flight.FlightCallOptions(timeout=calls.POLL_SECONDS + SILENCE_SECONDS)
        try:
            results = client.do_action((action, data), options)
            answer, surplus = next(results, None), next(results, None)
        except (pa.ArrowException, OSError) as error:
            # Over a cut link the connection looks sound for minutes, so the next call makes a new one.
            self._client = None
            if isinstance(error, flight.FlightTimedOutError):
                self.up.timed_out()
                self.down.timed_out()
                raise LinkError("cannot be reached, or the link is very slow") from None
            raise self._explained(str(error)) from None
        if answer is None or surplus is not None:
            raise LinkError(GARBLED)
        return bytes(answer.body)

    def _connect(self) -> flight.FlightClient:
        own = self._credentials
        return flight.FlightClient(
            f"grpc+tls://{self.address}",
            tls_root_certs=pem(own.authority),
            cert_chain=pem(own.certificate),
            private_key=own.key_pem,
            override_hostname=COORDINATOR_NAME,
            generic_options=_CHANNEL,
        )

    def _explained(self, error: str) -> Exception:
        """gRPC tells these causes apart only in its text."""
        self._credentials.check_current()
        words = error.lower().replace("_", " ")
        if "handshake failed" in words and "certificate" in words:
            return InputError(
                f"The certificate of site {self._credentials.name} is foreign to the coordinator at "
                f"{self.address}: they have different authorities. Check --address, --enrolment and this "
                "host's clock, or ask that coordinator for an enrolment."
            )
        if "wrong version number" in words:
            return InputError(
                f"{self.address} does not speak TLS: check --address, and --engine at both ends."
            )
        if "larger than max" in words:
            return LinkError(GARBLED)
        if "socket closed" in words:
            return LinkError(
                "closed the connection: it has stopped, or by its clock this certificate has expired"
            )
        return LinkError("cannot be reached")
