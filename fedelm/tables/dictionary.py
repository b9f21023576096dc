"""A data dictionary: what is declared about the columns, and the Frictionless Table Schema that holds it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from fedelm.errors import InputError, require
from fedelm.tables.names import canonical

FieldType = Literal["any", "number", "integer", "boolean", "string", "date", "datetime", "time", "duration"]
TIME_TYPES = ("date", "datetime", "time")
NUMBER_TYPES = ("number", "integer", "boolean", "duration")

_ALIASES = {"year": "integer", "yearmonth": "date"} | dict.fromkeys(
    ("object", "array", "list", "geopoint", "geojson"), "any"
)


@dataclass(frozen=True)
class Field:
    """What is declared about one column. The defaults leave everything to inference."""

    name: str = ""
    type: FieldType = "any"
    levels: tuple[str, ...] = ()
    minimum: float | None = None
    maximum: float | None = None
    """For a time, both are in seconds."""
    required: bool = False
    unique: bool = False
    missing: tuple[str, ...] = ()
    """Codes for a missing cell."""
    usual_missing: bool = True
    """Whether words such as `NA` are missing as well."""
    format: str = ""
    """For a time, a pattern of `strptime`."""
    decimal: Literal[".", ","] | None = None
    true: tuple[str, ...] = ()
    false: tuple[str, ...] = ()


UNDECLARED = Field()


@dataclass(frozen=True)
class Dictionary:
    fields: tuple[Field, ...]
    missing: tuple[str, ...] = ()
    """Codes for a missing cell in the columns that it does not list."""

    def field(self, column: str) -> Field:
        return self._by_name.get(canonical(column)) or Field(missing=self.missing)

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {canonical(field.name): field for field in self.fields}


class _Labelled(msgspec.Struct):
    value: str | int | float


_Value = str | bool | int | float
_Values = list[_Value | _Labelled]


class _Constraints(msgspec.Struct):
    minimum: str | float | None = None
    maximum: str | float | None = None
    enum: list[_Value] = []
    required: bool = False
    unique: bool = False


class _Field(msgspec.Struct, rename="camel"):
    name: str
    type: str = "any"
    format: str = ""
    constraints: _Constraints = msgspec.field(default_factory=_Constraints)
    categories: _Values = []
    missing_values: _Values | None = None
    decimal_char: Literal[".", ","] | None = None
    true_values: list[str] = []
    false_values: list[str] = []


class _TableSchema(msgspec.Struct, rename="camel"):
    fields: list[_Field]
    missing_values: _Values | None = None
    primary_key: str | list[str] = []


def read_dictionary(given: Any) -> Dictionary:
    """From the path of a Table Schema in JSON, or from the schema itself."""
    if isinstance(given, Dictionary):
        return given
    where = "The dictionary" if isinstance(given, Mapping) else f"The dictionary {given}"
    try:
        if not isinstance(given, Mapping):
            given = msgspec.json.decode(Path(given).expanduser().read_text("utf-8-sig"))
        schema = msgspec.convert(given, _TableSchema)
        fields = tuple(_field(field, schema) for field in schema.fields)
    except OSError as error:
        raise InputError(f"{where} cannot be read: {error.strerror}. Check --dictionary.") from None
    except (TypeError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(
            f"{where} is not a Frictionless Table Schema in JSON: {str(error).replace('$.', '')}. "
            "Correct it; `fedelm serve-site DATA --dry-run --write-dictionary FILE` writes a first one."
        ) from None
    names = [canonical(field.name) for field in fields]
    require(all(names), f"{where} has a field without a name. Name it.")
    require(len(set(names)) == len(names), f"{where} lists a field twice, letter case aside. Remove one.")
    return Dictionary(fields, _texts(schema.missing_values or []))


def _field(field: _Field, schema: _TableSchema) -> Field:
    kind: Any = _ALIASES.get(field.type, field.type)
    if kind not in ("any", "string", *TIME_TYPES, *NUMBER_TYPES):
        raise ValueError(f"field {field.name!r} has the unknown type {kind!r}")
    limits = field.constraints
    levels = (
        () if kind in ("boolean", "duration", *TIME_TYPES) else _texts([*limits.enum] or field.categories)
    )
    missing = schema.missing_values if field.missing_values is None else field.missing_values
    pattern = field.format.removeprefix("fmt:") if kind in TIME_TYPES and "%" in field.format else ""
    low, high = (_bound(bound, kind, pattern) for bound in (limits.minimum, limits.maximum))
    if low is not None and high is not None and low > high:
        raise ValueError(f"the minimum of field {field.name!r} is above its maximum")
    return Field(
        name=field.name,
        type=kind,
        levels=levels,
        minimum=low,
        maximum=high,
        required=limits.required,
        unique=limits.unique or schema.primary_key in (field.name, [field.name]),
        missing=tuple(code for code in _texts(missing or []) if code not in levels),
        usual_missing=missing is None,
        format=pattern,
        decimal=field.decimal_char,
        true=tuple(field.true_values),
        false=tuple(field.false_values),
    )


def _texts(values: _Values) -> tuple[str, ...]:
    texts = (str(value.value if isinstance(value, _Labelled) else value) for value in values)
    return tuple(dict.fromkeys(text for text in texts if text.strip()))


def _bound(bound: str | float | None, kind: str, pattern: str) -> float | None:
    if not isinstance(bound, str) or kind not in TIME_TYPES:
        return None if bound is None else float(bound)
    for form in pattern, "":
        if (seconds := seconds_by(form, bound)) is not None:
            return seconds
    raise ValueError(f"the bound {bound!r} is no {kind}")


def is_dated(pattern: str) -> bool:
    return any(f"%{letter}" in pattern for letter in "YyGcx")


def seconds_by(pattern: str, text: str) -> float | None:
    """A time on its own clock, in a declared format or else in that of ISO 8601."""
    dated = is_dated(pattern) if pattern else text[2:3] != ":"
    try:
        iso = text if dated else f"1970-01-01T{text}"
        moment = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(iso)
    except ValueError:
        return None
    seconds = moment.replace(tzinfo=UTC, microsecond=0).timestamp()
    return seconds if dated else seconds % 86_400
