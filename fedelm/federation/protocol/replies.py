"""All that leaves a site, beside a `Description` and the engine's sign of life, with the rows read so far."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import InputError, PolicyError, ProtocolError, RunError, SiteLostError, StorageError
from fedelm.features.coding import Question
from fedelm.federation.protocol.limits import MAX_EDGES, MAX_LANES, MAX_TEXT, check_texts, sound
from fedelm.federation.protocol.masking import KEY_BYTES
from fedelm.tables.description import Description
from fedelm.tables.doubts import Doubt
from fedelm.tables.limits import MAX_COLUMNS, MAX_LEVELS


@dataclass(frozen=True)
class Greeting:
    name: str
    protocol: int
    public_key: bytes
    refuses: tuple[str, ...] = ()
    """The rules of its policy that are false, so that a run can do without what they cover."""
    relies_on: int | None = None
    """Under a privacy budget, the most sites whose noise it will count on, its own included."""


@dataclass(frozen=True)
class Share:
    """A site's sums: each field as fixed-point integers, masked if the conversation has keys."""

    fields: dict[str, bytes]


@dataclass(frozen=True)
class Joined:
    """In place of a `Share`: the site's sums are within that of another local site in its process."""


@dataclass(frozen=True)
class Bundle:
    """The messages of several conversations, each in its own lane. An empty one leaves its lane alone.

    It travels both ways, and is only an envelope: a site checks, masks and logs each request in it singly.
    """

    lanes: tuple[bytes, ...]


@dataclass(frozen=True)
class Assent:
    sites: Array = field(default_factory=lambda: np.ones(1))


class Assented:
    """A request to which each site only adds 1. Unlike `Done`, that ties the later masks to it."""

    def blank(self) -> Assent:
        return Assent(np.zeros(1))


@dataclass(frozen=True)
class Reviewed:
    doubts: tuple[Doubt, ...] = ()
    """Without their details."""
    questions: tuple[Question, ...] = ()
    """Those that the site confirms or, if it was asked none, its own."""


@dataclass(frozen=True)
class Done:
    pass


@dataclass(frozen=True)
class Fault:
    """Why a site gave no answer. The message may name a file, line and column, but no cell's value."""

    kind: Literal["input", "policy", "storage", "protocol", "restarted", "run"]
    message: str


Reply = Greeting | Description | Reviewed | Share | Joined | Done | Fault | Bundle

FAULTS = {
    "policy": PolicyError,
    "storage": StorageError,
    "input": InputError,
    "protocol": ProtocolError,
    "restarted": SiteLostError,
    "run": RunError,
}
"""The error behind each kind of `Fault`, subclasses before their bases."""


def check_reply(reply: Reply) -> None:
    for doubt in getattr(reply, "doubts", ()):
        sound(not doubt.detail, doubt.text.isprintable())
    for question in getattr(reply, "questions", ()):
        sound(question.factor > 0)
    match reply:
        case Greeting():
            sound(len(reply.public_key) == KEY_BYTES, reply.relies_on is None or reply.relies_on >= 1)
            check_texts(reply.refuses, MAX_EDGES, "rules")
        case Bundle(lanes):
            sound(len(lanes) <= MAX_LANES)
        case Fault(_, text):
            sound(len(text) <= MAX_TEXT, text.isprintable())
        case Description(columns):
            check_texts([column.name for column in columns], MAX_COLUMNS, "columns")
            for column in columns:
                check_texts(column.levels, MAX_LEVELS, "levels in a column")
