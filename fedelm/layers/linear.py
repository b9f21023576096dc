"""An ordinary regression: one neuron for each input but the reference levels."""

import numpy as np

from fedelm.features.encoding import reference_levels
from fedelm.features.pooled import InputStatistics
from fedelm.layers.base import LayerKind
from fedelm.layers.hidden import HiddenLayer
from fedelm.options import TrainingOptions


class Linear(LayerKind):
    title = "An ordinary regression"
    has_coefficients = True

    def build(self, inputs: InputStatistics, scale: float, options: TrainingOptions) -> HiddenLayer:
        chosen = ~reference_levels(inputs.encoding)
        return HiddenLayer(np.eye(len(chosen))[:, chosen], np.zeros(np.count_nonzero(chosen)), "linear")

    def describe(self, kept: HiddenLayer, options: TrainingOptions) -> str:
        return f"{kept.neurons:,}, each one input of a linear model"


LAYER = Linear()
