"""The one way in which arrays and dataclasses become bytes, in a message or in a stored file.

In between they are a tree: dictionaries, lists and plain values.
"""

import math
from typing import Any, TypeVar

import msgspec
import numpy as np

T = TypeVar("T")

MAX_AXES = 3
MAX_EMPTY_SIZE = 2**20
"""What the other axes of an empty array may multiply to. No bytes back them, yet they can size a reply."""
NARROW_TYPES = ("|i1", "|u1", "<i2", "<i4", "<f4")
"""A forest's arrays are large, and keep these types."""
UNDECODABLE = (KeyError, TypeError, ValueError, EOFError, RecursionError, msgspec.DecodeError)


def seal(tag: str | int, body: object) -> bytes:
    """The envelope: a message's name or a file's version, and then the body."""
    return msgspec.msgpack.encode((tag, body), enc_hook=pack_array)


def unseal(data: bytes, tag: type[T]) -> tuple[T, msgspec.Raw]:
    """The body stays undecoded, so that the tag can be checked first."""
    found, body = msgspec.msgpack.decode(data, type=tuple[Any, msgspec.Raw])
    return msgspec.convert(found, tag), body


def to_tree(value: object) -> Any:
    return msgspec.to_builtins(value, enc_hook=pack_array, builtin_types=(bytes,))


def pack_array(array: np.ndarray[Any, Any] | np.generic) -> object:
    """The shape and the little-endian doubles. A third entry marks indices, or names a narrow type."""
    if isinstance(array, np.generic):
        return array.item()
    if array.dtype.str in NARROW_TYPES:
        return array.shape, array.tobytes(), array.dtype.str
    packed = array.shape, np.asarray(array, dtype="<f8").tobytes()
    return (*packed, "indices") if array.dtype.kind == "i" else packed


def unpack_array(kind: type, packed: Any) -> np.ndarray[Any, Any]:
    """In JSON the bytes are Base64."""
    shape, data = msgspec.convert(packed[:2], type=tuple[tuple[int, ...], bytes])
    narrow = len(packed) > 2 and packed[2] in NARROW_TYPES
    array = np.frombuffer(data, dtype=packed[2] if narrow else "<f8")
    if (
        len(shape) > MAX_AXES
        or min(shape, default=0) < 0
        or math.prod(shape) != array.size
        or math.prod(filter(None, shape)) > max(array.size, MAX_EMPTY_SIZE)
    ):
        raise ValueError("not an array of the stated shape")
    return array.reshape(shape).astype(np.intp) if packed[2:] and not narrow else array.reshape(shape)
