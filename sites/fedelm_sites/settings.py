"""Flat options, named as the flags are, sorted into the dataclasses that carry them."""

import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args, get_origin

import msgspec

from fedelm.errors import InputError, require
from fedelm.options import SolverOptions, StreamOptions, TrainingOptions
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_sites.deployment import Deployment


@dataclass(frozen=True)
class Settings:
    columns: ColumnOptions
    training: TrainingOptions
    files: FileOptions
    deployment: Deployment


def training_settings(options: Mapping[str, object]) -> Settings:
    """From keywords or a TOML file's keys. An option that is None keeps its default."""
    given = _given(options, ColumnOptions, TrainingOptions, SolverOptions, FileOptions, Deployment)
    require(given.get("target"), "Name the column to predict, with --target.")
    given["solver"] = _filled(SolverOptions, given)
    return Settings(
        _filled(ColumnOptions, given),
        _filled(TrainingOptions, given),
        _filled(FileOptions, given),
        _filled(Deployment, given),
    )


def site_settings(options: Mapping[str, object]) -> tuple[FileOptions, Deployment]:
    """The options that remain when nothing is trained."""
    given = _given(options, FileOptions, Deployment)
    return _filled(FileOptions, given), _filled(Deployment, given)


def stream_settings(options: Mapping[str, object]) -> StreamOptions:
    following: StreamOptions = _filled(StreamOptions, _given(options, StreamOptions))
    return following


def _given(options: Mapping[str, object], *kinds: Any) -> dict[str, Any]:
    known = [field.name for kind in kinds for field in fields(kind) if field.name != "solver"]
    given = {name.replace("-", "_"): value for name, value in options.items()}
    for name in given:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1) or [k for k in known if k == name.upper()]
            remedy = f"Did you mean {near[0]!r}?" if near else f"The options are {', '.join(sorted(known))}."
            raise InputError(f"There is no option {name!r}. {remedy}")
    return {name: _plain(value) for name, value in given.items() if value is not None}


def _filled(kind: Any, given: dict[str, Any]) -> Any:
    return kind(**{f.name: _checked(f.name, given[f.name], f.type) for f in fields(kind) if f.name in given})


def _checked(name: str, value: object, kind: Any) -> object:
    if kind == tuple[str, ...]:
        # Labels and codes for missing cells are text, but people write `positive=1` and `missing=[-9]`.
        items = value if isinstance(value, list) else [value]
        value = [str(item) if isinstance(item, int | float) else item for item in items]
    try:
        return msgspec.convert(value, kind, dec_hook=lambda _, path: Path(path).expanduser())
    except msgspec.ValidationError as error:
        raise InputError(f"{name} cannot be {value!r}. {_expected(kind, error)}.") from None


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
