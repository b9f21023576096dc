"""Noticing rows that an encoding was not made for, in a stream's update and in prediction alike.

Each possible input and each target has a range. A column has drifted if too many rows lie outside one.
"""

from dataclasses import replace
from itertools import compress

import numpy as np

from fedelm.arrays import Array
from fedelm.features.blanks import Blanks
from fedelm.features.encoding import CONSTANT, Encoding, feature_names, possible_inputs, whole_categories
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


def ranges(schema: Schema, means: Array, deviations: Array) -> Array:
    """The lowest and highest expected value of each possible input and then each target."""
    quantities = [item.role == "number" for item in possible_inputs(schema)]
    quantities += [schema.task == "regression"] * len(schema.targets)
    # An indicator is out of range only if it was constant.
    reach = np.where(quantities, DEVIATIONS * deviations, deviations > 0) + 10 * CONSTANT * np.abs(means)
    return np.array([means - reach, means + reach])


def ranges_of(encoding: Encoding) -> Array:
    """As far as a model's encoding shows them. A column that it does not use has no bounds."""
    schema, inputs = encoding.schema, possible_inputs(encoding.schema)
    kept = {(item.role, item.column, item.level): item for item in encoding.inputs}
    used = {(item.of_numbers, item.column) for item in encoding.inputs}
    others = {("level", column, len(feature.levels)) for column, feature in enumerate(schema.categories)}
    whole = whole_categories(encoding)
    means, deviations = np.zeros((2, len(inputs) + len(schema.targets)))
    for place, item in enumerate(inputs):
        known = kept.get(key := (item.role, item.column, item.level))
        if item.role == "number":  # Only a standardised number has its deviation as its spread.
            standard = known and known.centre == known.mean
            means[place], deviations[place] = (
                (known.mean, known.spread) if known and standard else (0, np.inf)
            )
        else:
            usual = known and (key not in others or known.mean > SHARE / 2)
            # A level that has no input of its own may still have been trained on, with the rare ones.
            usual = usual or (item.role == "level" and key not in others and item.column not in whole)
            unflagged = item.role.endswith("missing") and not schema.options.missing_flags
            deviations[place] = bool(usual) or unflagged or (item.of_numbers, item.column) not in used
    deviations[len(inputs) :] = np.inf
    return ranges(schema, means, deviations)


def outside(rows: Rows, schema: Schema, bounds: Array) -> Array:
    """For each range, how many of the rows lie outside it. The order is that of `possible_inputs`."""
    (low, high), numbers, first_target = bounds, 2 * len(schema.numbers), -len(schema.targets)
    ones, filled = np.zeros((2, len(low)))
    ones[1:numbers:2], filled[1:numbers:2], start = np.isnan(rows.numbers).sum(axis=0), len(rows), numbers
    for levels, feature in zip(rows.levels.T, schema.categories, strict=True):
        end = start + len(feature.levels) + 2
        ones[start:end] = np.roll(np.bincount(levels - MISSING, minlength=end - start), -1)
        filled[start : end - 1], filled[end - 1], start = len(rows) - ones[end - 1], len(rows), end
    counts: Array = ones * (high < 1) + (filled - ones) * (low > 0)
    quantities = [(slice(0, numbers, 2), rows.numbers), (slice(first_target, None), rows.targets)]
    for places, values in quantities[: 2 if schema.task == "regression" else 1]:
        counts[places] = np.sum((values < low[places]) | (values > high[places]), axis=0)
    return counts


def drifted(counts: Array, rows: float, schema: Schema, *, eager: bool = False) -> list[str]:
    """The columns that have drifted, given the rows `outside`. If `eager`, all of a few rows suffice."""
    enough = (counts > SHARE * rows + rows**0.5) | (eager & (counts >= max(rows, 1)))
    names = [*feature_names(schema, possible_inputs(schema)), *schema.targets]
    return list(dict.fromkeys(compress(names, np.ravel(enough).tolist())))


def absurd(rows: Rows, schema: Schema, bounds: Array) -> list[str]:
    """The numeric columns that hold such a value."""
    ceilings = ABSURD * np.abs(bounds).max(axis=0, initial=1)
    numbers = [place for place, item in enumerate(possible_inputs(schema)) if item.role == "number"]
    over = np.abs(rows.numbers) > ceilings[numbers], np.abs(rows.targets) > ceilings[-len(schema.targets) :]
    return list(compress((*schema.numbers, *schema.targets), np.ravel(np.hstack(over).any(axis=0))))


def _with_codes_inside(numbers: Array, low: Array, high: Array) -> Array:
    """A rare 1 among 0s is many deviations out. But no whole number is far from the one beside it."""
    beside = (numbers == np.floor(numbers)) & (np.floor(low) <= numbers) & (numbers <= np.ceil(high))
    return np.where(beside & (np.ceil(low) <= high), numbers.clip(low, high), numbers)


class Unfamiliar:
    """Watches the rows that a model is asked to predict."""

    def __init__(self, encoding: Encoding) -> None:
        self._schema, self._bounds = encoding.schema, ranges_of(encoding)
        self._rows, self._counts = 0, np.zeros(self._bounds.shape[1])
        low, high = self._usual = self._bounds[:, : 2 * len(self._schema.numbers) : 2]
        reach = (WILD - 1) * (high - low) / 2
        self._far, self._wild = (low - reach, high + reach), np.zeros(len(low))
        self._blanks = Blanks(encoding)
        self._unknown = dict.fromkeys(encoding.closed, 0)

    def add(self, rows: Rows) -> None:
        self._rows += len(rows)
        self._blanks.add(rows)
        for column in self._unknown:
            self._unknown[column] += int(
                np.sum(rows.levels[:, column] == len(self._schema.categories[column].levels))
            )
        rows = replace(rows, numbers=_with_codes_inside(rows.numbers, *self._usual))
        self._counts += outside(rows, self._schema, self._bounds)
        self._wild += ((rows.numbers < self._far[0]) | (rows.numbers > self._far[1])).sum(axis=0)

    def doubts(self) -> list[Doubt]:
        """Where most of ten or more rows are wild, the column has another unit."""
        most = compress(self._schema.number_features, self._wild > max(self._rows / 2, 9))
        text = "lie far outside those of training. If they have another unit, pass --recode"
        names = [item.name for item in most if item.kind == "number"]
        return [Doubt(name, f"Most values of {name!r} {text} {f'{name}:x=x*FACTOR'!r}.") for name in names]

    def warnings(self, accept: tuple[str, ...] = ()) -> list[str]:
        inputs = possible_inputs(self._schema)
        passed = [find_column(name, accept) for name in feature_names(self._schema, inputs)]
        roles = ["" if accepted else item.role for item, accepted in zip(inputs, passed, strict=True)]
        roles += [""] * len(self._schema.targets)
        problems = {
            "lie far outside those of training": ["number"],
            "are levels that the model does not know": ["level"],
            "are missing, and the model has no term for a gap there": ["number missing", "level missing"],
        }
        texts = [
            f"Many values of {listing(names)} {problem}, so the predictions may be poor. "
            "Check that they have the units and codes that `fedelm inspect` shows."
            for problem, kinds in problems.items()
            if (names := drifted(self._counts * np.isin(roles, kinds), self._rows, self._schema, eager=True))
        ]
        known = drifted(self._counts * np.isin(roles, ["number"]), self._rows, self._schema, eager=True)
        wild = (
            item
            for item in compress(self._schema.number_features, self._wild)
            if not find_column(item.name, accept)
        )
        if names := [item.name for item in wild if item.kind == "number" and item.name not in known]:
            texts.append(
                f"A few values of {listing(names)} lie far outside those of training, so the predictions for "
                "their rows may be poor. Empty a code for a missing cell with --recode 'COL:VALUE='."
            )
        many = drifted(self._counts * np.isin(roles, ["level"]), self._rows, self._schema, eager=True)
        unknown = {
            self._schema.categories[column].name: rows for column, rows in self._unknown.items() if rows
        }
        if found := [
            f"{name!r} in {counted(rows, 'row')}" for name, rows in unknown.items() if name not in many
        ]:
            texts.append(
                f"A level that is unknown to the model gets a typical value: {', '.join(found[:LISTED])}."
            )
        return texts + self._blanks.warnings()
