"""The hidden layer: dense neurons h(X A + b), then any forest's, and then any rules.

A random layer has dense neurons alone. So has a linear one, whose h does nothing and whose A picks inputs.
A grown layer has all kinds, and its dense neurons see the inputs warped.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.errors import require
from fedelm.layers.forest import Forest
from fedelm.layers.rules import Rules
from fedelm.options import Activation

Product = Callable[[Array, Array], Array]


@dataclass(frozen=True)
class HiddenLayer:
    weights: Array
    """A: inputs x neurons."""
    biases: Array
    activation: Literal[Activation, "linear"]
    rules: Rules | None = None
    warp: Array | None = None
    """Inputs x points x (input, output): a broken line for each input, which is flat beyond its ends."""
    forest: Forest | None = None

    def __post_init__(self) -> None:
        matched = self.weights.ndim == 2 and self.biases.shape == self.weights.shape[1:]
        if matched and self.warp is not None:
            matched = (
                self.warp.ndim == 3
                and self.warp.shape[::2] == (len(self.weights), 2)
                and self.warp.shape[1] > 1
            )
        require(
            matched and (not self.rules or self.rules.fits(len(self.weights))),
            "The hidden layer's parts differ in shape.",
        )

    @property
    def neurons(self) -> int:
        return self.first_rule + len(self.rules or ())

    @property
    def first_rule(self) -> int:
        return len(self.biases) + len(self.forest or ())

    @property
    def is_linear(self) -> bool:
        """Whether H holds no more than the inputs, perhaps clipped, and a forest's few scores."""
        if self.rules is None:
            return self.activation == "linear"
        firsts = self.rules.conditions[:, 0, 0]
        return (
            not len(self.biases) and bool(np.all(self.rules.depths == 1)) and len(set(firsts)) == len(firsts)
        )

    def keeping(self, neurons: Mask) -> "HiddenLayer":
        dense, fitted, rules = np.split(neurons, [len(self.biases), self.first_rule])
        kept = self.rules[rules] if self.rules else self.rules
        # Laid out as a loaded layer is, so that both give the same products, bit for bit.
        weights = np.ascontiguousarray(self.weights[:, dense])
        forest = self.forest and self.forest.keeping(fitted)
        return replace(self, weights=weights, biases=self.biases[dense], rules=kept, forest=forest)

    def warped(self, X: Array) -> Array:
        """What the dense neurons see."""
        if self.warp is None:
            return X
        warped = np.empty_like(X, order="F")
        for column, line in enumerate(self.warp):
            warped[:, column] = np.interp(X[:, column], *line.T)
        return warped

    def __call__(self, X: Array, product: Product = np.matmul) -> Array:
        dense, others = self.dense(X, product), [kind(X) for kind in (self.forest, self.rules) if kind]
        return np.hstack([dense, *others]) if others else dense

    def times(self, X: Array, B: Array, fitted: Array | None = None) -> Array:
        """H B, without joining the kinds of neurons. Training rows bring the forest's values for them."""
        dense = len(self.biases)
        scores = self.dense(X) @ B[:dense]
        if self.forest:
            scores += (self.forest(X) if fitted is None else fitted) @ B[dense : self.first_rule]
        return scores + self.rules(X) @ B[self.first_rule :] if self.rules else scores

    def dense(self, X: Array, product: Product = np.matmul) -> Array:
        if not len(self.biases):
            return np.empty((len(X), 0))
        stretch, gain, offset = self.form
        H = product(self.warped(X), stretch * self.weights)
        H += stretch * self.biases
        self.activate(np, H)
        if (gain, offset) != (1, 0):
            H *= gain
            H += offset
        return H

    @property
    def form(self) -> tuple[float, float, float]:
        """The stretch, gain and offset in h(z) = gain * activate(stretch * z) + offset."""
        return {"sigmoid": (-1.0, 1.0, 0.0), "tanh": (-2.0, 2.0, -1.0)}.get(self.activation, (1.0, 1.0, 0.0))

    def activate(self, xp: Any, Z: Any) -> Any:
        """Apply the non-linear part in place. `xp` is NumPy or PyTorch."""
        if self.activation == "linear":
            return Z
        if self.activation == "relu":
            return xp.clip(Z, 0, None, out=Z)
        if self.activation == "rbf":
            return xp.cos(Z, out=Z)
        # 1 / (1 + exp(Z)) takes less than half the time of NumPy's tanh. Overflow gives its limit, zero.
        with np.errstate(over="ignore"):
            xp.exp(Z, out=Z)
        Z += 1
        return xp.divide(1, Z, out=Z)


def with_intercept(H: Array, intercept: bool) -> Array:
    return np.column_stack([np.ones(len(H)), H]) if intercept else H
