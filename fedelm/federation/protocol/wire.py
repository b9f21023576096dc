"""Messages as bytes. Decoding builds only what the catalogue holds, and checks each type, field and limit."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from fedelm.arrays import Array
from fedelm.errors import ProtocolError, RunError
from fedelm.federation.protocol import columns, forest, growth, opening, streaming, study, units  # noqa: F401
from fedelm.federation.protocol.catalogue import (
    CATALOGUE,
    REQUESTS,
    Request,
    declaration_of,
    with_those_within,
)
from fedelm.federation.protocol.exact import NARROW, WHOLE, WIDE, Digits, FixedPoint
from fedelm.federation.protocol.limits import LARGE, MAX_MESSAGE_BYTES, SMALL, check_size, sound
from fedelm.federation.protocol.masking import Masks
from fedelm.federation.protocol.private import requests  # noqa: F401
from fedelm.federation.protocol.replies import (
    Bundle,
    Done,
    Fault,
    Greeting,
    Joined,
    Reply,
    Reviewed,
    Share,
    check_reply,
)
from fedelm.formats.codec import NARROW_TYPES, UNDECODABLE, seal, unpack_array, unseal
from fedelm.optim.rounds import SumRequest
from fedelm.tables.description import Description

T = TypeVar("T")

MALFORMED = "A message is malformed: check that all ends run the same fedelm."

_REPLIES = {
    Greeting: SMALL,
    Done: SMALL,
    Joined: SMALL,
    Fault: SMALL,
    Description: LARGE,
    Reviewed: LARGE,
    Share: MAX_MESSAGE_BYTES,
    Bundle: MAX_MESSAGE_BYTES,
}
"""With the most bytes that each may take."""
_REPLY_KINDS: dict[str, type] = {kind.__name__: kind for kind in _REPLIES}


def name_of(message: object) -> str:
    return type(message).__name__ if type(message) in _REPLIES else declaration_of(message).name


def _most_bytes(kind: type) -> int:
    return _REPLIES.get(kind) or CATALOGUE[kind].max_bytes


def encode(message: Request | Reply) -> bytes:
    data = seal(name_of(message), message)
    check_size(name_of(message), len(data), _most_bytes(type(message)))
    return data


def decode(data: bytes) -> Request | Reply:
    try:
        name, body = unseal(data, str)
        kind = _REPLY_KINDS.get(name) or REQUESTS[name]
        check_size(name, len(data), _most_bytes(kind))
        message: Any = msgspec.msgpack.decode(body, type=kind, dec_hook=_finite_array)
        _check_fields(msgspec.msgpack.decode(body), message)
        if type(message) in _REPLIES:
            check_reply(message)
        for request in () if type(message) in _REPLIES else with_those_within(message):
            declaration_of(request).limits(request)
    except UNDECODABLE:
        raise ProtocolError(MALFORMED) from None
    return message


def _finite_array(kind: type, packed: Any) -> Array:
    array = unpack_array(kind, packed)
    sound(len(packed) == 2 or packed[2] in NARROW_TYPES, bool(np.isfinite(array).all()))
    return array


def _check_fields(tree: Any, value: Any) -> None:
    """msgspec skips a field that a dataclass lacks, and the sender would count on its effect."""
    kind: type = type(value)
    if (known := _field_names(kind)) is not None:
        if unknown := tree.keys() - known:
            raise ProtocolError(
                f"A message has the field {str(unknown.pop())[:40]!r}, which this end does not know: "
                "upgrade fedelm, so that all ends run the same."
            )
        for name, item in tree.items():
            if isinstance(item, dict | list):
                _check_fields(item, getattr(value, name))
    elif isinstance(value, tuple) and value and is_dataclass(value[0]):
        for item, part in zip(tree, value, strict=True):
            _check_fields(item, part)


@cache
def _field_names(kind: type) -> set[str] | None:
    return {field.name for field in fields(kind)} if is_dataclass(kind) else None


class RunningTotal(Generic[T]):
    """The total of the shares or the sums so far. It takes the same memory for any number of sites.

    Each step costs more to start than a small field does, so the fields of one form lie end to end and are
    encoded together, and one stream for each peer masks them all.
    """

    def __init__(self, request: SumRequest[T]) -> None:
        self._blank, self._shares, narrow = request.blank(), 0, declaration_of(request).narrow
        self._fields: dict[FixedPoint, dict[str, slice]] = {}
        self._sizes: dict[str, int] = {}
        counts = Counter[FixedPoint]()
        for name, values in vars(self._blank).items():
            form = WHOLE if values.dtype == np.int32 else NARROW if name in narrow else WIDE
            self._fields.setdefault(form, {})[name] = slice(counts[form], counts[form] + values.size)
            self._sizes[name] = form.size(values.size)
            counts[form] += values.size
        check_size("Share", sum(self._sizes.values()))
        ends = np.cumsum([form.digits * count for form, count in counts.items()])
        self._whole: Digits = np.zeros(ends[-1], np.int64)
        parts = zip(counts, np.split(self._whole, ends[:-1]), strict=True)
        self._digits = {form: part.reshape(form.digits, -1) for form, part in parts}

    def fits(self, share: Share) -> bool:
        return {name: len(data) for name, data in share.fields.items()} == self._sizes

    def add(self, share: Share) -> None:
        self._shares += 1
        for form, places in self._fields.items():
            for name, place in places.items():
                self._digits[form][:, place] += form.unpack(share.fields[name])

    def add_sums(self, sums: T) -> None:
        if any(np.size(getattr(sums, name)) != values.size for name, values in vars(self._blank).items()):
            raise ProtocolError("Its reply has the wrong shape: check its fedelm version.")
        for form, places in self._fields.items():
            fields = {name: getattr(sums, name).ravel() for name in places}
            try:
                self._digits[form] += form.encode(np.concatenate([*fields.values()]), "a reply")
            except RunError:
                for name, values in fields.items():
                    form.encode(values, f"{type(sums).__name__}.{name}")  # The same error, with its field.
                raise

    def share(self, masks: Masks) -> Share:
        """This spends the total."""
        masks.add_to(self._whole)
        packed: dict[str, bytes] = {}
        for form, places in self._fields.items():
            digits = form.carried(self._digits[form])
            packed |= {name: form.pack(digits[:, place]) for name, place in places.items()}
        return Share({name: packed[name] for name in self._sizes})

    def sums(self, sites: int = 0) -> T:
        """Give the number of `sites` if a share may hold the sums of several."""
        totals = {}
        for form, places in self._fields.items():
            numbers = form.decode(self._digits[form])
            if np.abs(numbers).max(initial=0) > (sites or self._shares) * form.limit:
                raise ProtocolError(
                    "The sites' replies do not add up to a possible total: restart the sites."
                )
            for name, place in places.items():
                totals[name] = numbers[place].reshape(getattr(self._blank, name).shape).copy()
        return type(self._blank)(**totals)


def total(request: SumRequest[T], shares: Iterable[Share]) -> T:
    running = RunningTotal(request)
    for each in shares:
        running.add(each)
    return running.sums()
