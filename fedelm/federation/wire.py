"""Messages as bytes. Decoding builds only the classes of `messages`, and checks every field's type."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from typing import Any, get_args

import msgspec
import numpy as np

from fedelm.arrays import Array
from fedelm.errors import ProtocolError
from fedelm.federation.exact import NARROW, WIDE, FixedPoint
from fedelm.federation.masking import Masks
from fedelm.federation.messages import Reply, Request, S, Share, Sums

MAX_MESSAGE_BYTES = 2**31 - 2**20
"""Just under what gRPC and MPI can carry in one message."""

_KINDS = {kind.__name__: kind for kind in (*get_args(Request), *get_args(Reply))}


def encode(message: Request | Reply) -> bytes:
    data = msgspec.msgpack.encode((type(message).__name__, message), enc_hook=pack_array)
    if len(data) > MAX_MESSAGE_BYTES:
        raise ProtocolError(f"A message of {len(data):,} bytes is too large to send: lower --neurons.")
    return data


def decode(data: bytes) -> Request | Reply:
    if len(data) > MAX_MESSAGE_BYTES:
        raise ProtocolError(f"A message is over the limit of {MAX_MESSAGE_BYTES:,} bytes.")
    try:
        name, body = msgspec.msgpack.decode(data, type=tuple[str, msgspec.Raw])
        message: Request | Reply = msgspec.msgpack.decode(body, type=_KINDS[name], dec_hook=unpack_array)
    except (KeyError, ValueError, RecursionError, msgspec.DecodeError):
        raise ProtocolError("A message is malformed: check that all ends run the same fedelm.") from None
    return message


def pack_array(array: Array | np.generic) -> object:
    if isinstance(array, np.generic):
        return array.item()
    return array.shape, np.asarray(array, dtype="<f8").tobytes()


def unpack_array(kind: type, packed: Any) -> Array:
    shape, data = msgspec.convert(packed, type=tuple[tuple[int, ...], bytes])
    array = np.frombuffer(data, dtype="<f8")
    if math.prod(shape) != array.size or min(shape, default=0) < 0 or not np.isfinite(array).all():
        raise ValueError("not a finite array of the stated shape")
    return array.reshape(shape)


def share(sums: Sums, masks: Masks) -> Share:
    packed = {}
    for name, values, form in _fields(sums):
        digits = form.encode(values, f"{type(sums).__name__}.{name}")
        masks.add_to(digits, form)
        packed[name] = form.pack(digits)
    return Share(packed)


def fits(reply: Share, blank: Sums) -> bool:
    sizes = {name: len(data) for name, data in reply.fields.items()}
    return sizes == {name: form.size(values.size) for name, values, form in _fields(blank)}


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
