"""The random hidden layer: H = h(X A + b)."""

from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.errors import require
from fedelm.options import Activation, TrainingOptions


@dataclass(frozen=True)
class HiddenLayer:
    weights: Array
    """A: inputs x neurons."""
    biases: Array
    activation: Activation

    def __post_init__(self) -> None:
        matched = self.weights.ndim == 2 and self.biases.shape == self.weights.shape[1:]
        require(matched, "The hidden layer's weights and biases differ in shape.")

    @classmethod
    def draw(cls, inputs: int, variance: float, scale: float, options: TrainingOptions) -> "HiddenLayer":
        """Draw a layer for encoded inputs of the given total variance. The scale only stretches the draw."""
        random = np.random.default_rng(options.seed)
        shape = (inputs + 1, options.neurons)
        if options.recipe == "thesis":
            drawn = scale * random.uniform(-1, 1, shape)
        else:
            drawn = scale * random.standard_normal(shape)
            drawn[1:] /= np.sqrt(variance or 1.0)
        if options.activation == "rbf":
            # Random Fourier features of the Gaussian kernel take a uniform phase.
            drawn[0] = random.uniform(0, 2 * np.pi, options.neurons)
        return cls(drawn[1:], drawn[0], options.activation)

    @property
    def neurons(self) -> int:
        return len(self.biases)

    def keeping(self, neurons: Mask) -> "HiddenLayer":
        return replace(self, weights=self.weights[:, neurons], biases=self.biases[neurons])

    def __call__(self, X: Array) -> Array:
        H: Array = X @ self.weights
        H += self.biases
        if self.activation == "sigmoid":
            # NumPy's tanh is vectorised and cannot overflow: sigmoid(z) = (1 + tanh(z / 2)) / 2.
            H *= 0.5
            np.tanh(H, out=H)
            H += 1
            H *= 0.5
        elif self.activation == "tanh":
            np.tanh(H, out=H)
        elif self.activation == "relu":
            np.maximum(H, 0, out=H)
        else:
            np.cos(H, out=H)
        return H
