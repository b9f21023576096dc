"""The default layer. It starts from the columns, and gains the neurons that the rows ask for."""

import numpy as np

from fedelm.features.pooled import InputStatistics
from fedelm.layers.base import LayerKind
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import Rules
from fedelm.options import TrainingOptions
from fedelm.tables.account import counted

COLUMN_GAIN, LEVEL_GAIN = 1.5, 1.0
"""Beside a dense neuron's gain of 1. The plainer a neuron, the less the ridge holds it back."""


class Grown(LayerKind):
    title = "A network of rules and neurons, grown to fit the rows"
    grows, fallback = True, "random"

    def build(self, inputs: InputStatistics, scale: float, options: TrainingOptions) -> HiddenLayer:
        """Each input itself, with its outliers clipped."""
        assert inputs.distributions
        items, links, warp = inputs.encoding.inputs, inputs.distributions.links, inputs.distributions.warp
        gains = [
            COLUMN_GAIN * (end - start) if items[int(place)].role == "number" else LEVEL_GAIN
            for place, start, end in links
        ]
        rules = Rules.of_ramps(links, np.array(gains))
        return HiddenLayer(np.empty((len(items), 0)), np.empty(0), options.activation, rules, warp)

    def describe(self, kept: HiddenLayer, options: TrainingOptions) -> str:
        dense, rules = len(kept.biases), counted(len(kept.rules or ()), "rule")
        kinds = [rules, *[f"{dense:,} dense ({options.activation})"] * bool(dense)]
        if forest := kept.forest:
            parts = {
                f"a forest of {forest.leaves:,} leaves": forest.trees,
                "the levels' effects": forest.effects,
            }
            kinds.append(f"{len(forest):,} for {' and '.join(text for text, part in parts.items() if part)}")
        return f"{kept.neurons:,} grown" + (f": {', '.join(kinds)}" if kinds[1:] else ", all of them rules")


LAYER = Grown()
