"""Noticing rows that an encoding was not made for, in a stream's update and in prediction alike.

Each possible input and each target has a range. A column has drifted if too many rows lie outside one.
"""

from copy import copy
from itertools import compress

import numpy as np

from fedelm.arrays import Array, Indices, Mask
from fedelm.features.encoding import (
    CONSTANT,
    Encoding,
    Input,
    feature_names,
    possible_inputs,
    whole_categories,
)
from fedelm.tables.account import counted
from fedelm.tables.doubts import Doubt
from fedelm.tables.names import LISTED, find_column, listing
from fedelm.tables.schema import MISSING, Rows, Schema

DEVIATIONS = 3.0
SHARE = 0.25
"""By Chebyshev's inequality at most a ninth of the training rows lie beyond three deviations, whatever their
distribution. A column has drifted when over a quarter of the new rows do, by more than chance."""
ABSURD = 1e8
"""A value this many times the first rows' would swamp a stream's statistics, and could not be taken out."""
WILD = 10.0
"""A single value is doubted this many times as far from the mean as its range reaches: 30 deviations."""
LEFT = 0.2
"""A row is nearly blank if it fills at most this share of the cells that a training row filled on average."""


def ranges(schema: Schema, means: Array, deviations: Array) -> Array:
    """The lowest and highest expected value of each possible input and then each target."""
    quantities = [item.role == "number" for item in possible_inputs(schema)]
    quantities += [schema.task == "regression"] * len(schema.targets)
    # An indicator is out of range only if it was constant.
    reach = np.where(quantities, DEVIATIONS * deviations, deviations > 0) + 10 * CONSTANT * np.abs(means)
    return np.array([means - reach, means + reach])


def _odd(encoding: Encoding) -> Mask:
    """The possible inputs that are counted: a number beyond its range, and a mark that training had not."""
    schema, whole = encoding.schema, whole_categories(encoding)
    shares = {(item.role, item.column, item.level): item.mean for item in encoding.inputs}
    used = {(item.of_numbers, item.column) for item in encoding.inputs}

    def is_odd(item: Input) -> bool:
        share = shares.get((item.role, item.column, item.level))
        if item.role != "level":
            return item.role == "number" or (share is None and schema.options.missing_flags)
        if item.level == len(schema.categories[item.column].levels):
            return (share or 0) <= SHARE / 2
        # A level that has no input of its own may still have been trained on, with the rare ones.
        return share is None and item.column in whole

    return np.array([(x.of_numbers, x.column) in used and is_odd(x) for x in possible_inputs(schema)], bool)


def _level_places(schema: Schema) -> tuple[Indices, Indices]:
    """For each category, how many of the possible inputs are its own, and where they begin."""
    sizes = np.array([len(feature.levels) + 2 for feature in schema.categories], np.intp)
    return sizes, 2 * len(schema.numbers) + np.cumsum(sizes) - sizes


def outside(rows: Rows, schema: Schema, bounds: Array) -> Array:
    """For each range, how many of the rows lie outside it. The order is that of `possible_inputs`."""
    (low, high), numbers, first_target = bounds, 2 * len(schema.numbers), -len(schema.targets)
    sizes, starts = _level_places(schema)
    ones = np.bincount((rows.levels % sizes + starts).ravel("K"), minlength=len(low)).astype(float)
    ones[1:numbers:2], filled = np.isnan(rows.numbers).sum(axis=0), np.zeros(len(low))
    filled[1:numbers:2] = len(rows)
    for start, gaps in zip(starts, starts + sizes - 1, strict=True):
        filled[start:gaps], filled[gaps] = len(rows) - ones[gaps], len(rows)
    counts: Array = ones * (high < 1) + (filled - ones) * (low > 0)
    quantities = [(slice(0, numbers, 2), rows.numbers), (slice(first_target, None), rows.targets)]
    for places, values in quantities[: 2 if schema.task == "regression" else 1]:
        counts[places] = np.sum((values < low[places]) | (values > high[places]), axis=0)
    return counts


def _too_many(counts: Array | Indices, rows: float) -> Mask:
    return np.asarray(counts > SHARE * rows + rows**0.5)


def drifted(counts: Array, rows: float, schema: Schema) -> list[str]:
    """The columns that have drifted, given the rows `outside`."""
    names = [*feature_names(schema, possible_inputs(schema)), *schema.targets]
    return list(dict.fromkeys(compress(names, np.ravel(_too_many(counts, rows)).tolist())))


def absurd(rows: Rows, schema: Schema, bounds: Array) -> list[str]:
    """The numeric columns that hold such a value."""
    ceilings = ABSURD * np.abs(bounds).max(axis=0, initial=1)
    numbers = [place for place, item in enumerate(possible_inputs(schema)) if item.role == "number"]
    over = np.abs(rows.numbers) > ceilings[numbers], np.abs(rows.targets) > ceilings[-len(schema.targets) :]
    return list(compress((*schema.numbers, *schema.targets), np.ravel(np.hstack(over).any(axis=0))))


class Unfamiliar:
    """Watches the rows that a model is asked to predict."""

    def __init__(self, encoding: Encoding) -> None:
        self._schema = schema = encoding.schema
        self._odd, inputs = _odd(encoding), possible_inputs(schema)
        self._names, self._roles = feature_names(schema, inputs), [item.role for item in inputs]
        low, high = self._usual = np.outer([-1, 1], np.full(len(schema.numbers), np.inf))
        for item in encoding.inputs:  # Only a standardised number has its deviation as its spread.
            if item.role == "number" and item.centre == item.mean:
                reach = DEVIATIONS * item.spread + 10 * CONSTANT * abs(item.mean)
                self._usual[:, item.column] = item.mean - reach, item.mean + reach
        self._far = self._usual + np.outer([1 - WILD, WILD - 1], (high - low) / 2)
        self._sizes, self._starts = _level_places(schema)
        others = self._starts + self._sizes - 2
        self._closed = [(schema.categories[column].name, int(others[column])) for column in encoding.closed]
        # One input stands for each column in use. Its flag does, if it has one.
        flags_last = tuple(sorted(encoding.inputs, key=lambda item: item.role.endswith("missing")))
        own = dict(zip(feature_names(schema, flags_last), flags_last, strict=True)).values()
        self._used = np.array([x.column + len(low) * (not x.of_numbers) for x in own], np.intp)
        filled = sum(1 - item.mean if item.role.endswith("missing") else 1 for item in own)
        self._fewest_filled = LEFT * filled if filled else -1
        self._start()

    def _start(self) -> None:
        self._rows = self._blanks = self._first_blank = 0
        self._counts, self._wild = np.zeros(len(self._odd), np.intp), np.zeros(len(self._far[0]), np.intp)

    def anew(self) -> "Unfamiliar":
        """For another table."""
        (fresh := copy(self))._start()
        return fresh

    def add(self, rows: Rows) -> None:
        numbers, (low, high), counts = rows.numbers, self._usual, self._counts
        counts += np.bincount((rows.levels % self._sizes + self._starts).ravel("K"), minlength=len(counts))
        if np.count_nonzero(beyond := (numbers < low) | (numbers > high)):
            # A rare 1 among 0s is many deviations out. But no whole number is far from the one beside it.
            beside = (numbers == np.floor(numbers)) & (np.floor(low) <= numbers) & (numbers <= np.ceil(high))
            beyond &= ~(beside & (np.ceil(low) <= high))
            counts[: 2 * len(low) : 2] += beyond.sum(axis=0)
            self._wild += (beyond & ((numbers < self._far[0]) | (numbers > self._far[1]))).sum(axis=0)
        if np.count_nonzero(gaps := np.concatenate([np.isnan(numbers.T), rows.levels.T == MISSING])):
            counts[1 : 2 * len(low) : 2] += gaps[: len(low)].sum(axis=1)
            blank = (len(self._used) - gaps[self._used].sum(axis=0) <= self._fewest_filled).nonzero()[0]
            if len(blank) and not self._blanks:
                self._first_blank = self._rows + int(blank[0]) + 1
            self._blanks += len(blank)
        self._rows += len(rows)

    def doubts(self) -> list[Doubt]:
        """Where most of ten or more rows are wild, the column has another unit."""
        most = compress(self._schema.number_features, self._wild > max(self._rows / 2, 9))
        text = "lie far outside those of training. If they have another unit, pass --recode"
        names = [item.name for item in most if item.kind == "number"]
        return [Doubt(name, f"Most values of {name!r} {text} {f'{name}:x=x*FACTOR'!r}.") for name in names]

    def warnings(self, accept: tuple[str, ...] = ()) -> list[str]:
        """All of a few rows count as many."""
        many: dict[str, dict[str, None]] = {"number": {}, "level": {}, "missing": {}}
        if np.count_nonzero(counts := self._counts * self._odd):
            for place in np.flatnonzero(_too_many(counts, self._rows) | (counts >= self._rows)):
                if not find_column(name := self._names[place], accept):
                    many[self._roles[place].split()[-1]][name] = None
        problems = {
            "number": "lie far outside those of training",
            "level": "are levels that the model does not know",
            "missing": "are missing, and the model has no term for a gap there",
        }
        texts = [
            f"Many values of {listing([*names])} {problems[kind]}, so the predictions may be poor. "
            "Check that they have the units and codes that `fedelm inspect` shows."
            for kind, names in many.items()
            if names
        ]
        wild = (
            x.name for x in compress(self._schema.number_features, self._wild.tolist()) if x.kind == "number"
        )
        if names := [name for name in wild if name not in many["number"] and not find_column(name, accept)]:
            texts.append(
                f"A few values of {listing(names)} lie far outside those of training, so the predictions for "
                "their rows may be poor. Empty a code for a missing cell with --recode 'COL:VALUE='."
            )
        unknown = (
            (name, int(self._counts[place])) for name, place in self._closed if name not in many["level"]
        )
        if found := [f"{name!r} in {counted(rows, 'row')}" for name, rows in unknown if rows]:
            texts.append(
                f"A level that is unknown to the model gets a typical value: {', '.join(found[:LISTED])}."
            )
        if self._blanks:
            texts.append(
                f"Found {counted(self._blanks, 'row')} with all or nearly all of the model's columns missing "
                f"(the first is row {self._first_blank:,} of the data). "
                "Their predictions say little about them."
            )
        return texts
