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
    def draw(
        cls, variances: Array, input_factors: Array | None, scale: float, options: TrainingOptions
    ) -> "HiddenLayer":
        """Draw a layer for encoded inputs of the given variances. The scale only stretches the draw."""
        random = np.random.default_rng(options.seed)
        shape = (len(variances) + 1, options.neurons)
        if options.recipe == "thesis":
            drawn = scale * random.uniform(-1, 1, shape)
        else:
            drawn = scale * random.standard_normal(shape)
            drawn[1:] /= np.sqrt(variances.sum() or 1.0)
        if input_factors is not None:
            drawn[1:] *= input_factors[:, None]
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
        stretch, gain, offset = self.form
        H: Array = X @ (stretch * self.weights)
        H += stretch * self.biases
        self.activate(np, H)
        H *= gain
        H += offset
        return H

    @property
    def form(self) -> tuple[float, float, float]:
        """The stretch, gain and offset in h(z) = gain * activate(stretch * z) + offset."""
        return {"sigmoid": (-1.0, 1.0, 0.0), "tanh": (-2.0, 2.0, -1.0)}.get(self.activation, (1.0, 1.0, 0.0))

    def activate(self, xp: Any, Z: Any) -> Any:
        """Apply the non-linear part in place. `xp` is NumPy or PyTorch."""
        if self.activation == "relu":
            return xp.clip(Z, 0, None, out=Z)
        if self.activation == "rbf":
            return xp.cos(Z, out=Z)
        # 1 / (1 + exp(Z)) takes less than half the time of NumPy's tanh. Overflow gives its limit, zero.
        with np.errstate(over="ignore"):
            xp.exp(Z, out=Z)
        Z += 1
        return xp.reciprocal(Z, out=Z)


def with_intercept(H: Array, intercept: bool) -> Array:
    return np.column_stack([np.ones(len(H)), H]) if intercept else H
