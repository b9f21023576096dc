"""Messages as bytes. Decoding builds only what the catalogue holds, and checks each type, field and limit."""

from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import msgspec
import numpy as np

from fedelm.arrays import Array
from fedelm.errors import ProtocolError
from fedelm.federation.protocol import messages as m
from fedelm.federation.protocol import study  # noqa: F401  (It adds to the catalogue.)
from fedelm.federation.protocol.catalogue import CATALOGUE, REQUESTS, declaration_of, with_those_within
from fedelm.federation.protocol.exact import NARROW, WIDE, FixedPoint
from fedelm.federation.protocol.limits import LARGE, MAX_MESSAGE_BYTES, SMALL, check_size, sound
from fedelm.federation.protocol.masking import Masks
from fedelm.formats.codec import UNDECODABLE, seal, unpack_array, unseal
from fedelm.optim.rounds import SumRequest
from fedelm.tables.description import Description

T = TypeVar("T")

MALFORMED = "A message is malformed: check that all ends run the same fedelm."

_REPLIES = {m.Greeting: SMALL, m.Done: SMALL, m.Fault: SMALL, Description: LARGE, m.Share: MAX_MESSAGE_BYTES}
"""With the most bytes that each may take."""
_REPLY_KINDS: dict[str, type] = {kind.__name__: kind for kind in _REPLIES}


def name_of(message: object) -> str:
    return type(message).__name__ if type(message) in _REPLIES else declaration_of(message).name


def _most_bytes(kind: type) -> int:
    return _REPLIES.get(kind) or CATALOGUE[kind].max_bytes


def encode(message: m.Request | m.Reply) -> bytes:
    data = seal(name_of(message), message)
    check_size(name_of(message), len(data), _most_bytes(type(message)))
    return data


def decode(data: bytes) -> m.Request | m.Reply:
    try:
        name, body = unseal(data, str)
        kind = _REPLY_KINDS.get(name) or REQUESTS[name]
        check_size(name, len(data), _most_bytes(kind))
        message: Any = msgspec.msgpack.decode(body, type=kind, dec_hook=_finite_array)
        _check_fields(msgspec.msgpack.decode(body), message)
        if type(message) in _REPLIES:
            m.check_reply(message)
        for request in () if type(message) in _REPLIES else with_those_within(message):
            declaration_of(request).limits(request)
    except UNDECODABLE:
        raise ProtocolError(MALFORMED) from None
    return message


def _finite_array(kind: type, packed: Any) -> Array:
    array = unpack_array(kind, packed)
    sound(len(packed) == 2, bool(np.isfinite(array).all()))
    return array


def _check_fields(tree: Any, value: Any) -> None:
    """msgspec skips a field that a dataclass lacks, and the sender would count on its effect."""
    if is_dataclass(value):
        if unknown := tree.keys() - {field.name for field in fields(value)}:
            raise ProtocolError(
                f"A message has the field {str(unknown.pop())[:40]!r}, which this end does not know: "
                "upgrade fedelm, so that all ends run the same."
            )
        for name, item in tree.items():
            _check_fields(item, getattr(value, name))
    elif isinstance(value, tuple) and value and is_dataclass(value[0]):
        for item, part in zip(tree, value, strict=True):
            _check_fields(item, part)


def share(request: SumRequest[T], sums: T, masks: Masks) -> m.Share:
    parts = [
        (name, form, form.encode(values, f"{type(sums).__name__}.{name}"))
        for name, values, form in _fields(request, sums)
    ]
    # One stream for each peer covers the whole reply: starting a stream costs more than a small field does.
    whole = np.concatenate([digits.ravel() for *_, digits in parts])
    masks.add_to(whole)
    packed, start = {}, 0
    for name, form, digits in parts:
        packed[name] = form.pack(whole[start : start + digits.size].reshape(digits.shape))
        start += digits.size
    return m.Share(packed)


def sizes(request: SumRequest[Any]) -> dict[str, int]:
    """The bytes that each field takes in a `Share`."""
    return {name: form.size(values.size) for name, values, form in _fields(request, request.blank())}


def total(request: SumRequest[T], shares: Sequence[m.Share]) -> T:
    blank, totals = request.blank(), {}
    for name, values, form in _fields(request, blank):
        digits = form.unpack(shares[0].fields[name])
        for other in shares[1:]:
            digits += form.unpack(other.fields[name])
        totals[name] = form.decode(digits).reshape(values.shape)
        if np.any(np.abs(totals[name]) > len(shares) * form.limit):
            raise ProtocolError("The sites' replies do not add up to a possible total: restart the sites.")
    return type(blank)(**totals)


def _fields(request: object, sums: Any) -> Iterator[tuple[str, Array, FixedPoint]]:
    narrow = declaration_of(request).narrow
    return ((name, values, NARROW if name in narrow else WIDE) for name, values in vars(sums).items())
