"""Filling dataclasses from flat keywords, with a clear error for a wrong name or value."""

import os
import re
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin

import msgspec

from fedelm.errors import InputError, flag
from fedelm.tables.names import suggest

T = TypeVar("T")


def from_keywords(kind: type[T], options: Mapping[str, object]) -> T:
    return cast(T, filled(kind, given(options, kind)))


def given(options: Mapping[str, object], *kinds: Any) -> dict[str, Any]:
    """The options that are not None, each of which must be a field of one of the dataclasses."""
    known = [field.name for kind in kinds for field in fields(kind) if field.name != "solver"]
    named = {name.replace("-", "_"): value for name, value in options.items()}
    for name in named:
        if name not in known:
            raise InputError(f"There is no option {name!r}. {suggest(name, sorted(known), noun='options')}")
    return {name: _plain(value) for name, value in named.items() if value is not None}


def filled(kind: Any, values: dict[str, Any]) -> Any:
    return kind(
        **{f.name: _checked(f.name, values[f.name], f.type) for f in fields(kind) if f.name in values}
    )


def _checked(name: str, value: object, kind: Any) -> object:
    if kind == tuple[str, ...]:
        # Labels and codes for missing cells are text, but people write `positive=1` and `missing=[-9]`.
        items = value if isinstance(value, list) else [value]
        value = [str(item) if isinstance(item, int | float) else item for item in items]
    try:
        return msgspec.convert(value, kind, dec_hook=lambda _, path: Path(path).expanduser())
    except msgspec.ValidationError as error:
        raise InputError(f"{flag(name)} cannot be {value!r}. {_expected(kind, error)}.") from None


def _expected(kind: Any, error: msgspec.ValidationError) -> str:
    options = [word for part in (kind, *get_args(kind)) if get_origin(part) for word in get_args(part)]
    words = [repr(word) for word in options if isinstance(word, str)]
    return f"Choose from {', '.join(words)}" if words else re.sub(r"`| - at .*", "", str(error))


def _plain(value: Any) -> object:
    """NumPy scalars and arrays, pandas indexes, tuples and paths as the built-in types."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
