"""The calls that a site makes, and the coordinator's answers.

A site asks for work with one Flight action after another. A held stream would serve as well until a link is
cut: then its reader blocks for ever, whereas every call has a deadline. Messages of the protocol travel in
parts of a size that the site chooses, so that a call is short even on a slow link, and memory is taken only
for bytes that have arrived.
"""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from fedelm.federation.protocol.limits import MAX_MESSAGE_BYTES

ACTION = "fedelm/2"
"""The version is that of these calls; the greeting checks the protocol's."""
POLL_SECONDS = 1.0
"""How long the coordinator holds a call while it has nothing to ask."""
LEAST_PART_BYTES, FIRST_PART_BYTES, PART_BYTES = 2**12, 2**15, 2**20
MAX_CALL_BYTES = PART_BYTES + 2**10
TOKEN_BYTES = 16

Token = Annotated[bytes, Meta(min_length=TOKEN_BYTES, max_length=TOKEN_BYTES)]
Size = Annotated[int, Meta(ge=0, le=MAX_MESSAGE_BYTES)]
Room = Annotated[int, Meta(ge=LEAST_PART_BYTES, le=PART_BYTES)]
"""The most that a part may hold."""
Reason = Literal["unknown", "expired", "duplicate", "version", "malformed"]


class Frame(msgspec.Struct, tag=True, array_like=True, frozen=True):
    pass


class Ticket(Frame, frozen=True):
    """Names one request, so that neither it nor a reply to it can be taken for another."""

    coordinator: Token
    number: int


class Part(Frame, frozen=True):
    ticket: Ticket
    size: Size
    offset: Size
    data: Annotated[bytes, Meta(max_length=PART_BYTES)]

    @classmethod
    def of(cls, ticket: Ticket, message: bytes, offset: int, room: int = PART_BYTES) -> "Part":
        return cls(ticket, len(message), offset, message[offset : offset + room])


class Poll(Frame, frozen=True):
    """Asks for the next part of any request but the one last `taken`."""

    taken: Ticket | None
    rows_read: Annotated[int, Meta(ge=0)]
    room: Room = PART_BYTES
    arriving: Ticket | None = None
    offset: Size = 0
    """How much of the `arriving` request the site has."""


class Pulse(Frame, frozen=True):
    """A sign of life. It has a connection of its own, so that it never queues behind a part."""


Body = Poll | Part | Pulse


class Call(Frame, frozen=True):
    process: Token
    """Tells a restarted site, or a second one with the same certificate, from the first."""
    body: Body


class Nothing(Frame, frozen=True):
    seated: bool
    """Whether the site is one of this run's."""


class Later(Frame, frozen=True):
    """The coordinator has no room for this reply yet, and has not kept the part."""


class End(Frame, frozen=True):
    complete: bool


class Refusal(Frame, frozen=True):
    reason: Reason

    def __str__(self) -> str:
        """For both ends."""
        return {
            "unknown": "its certificate is unknown, being revoked or replaced. It needs a new enrolment.",
            "expired": "its certificate has expired. It needs a new enrolment.",
            "duplicate": "a site of that name is there already. Stop one, or enrol it under another name.",
            "version": "the two ends run other versions of fedelm. Install the same at both.",
            "malformed": "it made a malformed or oversized call. Install the same fedelm at both ends.",
        }[self.reason]


Answer = Part | Nothing | Later | End | Refusal

encode = msgspec.msgpack.encode
decode_call = msgspec.msgpack.Decoder(Call).decode
decode_answer = msgspec.msgpack.Decoder(Answer).decode


class Assembly:
    """A message that is arriving in parts."""

    def __init__(self, first: Part) -> None:
        self.ticket, self.size = first.ticket, first.size
        self.data = bytearray()

    @property
    def whole(self) -> bool:
        return len(self.data) == self.size

    def add(self, part: Part) -> None:
        """A part may come again, and in another size, since a call whose answer was lost is repeated."""
        left = part.size - part.offset
        fitting = min(LEAST_PART_BYTES, left) <= len(part.data) <= left and part.offset <= len(self.data)
        if not fitting or (part.ticket, part.size) != (self.ticket, self.size):
            raise ValueError("a part does not continue its message")
        self.data += part.data[len(self.data) - part.offset :]
