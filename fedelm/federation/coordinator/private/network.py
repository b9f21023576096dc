"""An additive model as an ordinary network: one ramp between each two knots, and one for each level."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from fedelm.arrays import Array
from fedelm.features.encoding import Encoding, Input
from fedelm.federation.coordinator.private.descent import Design
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import Rules
from fedelm.model.network import Model
from fedelm.model.summary import Summary
from fedelm.tables.schema import Schema

SURE = 3.5
"""The model records a share of missing cells only if they are this many deviations of the noise."""


def network(schema: Schema, design: Design, W: Array, summary: Summary) -> Model:
    inputs: list[Input] = []
    ramps: list[tuple[float, float, float]] = []
    weights, intercept, basis = [], W[0].copy(), design.basis

    def flag(item: Input, weight: Array) -> None:
        ramps.append((len(inputs), 0, 1))
        inputs.append(item)
        weights.append(weight)

    def missing_share(cells: slice) -> float:
        count = design.counts[cells][-1]
        return float(count / design.rows) if count > SURE * design.noise else 0.0

    for column, (knots, cells) in enumerate(zip(basis.knots, basis.columns, strict=False)):
        (*heights, gap), counts = W[cells], design.counts[cells]
        mean, spread = moments(knots, counts[:-1])
        spread = spread or 1.0
        # They are too rough to doubt new rows by, as `drift` would if the input were centred on its mean.
        centre = float(knots[counts[:-1].argmax()])
        scaled = (knots - centre) / spread
        ramps += [(len(inputs), start, end) for start, end in pairwise(scaled)]
        inputs.append(Input("number", column, mean=mean, centre=centre, spread=spread))
        weights += list(np.diff(heights, axis=0))
        intercept += heights[0]
        filled = np.array([np.interp(mean, knots, line) for line in np.transpose(heights)])
        flag(Input("number missing", column, mean=missing_share(cells)), gap - filled)
    for column, cells in enumerate(basis.columns[len(basis.knots) :]):
        # A missing cell sets every level's input to its mean, here 0.
        for level, weight in enumerate(W[cells][:-1]):
            flag(Input("level", column, level), weight)
        flag(Input("level missing", column, mean=missing_share(cells)), W[cells][-1])
    unwarped = np.tile([[0.0, 0.0], [1.0, 1.0]], (len(inputs), 1, 1))
    layer = HiddenLayer(
        np.zeros((len(inputs), 0)), np.zeros(0), "sigmoid", Rules.of_ramps(np.array(ramps)), unwarped
    )
    centres, spreads = map(tuple, design.scaling.tolist())
    return Model(
        encoding=Encoding(schema, tuple(inputs), centres, spreads),
        layer=layer,
        weights=np.array(weights),
        intercept=intercept,
        sharpness=(1.0,) * len(schema.targets) if schema.task != "regression" else None,
        link=design.loss.link,
        summary=replace(summary, options=replace(summary.options, neurons=layer.neurons)),
    )


def moments(knots: Array, counts: Array) -> tuple[float, float]:
    """A column's mean and standard deviation, roughly."""
    mean = np.average(knots, weights=counts)
    return float(mean), float(np.sqrt(np.average((knots - mean) ** 2, weights=counts)))
