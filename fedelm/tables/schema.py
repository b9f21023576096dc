"""The columns that the sites have agreed on, and a batch of rows parsed to match them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Literal

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.tables.options import ColumnOptions, Task

BLOCK_ROWS = 2048
"""Rows of H that exist at once: enough to keep BLAS at full speed, and 16 MB at 1,000 neurons."""
MISSING = -1
"""In `Rows.levels`, an empty cell."""
UNKNOWN_CLASS = -1
"""In `Rows.targets`, a label that is not among the schema's classes."""
EMPTY = "it is empty"
"""Why a column with no value is left out. A stream watches such a one."""

Unit = Literal["rows", "groups", "twins", "cells", "time"]
"""What validation holds out."""
Split = Literal["inputs", "groups", "units"]
"""How far a site looks for its units: not at all, for all but time, or for all. Under the first, rows with
equal inputs stay together, so that a weight of 2 is the same as a repeated row."""


@dataclass(frozen=True)
class Feature:
    name: str
    kind: Literal["number", "category", "time"]
    levels: tuple[str, ...] = ()
    """A category's named levels."""
    parts: tuple[str, ...] = ()
    """The calendar features that a time yields, each one a number."""
    date_order: str | None = None
    """How the sites wrote dates such as 01/02/2024, for a later file that does not show it."""
    duration: bool = False
    """Whether a number may be written as a length of time, such as 26:10:00."""


@dataclass(frozen=True)
class HeldOut:
    """What the holdout and the folds were made of, at so many sites."""

    unit: Unit
    columns: tuple[str, ...]
    sites: int


@dataclass(frozen=True)
class LeftOut:
    name: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class Schema:
    options: ColumnOptions
    task: Task
    targets: tuple[str, ...]
    classes: tuple[str, ...] = ()
    """For classification, the labels in order. With `positive` they are "0" and "1"."""
    negative: tuple[str, ...] = ()
    """With `positive`, the labels that the sites named and that became class 0."""
    features: tuple[Feature, ...]
    """In order of name, whatever their order in any file."""
    left_out: tuple[LeftOut, ...] = ()
    split: Split = "inputs"
    complete: bool = False
    """Whether a row with a gap in any feature is skipped, as one without a target is."""

    @cached_property
    def numbers(self) -> tuple[str, ...]:
        """The names of the columns of `Rows.numbers`."""
        names: list[str] = []
        for feature in self.features:
            if feature.kind == "number":
                names.append(feature.name)
            names.extend(f"{feature.name} ({part})" for part in feature.parts)
        return tuple(names)

    @cached_property
    def number_features(self) -> tuple[Feature, ...]:
        """The feature behind each column of `Rows.numbers`. A time is behind several."""
        return tuple(item for item in self.features if item.kind != "category" for _ in item.parts or [None])

    @cached_property
    def categories(self) -> tuple[Feature, ...]:
        """The features behind the columns of `Rows.levels`."""
        return tuple(feature for feature in self.features if feature.kind == "category")

    @property
    def outputs(self) -> int:
        """The number of columns of T: one for two classes, otherwise one per class or target."""
        if self.task == "classification":
            return len(self.classes) if len(self.classes) > 2 else 1
        return len(self.targets)


@dataclass(frozen=True, kw_only=True)
class Rows:
    """Some rows of a table, in the file's order."""

    numbers: Array
    """Rows x `Schema.numbers`: finite, or NaN where a cell is missing."""
    levels: Indices
    """Rows x `Schema.categories`: a level's index, `len(levels)` for any other value, or `MISSING`."""
    targets: Array
    """Rows x targets: a value, a 0/1 label, a class's index or `UNKNOWN_CLASS`; NaN where missing."""
    weights: Array
    """Finite and not negative; 1 without a weight column."""
    draw: Array
    """Chooses the row's holdout and fold. Even over [0, 1), shared by a unit, and low for late times."""
    person: Array = field(default_factory=lambda: np.zeros(0))
    """A hash of the row's group, between 0 and 1. It is 0, as by default, where the row is its own person."""
    durations: Array = field(default_factory=lambda: np.zeros(0))
    """How long each row was followed. They are 0 without --duration."""
    baselines: Array = field(default_factory=lambda: np.zeros(0))
    """In training, the log of the site's cumulative hazard by then. It makes an event a count of 0 or 1."""
    lot: Array = field(default_factory=lambda: np.zeros(0))
    """At a served site, the number of the lot in which the row came. Those of its first run have 0."""

    def __post_init__(self) -> None:
        count = len(self.weights)
        for name in "person", "durations", "baselines", "lot":
            if len(getattr(self, name)) != count:
                object.__setattr__(self, name, np.zeros(count))

    @classmethod
    def joined(cls, schema: Schema, blocks: Iterable["Rows"] = ()) -> "Rows":
        """The blocks end to end. The schema gives the shapes, should there be none."""
        none = cls(
            numbers=np.empty((0, len(schema.numbers))),
            levels=np.empty((0, len(schema.categories)), dtype=np.intp),
            targets=np.empty((0, len(schema.targets))),
            weights=np.empty(0),
            draw=np.empty(0),
        )
        parts = [none, *blocks]
        return cls(**{f.name: np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)})

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, which: slice | Mask) -> "Rows":
        if isinstance(which, np.ndarray) and which.dtype == bool and which.all():
            return self
        return Rows(**{name: values[which] for name, values in vars(self).items()})


def labelled(rows: Rows) -> Mask:
    """The rows that have every target."""
    return np.asarray(~np.isnan(rows.targets).any(axis=1))


def usable(rows: Rows, schema: Schema) -> Mask:
    """The labelled rows, less those of a class that the schema lacks."""
    known: Mask = (rows.targets[:, 0] != UNKNOWN_CLASS) | (schema.task != "classification")
    return labelled(rows) & known


def in_blocks(rows: Rows) -> Iterator[Rows]:
    if 0 < len(rows) <= BLOCK_ROWS:
        return iter([rows])
    return (rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS))


def summed(rows: Rows, schema: Schema) -> Mask:
    """The rows that enter a sum: those with a weight, and with any target that the schema names."""
    return (usable(rows, schema) if schema.targets else True) & (rows.weights > 0)
