"""The papers' layer: dense neurons with random weights."""

import numpy as np

from fedelm.features.pooled import InputStatistics
from fedelm.layers.base import LayerKind
from fedelm.layers.hidden import HiddenLayer
from fedelm.options import TrainingOptions


class Random(LayerKind):
    title = "A network of random neurons"
    scaled = uses_relevance = True

    def build(self, inputs: InputStatistics, scale: float, options: TrainingOptions) -> HiddenLayer:
        """The scale only stretches the draw."""
        random = np.random.default_rng(options.seed)
        shape = (len(inputs.variances) + 1, options.neurons)
        if options.recipe == "thesis":
            drawn = scale * random.uniform(-1, 1, shape)
        else:
            drawn = scale * random.standard_normal(shape)
            drawn[1:] /= np.sqrt(inputs.variances.sum() or 1.0)
        if inputs.input_factors is not None:
            drawn[1:] *= inputs.input_factors[:, None]
        if options.activation == "rbf":
            # Random Fourier features of the Gaussian kernel take a uniform phase.
            drawn[0] = random.uniform(0, 2 * np.pi, options.neurons)
        return HiddenLayer(drawn[1:], drawn[0], options.activation)


LAYER = Random()
