"""The random hidden layer: H = h(X A + b)."""

from dataclasses import dataclass, replace
from typing import Any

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
        H: Array = X @ (self.stretch * self.weights)
        H += self.stretch * self.biases
        self.bend(np, H)
        H *= self.gain
        H += self.offset
        return H

    # Every activation is h(z) = gain * bend(stretch * z) + offset. The sigmoid goes through tanh, which is
    # vectorised and cannot overflow: sigmoid(z) = tanh(z / 2) / 2 + 1 / 2.

    @property
    def stretch(self) -> float:
        return 0.5 if self.activation == "sigmoid" else 1.0

    gain = stretch

    @property
    def offset(self) -> float:
        return 1 - self.gain

    def bend(self, xp: Any, Z: Any) -> Any:
        """Apply the non-linear part in place. `xp` is NumPy or PyTorch."""
        if self.activation == "relu":
            return xp.clip(Z, 0, None, out=Z)
        return xp.cos(Z, out=Z) if self.activation == "rbf" else xp.tanh(Z, out=Z)
