"""Messages as bytes. Decoding builds only what the catalogue holds, and checks each type, field and limit."""

from collections.abc import Iterable
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import accumulate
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
from fedelm.federation.protocol.replies import Done, Fault, Greeting, Reply, Reviewed, Share, check_reply
from fedelm.formats.codec import NARROW_TYPES, UNDECODABLE, seal, unpack_array, unseal
from fedelm.optim.rounds import SumRequest
from fedelm.tables.description import Description

T = TypeVar("T")

MALFORMED = "A message is malformed: check that all ends run the same fedelm."

_REPLIES = {
    Greeting: SMALL,
    Done: SMALL,
    Fault: SMALL,
    Description: LARGE,
    Reviewed: LARGE,
    Share: MAX_MESSAGE_BYTES,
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


def share(request: SumRequest[T], sums: T, masks: Masks) -> Share:
    # Each step costs more to start than a small field does, so the fields of one form are encoded together,
    # and one stream for each peer covers the whole reply.
    groups = _by_form(request, sums)
    whole = np.concatenate([_digits(form, group, sums).ravel() for form, group in groups.items()])
    masks.add_to(whole)
    packed, start = dict[str, bytes](), 0
    for form, group in groups.items():
        size = form.digits * sum(values.size for values in group.values())
        digits = form.carried(whole[start : start + size].reshape(form.digits, -1))
        packed |= {name: form.pack(digits[:, place]) for name, place in _places(group).items()}
        start += size
    return Share({name: packed[name] for name in vars(sums)})


def sizes(request: SumRequest[Any]) -> dict[str, int]:
    """The bytes that each field takes in a `Share`."""
    groups = _by_form(request, request.blank()).items()
    return {name: form.size(values.size) for form, group in groups for name, values in group.items()}


class RunningTotal(Generic[T]):
    """The total of the shares so far. It takes the same memory for any number of sites."""

    def __init__(self, request: SumRequest[T]) -> None:
        self._blank, self._shares = request.blank(), 0
        self._groups = _by_form(request, self._blank)
        self._digits: dict[FixedPoint, Digits] = {}
        self._fields: dict[str, tuple[FixedPoint, Digits]] = {}
        self._sizes: dict[str, int] = {}
        for form, group in self._groups.items():
            count = sum(values.size for values in group.values())
            digits = self._digits[form] = np.zeros((form.digits, count), np.int64)
            self._fields |= {name: (form, digits[:, place]) for name, place in _places(group).items()}
            self._sizes |= {name: form.size(values.size) for name, values in group.items()}

    def fits(self, share: Share) -> bool:
        return {name: len(data) for name, data in share.fields.items()} == self._sizes

    def add(self, share: Share) -> None:
        self._shares += 1
        for name, (form, digits) in self._fields.items():
            if digits.size:
                digits += form.unpack(share.fields[name])

    def sums(self) -> T:
        totals = {}
        for form, group in self._groups.items():
            numbers = form.decode(self._digits[form])
            if np.abs(numbers).max(initial=0) > self._shares * form.limit:
                raise ProtocolError(
                    "The sites' replies do not add up to a possible total: restart the sites."
                )
            for name, place in _places(group).items():
                totals[name] = numbers[place].reshape(group[name].shape).copy()
        return type(self._blank)(**totals)


def total(request: SumRequest[T], shares: Iterable[Share]) -> T:
    running = RunningTotal(request)
    for each in shares:
        running.add(each)
    return running.sums()


def _by_form(request: object, sums: Any) -> dict[FixedPoint, dict[str, Array]]:
    narrow, groups = declaration_of(request).narrow, dict[FixedPoint, dict[str, Array]]()
    for name, values in vars(sums).items():
        form = WHOLE if values.dtype == np.int32 else NARROW if name in narrow else WIDE
        groups.setdefault(form, {})[name] = values
    return groups


def _places(group: dict[str, Array]) -> dict[str, slice]:
    """Where each field lies, when they are laid end to end."""
    ends = accumulate(values.size for values in group.values())
    return {name: slice(end - group[name].size, end) for name, end in zip(group, ends, strict=True)}


def _digits(form: FixedPoint, group: dict[str, Array], sums: object) -> Digits:
    try:
        return form.encode(np.concatenate([values.ravel() for values in group.values()]), "a reply")
    except RunError:
        for name, values in group.items():
            form.encode(values, f"{type(sums).__name__}.{name}")  # The same error, with its field's name.
        raise
