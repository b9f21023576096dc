"""What a kind of layer must say."""

from abc import ABC, abstractmethod

from fedelm.features.pooled import InputStatistics
from fedelm.layers.hidden import HiddenLayer
from fedelm.options import LayerChoice, TrainingOptions


class LayerKind(ABC):
    title: str
    """What a report calls such a model."""
    scaled = False
    """Whether `build` uses the scale."""
    uses_relevance = False
    """Whether `build` uses the inputs' factors, which the sites must then sum."""
    grows = False
    """Whether the layer that is built gains neurons while they help. Any other is kept, and only tuned."""
    fallback: LayerChoice | None = None
    """What is trained in its place where a site refuses growth."""
    has_coefficients = False
    """Whether each neuron is one input, so that its weight is read as a coefficient."""

    @abstractmethod
    def build(self, inputs: InputStatistics, scale: float, options: TrainingOptions) -> HiddenLayer:
        """The layer before any validation."""

    def describe(self, kept: HiddenLayer, options: TrainingOptions) -> str:
        """A model's neurons, in a line."""
        return f"{kept.neurons:,} kept of {options.neurons:,} ({options.activation})"
