"""From keywords or a TOML file to checked values, and from those to the dataclasses."""

import os
import tomllib
from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from fedelm.errors import InputError, require
from fedelm.options.definition import Group, Option, Options, by_name, filled
from fedelm.spelling import flag
from fedelm.tables.names import suggest

Kind = TypeVar("Kind", bound=Options)


def from_keywords(kind: type[Kind], keywords: Mapping[str, object]) -> Kind:
    return filled(kind, given(keywords, kind))


def given(keywords: Mapping[str, object], *groups: Group) -> dict[str, Any]:
    """The values of the keywords that are not None. Each must be an option of one of the groups."""
    known = by_name(*groups)
    named = ((_find(name, known), value) for name, value in keywords.items())
    return {each.name: _converted(each, value, flag(each.name)) for each, value in named if value is not None}


def read_toml(path: Path, option: str) -> tuple[str, dict[str, Any]]:
    """The text and the keys of the file that an option names."""
    try:
        text = path.read_text("utf-8-sig")
        return text, tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check {option}.") from None
    except ValueError as error:
        raise InputError(f'{path} is not TOML in UTF-8: {error}. A line looks like key = "text".') from None


def from_toml(written: Mapping[str, Any], folder: Path, *groups: Group) -> dict[str, Any]:
    """A file's keys as keywords. A key is spelled as its flag or its keyword is. Paths start at `folder`."""
    known, values = by_name(*groups), dict[str, Any]()
    for key, value in written.items():
        negated = key[:3] in ("no-", "no_") and isinstance(value, bool)
        each = _find(key[3:] if negated else key, known)
        require(each.name not in values, f"{key!r} is set twice, in two spellings. Remove one.")
        value = _converted(each, not value if negated else each.split(value), key)
        values[each.name] = folder / Path(str(value)).expanduser() if each.is_path else value
    return values


def _find(name: str, known: Mapping[str, Option]) -> Option:
    if found := known.get(name.replace("-", "_")):
        return found
    raise InputError(f"There is no option {name!r}. {suggest(name, sorted(known), noun='options')}")


def _converted(option: Option, given: object, written: str) -> object:
    if option.load:
        return given
    value = _plain(given)
    if option.repeatable:
        value = list(map(_text, value if isinstance(value, list) else [value]))
    elif option.kind is str:
        value = _text(value)
    try:
        if not option.choices:
            value = msgspec.convert(
                value, option.kind, strict=False, dec_hook=lambda _, path: Path(path).expanduser()
            )
    except msgspec.ValidationError as error:
        expected = "Give true or false" if option.kind is bool else str(error).partition(" - at ")[0]
        raise InputError(f"{written} cannot be {_plain(given)!r}. {expected.replace('`', '')}.") from None
    option.check(value, written)
    return value


def _text(value: object) -> object:
    """Labels and codes for missing cells are text, but people write `positive=1` and `missing=[-9]`."""
    return str(value) if isinstance(value, int | float | date) else value


def _plain(value: Any) -> object:
    """NumPy scalars and arrays, pandas indexes, tuples and paths as the built-in types."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
