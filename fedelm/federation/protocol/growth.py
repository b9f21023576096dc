"""The requests that grow a layer."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, Whole, zeros
from fedelm.features.encoding import Encoding, possible_inputs
from fedelm.federation.protocol.catalogue import Extra, declare
from fedelm.federation.protocol.columns import CASE_BINS
from fedelm.federation.protocol.limits import MAX_COVARIANCE_INPUTS, MAX_EDGES, at_most, sound
from fedelm.layers.rules import Rules
from fedelm.model.findings import FEWEST
from fedelm.optim.folds import PARTS, Folds
from fedelm.options import MAX_NEURONS
from fedelm.tables.schema import Schema


@dataclass(frozen=True)
class ValueCounts:
    below: Array
    at: Array
    """The weight of the training rows whose value is at most each edge, and exactly that edge."""
    indicators: Array
    """If asked for, the number of training rows in which each possible input is 1."""
    cases: Array
    """With those, the rows' weight in `CASE_BINS` bins of their hashes."""


@declare(
    reveals="A histogram of each numeric column on a grid of round numbers, the rows of each level, and the "
    "rows' weight in 1,024 bins of their hashes.",
    grant="allow_growth",
    narrow=("below", "at", "indicators", "cases"),
)
@dataclass(frozen=True)
class CountValues:
    schema: Schema
    edges: Array
    """`Schema.numbers` x edges."""
    first: bool

    def blank(self) -> ValueCounts:
        indicators = len(possible_inputs(self.schema)) * self.first
        return ValueCounts(*zeros(self.edges.shape, self.edges.shape, indicators, CASE_BINS * self.first))

    def check(self) -> None:
        sound(self.edges.ndim == 2 and len(self.edges) == len(self.schema.numbers))
        at_most(self.edges.shape[1], MAX_EDGES, "edges in a histogram")


@dataclass(frozen=True)
class RuleCounts:
    """Of people. A site counts no further than it takes to tell that they are enough."""

    off: Whole
    """Parts x ends x rules: those who are not at that end."""
    classes: Whole
    """Parts x classes, or else one for all."""
    slopes: Whole
    """The same classes x rules: those who are at neither end."""
    apart: Whole
    """Above the diagonal, those for whom two rules are not at the same end. Below, not at opposite ends."""
    shared: Whole
    """If asked for, the rows that are at the upper end of two rules. The first is one that all rows meet."""


@declare(
    reveals="Whether under 5 people of a fold or a class have a level, and under 10 tell two levels apart.",
    extras={
        "rules": Extra(
            "The same of a grown layer's rules.", "allow_growth", lambda request: not request.shared
        ),
        "shared": Extra("For a linear model, the rows that two levels share."),
    },
)
@dataclass(frozen=True)
class CountRules:
    encoding: Encoding
    rules: Rules
    gaps: Array
    """What stands for a gap in each input. The mean would set those rows apart from all others."""
    ends: Array
    """Two values of each rule, which many rows may have. They may be the same."""
    folds: Folds
    most: int
    """`apart` is counted up to here, and reaches it with `FEWEST` groups."""
    lone: bool = False
    """Whether only the rows count that a lone forest leaves out."""
    shared: bool = False

    def blank(self) -> RuleCounts:
        L, classes = len(self.rules), len(self.encoding.schema.classes) or 1
        shapes = (PARTS, 2, L), (PARTS, classes), (classes, L), (L, L), ((1 + L) * self.shared,) * 2
        return RuleCounts(*(np.zeros(shape, np.int32) for shape in shapes))

    def check(self) -> None:
        inputs = len(self.encoding.inputs)
        at_most(len(self.rules), MAX_COVARIANCE_INPUTS if self.shared else MAX_NEURONS, "rules")
        sound(self.rules.fits(inputs), self.gaps.shape == (inputs,), self.ends.shape == (2, len(self.rules)))
        sound(0 < self.most <= 2 * FEWEST)
