"""A condition on a column, as `--where` and `--holdout-after` give it. It is data, and is never evaluated."""

import csv
import re
from dataclasses import dataclass
from typing import Literal, cast

from fedelm.errors import InputError, require

Operator = Literal["=", "!=", "<", "<=", ">", ">="]

_FORM = re.compile(r'\s*(?:"(?P<quoted>[^"]+)"|(?P<plain>[^<>=!]+?))\s*(?P<sign>[<>=!]+)\s*(?P<value>.*?)\s*')
_SIGNS = {"=": "=", "==": "=", "!=": "!=", "<>": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_JOINED = re.compile(r"(\s(and|or)\s|[&|;,]).*[<>=]", re.IGNORECASE)


@dataclass(frozen=True)
class Condition:
    """A missing cell meets none, except `COL=`. `COL!=` asks for any value."""

    column: str
    operator: Operator
    values: tuple[str, ...]
    """One number or date for an ordering. `=` and `!=` take any number of labels."""

    @property
    def orders(self) -> bool:
        return self.operator not in ("=", "!=")

    def __str__(self) -> str:
        if not self.values:
            return f"{self.column} is {'missing' if self.operator == '=' else 'given'}"
        return f"{self.column} {self.operator} {', '.join(self.values)}"


def read_condition(text: str) -> Condition:
    """From `--where`.

    >>> str(read_condition("age>=50")), read_condition('ward = east, "a,b"').values
    ('age >= 50', ('east', 'a,b'))
    """
    match = _FORM.fullmatch(text)
    if not match or match["sign"] not in _SIGNS:
        remedy = "write a column, = != < <= > or >=, and a value, like 'age>=50'"
        raise InputError(f"--where cannot read {text!r}: {remedy}.")
    require(
        not _JOINED.search(re.sub('"[^"]*"', "", match["value"])),
        f"--where takes one condition, and {text!r} holds several. Repeat the option: a row must meet all.",
    )
    operator, value = cast(Operator, _SIGNS[match["sign"]]), match["value"]
    if len(value) > 1 and value[0] == value[-1] == "'" and "'" not in value[1:-1]:
        value = f'"{value[1:-1]}"'
    values = tuple(filter(None, map(str.strip, next(csv.reader([value], skipinitialspace=True)))))
    condition = Condition(match["quoted"] or match["plain"], operator, values)
    require(
        len(values) == 1 or not condition.orders,
        f"--where needs one number or date, and {text!r} has not. Write it like 1234.5 or 2024-06-30.",
    )
    return condition


def read_cut(text: str) -> Condition:
    """From `--holdout-after`: the condition that the later rows meet."""
    column, _, value = map(str.strip, text.rpartition("="))
    require(
        column and value and column[-1] not in "<>!=",
        f"--holdout-after cannot read {text!r}: write COL=VALUE, like 'date=2024-06-30'.",
    )
    return Condition(column, ">", (value,))
