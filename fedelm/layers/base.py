"""What a kind of layer must say."""

from abc import ABC, abstractmethod
from typing import Protocol, TypeVar

from fedelm.features.pooled import InputStatistics
from fedelm.layers.hidden import HiddenLayer
from fedelm.options import LayerChoice, TrainingOptions

Plan = TypeVar("Plan", covariant=True)


class Planner(Protocol[Plan]):
    """The coordinator's ways to settle a layer, C and lambda1."""

    def tune(self, *, without_aliases: bool = False) -> Plan:
        """Keep the layer as it is built, and cross-validate the settings that the options leave open."""

    def grow(self) -> Plan:
        """Add neurons to the layer that is built, while they help."""


class LayerKind(ABC):
    title: str
    """What a report calls such a model."""
    scaled = False
    """Whether `build` uses the scale."""
    uses_relevance = False
    """Whether `build` uses the inputs' factors, which the sites must then sum."""
    grows = False
    """Whether the inputs' distributions are measured, and the layer changes from one problem to the next."""
    fallback: LayerChoice | None = None
    """What is trained in its place where a site refuses growth."""
    has_coefficients = False
    """Whether each neuron is one input, so that its weight is read as a coefficient."""

    @abstractmethod
    def build(self, inputs: InputStatistics, scale: float, options: TrainingOptions) -> HiddenLayer:
        """The layer before any validation."""

    def plan(self, planner: Planner[Plan], options: TrainingOptions) -> Plan:
        return planner.tune()

    def describe(self, kept: HiddenLayer, options: TrainingOptions) -> str:
        """A model's neurons, in a line."""
        return f"{kept.neurons:,} kept of {options.neurons:,} ({options.activation})"
