"""Messages as bytes. Decoding builds only the classes of `messages`, and checks every type and limit."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, get_args

import msgspec
import numpy as np

from fedelm.arrays import Array
from fedelm.errors import ProtocolError
from fedelm.federation import limits
from fedelm.federation.exact import NARROW, WIDE, FixedPoint
from fedelm.federation.masking import Masks
from fedelm.federation.messages import Reply, Request, S, Share, Sums

MALFORMED = "A message is malformed: check that all ends run the same fedelm."
UNDECODABLE = (KeyError, ValueError, RecursionError, msgspec.DecodeError)

_KINDS = {kind.__name__: kind for kind in (*get_args(Request), *get_args(Reply))}


def encode(message: Request | Reply) -> bytes:
    data = msgspec.msgpack.encode((type(message).__name__, message), enc_hook=pack_array)
    limits.check_size(type(message), len(data))
    return data


def decode(data: bytes) -> Request | Reply:
    try:
        name, body = msgspec.msgpack.decode(data, type=tuple[str, msgspec.Raw])
        limits.check_size(_KINDS[name], len(data))
        message: Request | Reply = msgspec.msgpack.decode(body, type=_KINDS[name], dec_hook=unpack_array)
        limits.check(message)
    except UNDECODABLE:
        raise ProtocolError(MALFORMED) from None
    return message


def pack_array(array: Array | np.generic) -> object:
    if isinstance(array, np.generic):
        return array.item()
    return array.shape, np.asarray(array, dtype="<f8").tobytes()


def unpack_array(kind: type, packed: Any) -> Array:
    shape, data = msgspec.convert(packed, type=tuple[tuple[int, ...], bytes])
    array = np.frombuffer(data, dtype="<f8")
    if (
        len(shape) > limits.MAX_AXES
        or min(shape, default=0) < 0
        or math.prod(shape) != array.size
        or math.prod(filter(None, shape)) > max(array.size, limits.MAX_EMPTY_SIZE)
        or not np.isfinite(array).all()
    ):
        raise ValueError("not a finite array of the stated shape")
    return array.reshape(shape)


def share(sums: Sums, masks: Masks) -> Share:
    parts = [
        (name, form, form.encode(values, f"{type(sums).__name__}.{name}"))
        for name, values, form in _fields(sums)
    ]
    # One stream for each peer covers the whole reply: starting a stream costs more than a small field does.
    whole = np.concatenate([digits.ravel() for *_, digits in parts])
    masks.add_to(whole)
    packed, start = {}, 0
    for name, form, digits in parts:
        packed[name] = form.pack(whole[start : start + digits.size].reshape(digits.shape))
        start += digits.size
    return Share(packed)


def sizes(blank: Sums) -> dict[str, int]:
    """The bytes that each field takes in a `Share`."""
    return {name: form.size(values.size) for name, values, form in _fields(blank)}


def fits(reply: Share, blank: Sums) -> bool:
    return {name: len(data) for name, data in reply.fields.items()} == sizes(blank)


def total(shares: Sequence[Share], blank: S) -> S:
    totals = {}
    for name, values, form in _fields(blank):
        digits = form.unpack(shares[0].fields[name])
        for other in shares[1:]:
            digits += form.unpack(other.fields[name])
        totals[name] = form.decode(digits).reshape(values.shape)
        if np.any(np.abs(totals[name]) > len(shares) * form.limit):
            raise ProtocolError("The sites' replies do not add up to a possible total: restart the sites.")
    return replace(blank, **totals)


def _fields(sums: Sums) -> Iterator[tuple[str, Array, FixedPoint]]:
    for field in fields(sums):
        yield field.name, getattr(sums, field.name), NARROW if field.name in sums.NARROW else WIDE
