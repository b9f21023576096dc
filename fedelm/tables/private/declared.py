"""A schema from the dictionary alone, and the bounds of its numbers."""

import math
from dataclasses import replace

import numpy as np

from fedelm.errors import InputError, require
from fedelm.tables.cells.times import CLOCK_PARTS, DATE_PARTS, calendar
from fedelm.tables.cells.words import given, in_order, keyed, keys_of
from fedelm.tables.dictionary import NUMBER_TYPES, TIME_TYPES, Field
from fedelm.tables.inference.positive import negatives
from fedelm.tables.limits import MAX_CLASSES
from fedelm.tables.names import canonical, find_column, listing, require_column
from fedelm.tables.options import ColumnOptions, Task
from fedelm.tables.schema import Feature, LeftOut, Schema

LARGEST_BOUND = 1e100
_PARTS = {"date": DATE_PARTS, "time": CLOCK_PARTS, "datetime": DATE_PARTS + CLOCK_PARTS}
_NEEDED = "Under --epsilon nothing is learnt from the rows without noise, so the dictionary must give"


def declared_schema(options: ColumnOptions) -> Schema:
    """Every field is a feature unless it has another role. There need be no target."""
    if options.dictionary is None:
        raise InputError("--epsilon needs --dictionary FILE, with each column's bounds or levels.")
    names = [field.name for field in options.dictionary.fields]
    for option, named in ("--categorical", options.categorical), ("--columns", options.columns):
        for name in named:
            require_column(name, names, "The dictionary", option)
    targets = [options.field(require_column(t, names, "The dictionary", "--target")) for t in options.target]
    roles = {canonical(target.name) for target in targets}
    require(len(roles) == len(targets), "--target names a column twice. Name it once.")
    reasons = {canonical(name): "it identifies a row" for name in names if options.field(name).unique}
    reasons |= dict.fromkeys(map(canonical, options.group), "--group names it")
    reasons |= {canonical(name): why for name in names if (why := options.why_unread(name))}
    others = sorted((name for name in names if canonical(name) not in roles), key=canonical)
    task = options.task or _task(targets, options)
    schema = Schema(
        options=replace(options, task=task if targets else None),
        task=task,
        targets=tuple(target.name for target in targets),
        classes=_classes(targets, task, options),
        negative=negatives({target.name: _labels(target) for target in targets}, options),
        features=tuple(_feature(options.field(n), options) for n in others if canonical(n) not in reasons),
        left_out=tuple(LeftOut(n, reasons[canonical(n)]) for n in others if canonical(n) in reasons),
    )
    require(schema.features, "No column of the dictionary is left to learn from. Add one beside the target.")
    _check_complete(schema)
    return schema


def bounds_of(field: Field) -> tuple[float, float]:
    """Infinite where the dictionary gives none."""
    if field.type == "boolean":
        return 0.0, 1.0
    low, high, listed = -np.inf, np.inf, given(field.levels).numbers
    if len(listed) and np.isfinite(listed).all():
        low, high = float(listed.min()), float(listed.max())
    return low if field.minimum is None else field.minimum, high if field.maximum is None else field.maximum


def ranges_of(schema: Schema) -> list[tuple[float, float, bool]]:
    """For each of `Schema.numbers`, and each target that is no class: its bounds, and whether it is whole."""

    def plain(name: str) -> tuple[float, float, bool]:
        field = schema.options.field(name)
        return *bounds_of(field), field.type in ("integer", "boolean")

    ranges = []
    for feature in schema.features:
        ranges += [plain(feature.name)] * (feature.kind == "number")
        for part in feature.parts:
            ends = calendar(np.array(plain(feature.name)[:2]), part).tolist() if part == "year" else (-1, 1)
            ranges.append((ends[0], ends[1], False))
    if schema.task == "multilabel":
        return ranges + [(0, 1, True)] * len(schema.targets)
    return ranges + [plain(name) for name in schema.targets if not schema.classes]


def _labels(field: Field) -> tuple[str, ...]:
    """Those that are listed, or else the whole numbers between the bounds."""
    low, high = bounds_of(field)
    if not field.levels and field.type in ("integer", "boolean") and high - low < MAX_CLASSES:
        return tuple(map(str, range(math.ceil(low), math.floor(high) + 1)))
    return in_order(keyed(field.levels, field).items())


def _task(targets: list[Field], options: ColumnOptions) -> Task:
    binary = bool(options.positive) or all(set(keys_of(_labels(field))) == {"0", "1"} for field in targets)
    if len(targets) != 1:
        return "multilabel" if targets and binary else "regression"
    (field,) = targets
    labelled = field.levels or field.type not in NUMBER_TYPES or find_column(field.name, options.categorical)
    return "classification" if binary or labelled else "regression"


def _classes(targets: list[Field], task: Task, options: ColumnOptions) -> tuple[str, ...]:
    require(
        not options.positive or task != "regression", "--positive makes classes, so it needs a class target."
    )
    require(task != "classification" or len(targets) == 1, "Classification takes one target. Name one.")
    for field in targets if task != "regression" else ():
        labels = _labels(field)
        require(len(labels) > 1, f"{_NEEDED} the classes of {field.name!r}: list two or more as its enum.")
        keys, positive = set(keys_of(labels, field)), set(keys_of(options.positive, field))
        require(
            positive < keys,
            f"--positive must name some of the labels of {field.name!r}, and not all: {listing(labels)}.",
        )
        require(
            task == "classification" or positive or keys == {"0", "1"},
            f"The multilabel target {field.name!r} must hold 0 and 1, or --positive must say which is 1.",
        )
    if task != "classification":
        return ()
    return ("0", "1") if options.positive else _labels(targets[0])


def _feature(field: Field, options: ColumnOptions) -> Feature:
    if field.type in TIME_TYPES:
        return Feature(field.name, "time", parts=_PARTS[field.type])
    numeric = field.type in NUMBER_TYPES or (field.type == "any" and {field.minimum, field.maximum} != {None})
    if field.levels or find_column(field.name, options.categorical) or not numeric:
        return Feature(field.name, "category", _labels(field))
    return Feature(field.name, "number", duration=field.type == "duration")


def _check_complete(schema: Schema) -> None:
    names = [*(feature.name for feature in schema.number_features), *schema.targets]
    unbounded = dict.fromkeys(
        name
        for name, (low, high, _) in zip(names, ranges_of(schema), strict=False)
        if not max(abs(low), abs(high)) <= LARGEST_BOUND
    )
    unlisted = [feature.name for feature in schema.categories if not feature.levels]
    wants = {"a minimum and a maximum for": [*unbounded], "the levels, as an enum, of": unlisted}
    lacking = ", and ".join(f"{what} {listing(columns)}" for what, columns in wants.items() if columns)
    require(
        not lacking,
        f"{_NEEDED} {lacking}. Take them from what is publicly known, or leave a column out with --ignore.",
    )
