"""What a command sets out to do. It says so at once, so that a site can refuse before any sum is computed.

It is only the coordinator's word. A site that serves a study holds each later request to that study too.
"""

import hashlib
import re
import secrets
from dataclasses import dataclass, field, is_dataclass
from typing import Any, Literal, get_args

import msgspec

from fedelm.federation.protocol.limits import MAX_EDGES, check_texts, sound
from fedelm.options import SolverOptions, TrainingOptions, training_options
from fedelm.options.definition import Options
from fedelm.tables.conditions import read_condition, read_cut
from fedelm.tables.limits import MAX_COLUMNS
from fedelm.tables.names import canonical

Analysis = Literal["train", "follow", "evaluate", "describe", "explain"]

ANY: tuple[Analysis, ...] = get_args(Analysis)
TRAINING: tuple[Analysis, ...] = ("train", "follow")
SCORING: tuple[Analysis, ...] = (*TRAINING, "evaluate")

LONGEST_SETTING = 200
"""A longer value is cut short, and ends with its digest."""
_NAMING = ("target", "columns", "ignore", "categorical", "weight", "group", "time", "exposure", "duration")
_UNORDERED = ("columns", "ignore", "categorical", "group", "missing", "positive")


def new_run() -> str:
    return secrets.token_hex(6)


@dataclass(frozen=True)
class Intent:
    analysis: Analysis
    settings: dict[str, str]
    """As `settings_of` gives them."""
    columns: tuple[str, ...] = ()
    """Those of the model that it brings, if it brings one."""
    run: str = field(default_factory=new_run)
    """The same in every conversation of one command, and in every site's log."""
    part: str = ""
    """Which of a study's named analyses it is."""

    def check(self) -> None:
        sound(bool(re.fullmatch("[0-9a-f]{12}", self.run)))
        check_texts([*self.settings, *self.settings.values(), self.part], MAX_EDGES, "settings")
        check_texts(self.columns, MAX_COLUMNS, "columns")


def settings_of(*options: Any, **switches: object) -> dict[str, str]:
    """Each option that is not at its default, by keyword. Two spellings of one value give the same text.

    >>> from fedelm.tables.options import ColumnOptions
    >>> settings_of(ColumnOptions(target=("Y",), ignore=("b", "a")), by_site=False, where=("age >=50",))
    {'target': '["y"]', 'ignore': '["a","b"]', 'where': '["age >= 50"]'}
    """
    values: dict[str, object] = {}
    for group in options:
        defaults = {name: each.default for name, each in group.OPTIONS.items()}
        if isinstance(group, TrainingOptions):
            values |= _changed(group.solver, vars(SolverOptions()))
            if group.layer == "linear":
                defaults = vars(training_options({"layer": "linear"})) | {"layer": defaults["layer"]}
        values |= _changed(group, defaults)
    values |= {name: value for name, value in switches.items() if value}
    return {name: _text(name, value) for name, value in values.items()}


def _changed(group: Options, defaults: dict[str, Any]) -> dict[str, object]:
    return {name: getattr(group, name) for name in group.OPTIONS if getattr(group, name) != defaults[name]}


def _text(name: str, value: Any) -> str:
    if is_dataclass(value):
        return f"a file with the digest {_digest(msgspec.json.encode(value))}"
    if name in _NAMING:
        value = canonical(value) if isinstance(value, str) else list(map(canonical, value))
    elif name == "where":
        value = [str(read_condition(text)) for text in value]
    elif name == "derive":
        value = ["".join(each.written.split()) for each in value]
    elif name == "holdout_after":
        value = str(read_cut(value))
    text = msgspec.json.encode(sorted(value) if name in _UNORDERED else value).decode()
    return text if len(text) <= LONGEST_SETTING else f"{text[:LONGEST_SETTING]}... {_digest(text.encode())}"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]
