"""What an option is: a field of a dataclass that derives from `Options`.

    seed: int = option(0, "The seed of the hidden layer.", "N", rule=at_least(0))

A `bool` is a switch, a `Literal` a choice, and a `tuple[str, ...]` a repeatable flag.
"""

import csv
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import Field, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin

from fedelm import spelling
from fedelm.errors import InputError

T = TypeVar("T")

Rule = tuple[Callable[[Any], object], str]
"""A test of a value, and what to say after the option's name when it fails."""

POSITIVE: Rule = (lambda value: 0 < value < math.inf, "must be a finite number, above zero")
NOT_NEGATIVE: Rule = (lambda value: 0 <= value < math.inf, "must be a finite number, zero or more")


def at_least(least: int) -> Rule:
    return lambda value: value >= least, f"must be at least {least}"


def between(least: float, most: float) -> Rule:
    return lambda value: least <= value <= most, f"must lie between {least:,} and {most:,}"


@dataclass(frozen=True)
class Option:
    default: Any
    help: str
    metavar: str | None = None
    rule: Rule | None = None
    shown: str | None = None
    """What the help calls the default, where its value does not say."""
    commas: bool = False
    """In a flag or a file, `a,b` is two items. One that holds a comma goes in double quotes, as in CSV."""
    load: Callable[[Any], object] | None = None
    """What reads the file that it names or, if it is repeatable, its texts."""
    layers: tuple[str, ...] | None = None
    """The only layers that it applies to."""
    name: str = ""
    kind: Any = None
    """The field's type, without None."""
    section: str = ""

    @cached_property
    def choices(self) -> tuple[str, ...]:
        return get_args(self.kind) if get_origin(self.kind) is Literal else ()

    @property
    def repeatable(self) -> bool:
        return get_args(self.kind)[1:] == (...,)

    @property
    def is_path(self) -> bool:
        return self.kind is Path or (self.load is not None and not self.repeatable)

    def split(self, value: object) -> object:
        """What a flag or a file holds, as a keyword would."""
        return split_at_commas(value) if self.commas else value

    def check(self, value: object, written: str | None = None) -> None:
        """An error names the option as it was `written`, by default as its flag."""
        choice: Rule = (self.choices.__contains__, f"must be one of {', '.join(self.choices)}")
        rule = choice if self.choices else self.rule
        if value is not None and rule and not rule[0](value):
            raise InputError(f"{written or spelling.flag(self.name)} {rule[1]}.")


def option(default: Any, help: str, metavar: str | None = None, **more: Any) -> Any:
    """A dataclass's field. The further keywords are those of `Option`."""
    return field(default=default, metadata={Option: Option(default, help, metavar, **more)})


class Options:
    """The base of a dataclass of options, which the help lists in one `section`."""

    OPTIONS: ClassVar[dict[str, Option]]

    def __init_subclass__(cls, section: str) -> None:
        cls.OPTIONS = {}
        for name, kind in inspect.get_annotations(cls).items():
            if isinstance(declared := vars(cls).get(name), Field) and Option in declared.metadata:
                each = replace(
                    declared.metadata[Option], name=name, kind=_without_none(kind), section=section
                )
                cls.OPTIONS[name], spelling.CHOICES[name] = each, each.choices
                if kind is bool:
                    spelling.SWITCHES.add(name)

    def __post_init__(self) -> None:
        for name, each in self.OPTIONS.items():
            each.check(getattr(self, name))

    @classmethod
    def only(cls, *names: str) -> list[Option]:
        return [cls.OPTIONS[name] for name in names]

    @classmethod
    def without(cls, *names: str) -> list[Option]:
        return [each for name, each in cls.OPTIONS.items() if name not in names]


Group = type[Options] | list[Option]


def by_name(*groups: Group) -> dict[str, Option]:
    lists = (group if isinstance(group, list) else group.OPTIONS.values() for group in groups)
    return {each.name: each for options in lists for each in options}


def filled(kind: type[T], values: Mapping[str, Any]) -> T:
    """The dataclass, from those of the values that are its fields. Files that they name are read now."""
    own = {each.name: values[each.name] for each in fields(kind) if each.name in values}  # type: ignore[arg-type]
    for name, each in getattr(kind, "OPTIONS", {}).items():
        if each.load and name in own:
            own[name] = each.load(own[name])
    return kind(**own)


def split_at_commas(value: object) -> list[str]:
    texts = map(str, value if isinstance(value, list) else [value])
    return [item.strip() for row in csv.reader(texts, skipinitialspace=True) for item in row]


def _without_none(kind: Any) -> Any:
    optional = get_origin(kind) in (Union, UnionType)
    return next(part for part in get_args(kind) if part is not NoneType) if optional else kind
