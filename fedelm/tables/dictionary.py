"""A data dictionary: what is declared about the columns, and the Frictionless Table Schema that holds it."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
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

_OTHER_MARK: dict[str, Literal[".", ","]] = {".": ",", ",": "."}
_ALIASES = {"year": "integer", "yearmonth": "date"}
_ALIASES |= dict.fromkeys(("object", "array", "list", "geopoint", "geojson"), "any")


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
    exclusive: tuple[str, ...] = ()
    """Of `minimum` and `maximum`, those that no value may equal."""
    grouping: str = ""
    """A mark between a number's digits. A point or a comma is given through `decimal` instead."""
    bare: bool = True
    """Whether a number stands without text around it, such as its unit."""


UNDECLARED = Field()


@dataclass(frozen=True)
class Dictionary:
    fields: tuple[Field, ...]
    missing: tuple[str, ...] = ()
    """Codes for a missing cell in the columns that it does not list."""

    def field(self, column: str) -> Field:
        return self._by_name.get(canonical(column)) or Field(missing=self.missing)

    @property
    def declared(self) -> dict[str, Any]:
        """What stored digests cover. A property that release 0.1 did not know counts only where it is set."""
        unset = [(name, getattr(UNDECLARED, name)) for name in ("exclusive", "grouping", "bare")]
        fields = [dict(item for item in asdict(field).items() if item not in unset) for field in self.fields]
        return {"fields": fields, "missing": self.missing}

    @cached_property
    def _by_name(self) -> dict[str, Field]:
        return {canonical(field.name): field for field in self.fields}


class _Labelled(msgspec.Struct):
    value: str | int | float


_Value = str | bool | int | float
_Values = list[_Value | _Labelled]


class _Constraints(msgspec.Struct, rename="camel"):
    minimum: str | float | None = None
    maximum: str | float | None = None
    exclusive_minimum: str | float | None = None
    exclusive_maximum: str | float | None = None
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
    group_char: str = ""
    bare_number: bool = True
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
        schema = msgspec.convert(_table_schema(given, Path()), _TableSchema)
        fields = tuple(_field(field, schema) for field in schema.fields)
    except OSError as error:
        raise InputError(f"{where} cannot be read: {error.strerror}. Check --dictionary.") from None
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise InputError(
            f"{where} is not a Frictionless Table Schema in JSON: {str(error).replace('$.', '')}. "
            "Correct it; `fedelm serve-site DATA --dry-run --write-dictionary FILE` writes a first one."
        ) from None
    names = [canonical(field.name) for field in fields]
    require(all(names), f"{where} has a field without a name. Name it.")
    require(len(set(names)) == len(names), f"{where} lists a field twice, letter case aside. Remove one.")
    return Dictionary(fields, _texts(schema.missing_values or []))


def _table_schema(given: Any, folder: Path) -> Any:
    """The schema itself, or that of a data resource or of a package's only table. Each may be a path."""
    if not isinstance(given, Mapping):
        path = folder / Path(given).expanduser()
        given, folder = msgspec.json.decode(path.read_text("utf-8-sig"), type=dict), path.parent
    if "fields" in given:
        return given
    tables = [item["schema"] for item in given.get("resources", [given]) if "schema" in item]
    if len(tables) > 1:
        raise ValueError(f"it is a package of {len(tables)} tables, and only one can be used")
    return _table_schema(tables[0], folder) if tables else given


def _field(field: _Field, schema: _TableSchema) -> Field:
    kind: Any = _ALIASES.get(field.type, field.type)
    if kind not in ("any", "string", *TIME_TYPES, *NUMBER_TYPES):
        raise ValueError(f"field {field.name!r} has the unknown type {kind!r}")
    limits, listable = field.constraints, kind not in ("boolean", "duration", *TIME_TYPES)
    levels = _texts([*limits.enum] or field.categories) if listable else ()
    missing = schema.missing_values if field.missing_values is None else field.missing_values
    pattern = _pattern(field) if kind in TIME_TYPES else ""
    low, open_below = _limit(field, pattern, limits.minimum, limits.exclusive_minimum, 1)
    high, open_above = _limit(field, pattern, limits.maximum, limits.exclusive_maximum, -1)
    if field.group_char == field.decimal_char or re.search(r"\d", field.group_char):
        raise ValueError(f"the groupChar of field {field.name!r} is its decimalChar, or a digit")
    numeric = kind in ("number", "integer")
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
        decimal=field.decimal_char or _OTHER_MARK.get(field.group_char),
        true=tuple(field.true_values),
        false=tuple(field.false_values),
        exclusive=("minimum",) * open_below + ("maximum",) * open_above,
        grouping=field.group_char if numeric and field.group_char not in _OTHER_MARK else "",
        bare=field.bare_number or not numeric,
    )


def _texts(values: _Values) -> tuple[str, ...]:
    texts = (str(value.value if isinstance(value, _Labelled) else value) for value in values)
    return tuple(dict.fromkeys(text for text in texts if text.strip()))


def _pattern(field: _Field) -> str:
    """A time's format, if it has one that reads back what it writes."""
    if (pattern := field.format.removeprefix("fmt:")) in ("", "default", "any"):
        return ""
    if "%" not in pattern or seconds_by(pattern, f"{datetime(2001, 2, 3, tzinfo=UTC):{pattern}}") is None:
        raise ValueError(f"the format of field {field.name!r} is no pattern of strptime, such as %d.%m.%Y")
    return pattern


def _limit(
    field: _Field, pattern: str, closed: str | float | None, open: str | float | None, inwards: int
) -> tuple[float | None, bool]:
    """The tighter of two bounds on one side, and whether it is exclusive."""
    found = [] if closed is None else [(inwards * _bound(closed, field.type, pattern), False)]
    if open is not None:
        bound = inwards * _bound(open, field.type, pattern)
        found.append((bound // 1 + 1, False) if field.type in ("integer", "year") else (bound, True))
    return (inwards * max(found)[0], max(found)[1]) if found else (None, False)


def _bound(bound: str | float, kind: str, pattern: str) -> float:
    if not isinstance(bound, str) or kind not in (*TIME_TYPES, "yearmonth", "duration"):
        return float(bound)
    if kind == "duration":
        from fedelm.tables.cells.durations import seconds_in  # It needs Arrow, which is slow to import.

        readings = [seconds_in(bound)]
    else:
        readings = [seconds_by(form, bound) for form in (pattern, "", "%Y-%m")]
    for seconds in readings:
        if seconds is not None:
            return seconds
    raise ValueError(f"the bound {bound!r} is no {kind}" + " of a fixed length" * (kind == "duration"))


def is_dated(pattern: str) -> bool:
    return any(f"%{letter}" in pattern for letter in "YyGcx")


def seconds_by(pattern: str, text: str, last_year: int | None = None) -> float | None:
    """A time on its own clock, in a declared format or else in that of ISO 8601."""
    dated = is_dated(pattern) if pattern else text[2:3] != ":"
    try:
        iso = text if dated else f"1970-01-01T{text}"
        moment = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(iso)
        if last_year and "%y" in pattern:
            moment = moment.replace(year=last_year - (last_year - moment.year) % 100)
    except (ValueError, re.error):
        return None
    seconds = moment.replace(tzinfo=UTC, microsecond=0).timestamp()
    return seconds if dated else seconds % 86_400
