"""The likelihood of counts: exp(z) - t z for each output."""

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.losses.likelihood import RAREST, Likelihood
from fedelm.optim.expansion import LARGEST_SCORE


class Poisson(Likelihood):
    name, link, tasks = "poisson", "log", ("regression",)

    def check_targets(self, targets: Array) -> None:
        require(
            targets.min(initial=0) >= 0,
            "A count cannot be negative, and some targets are: correct them, or use another --loss.",
        )

    def mean(self, S: Array) -> Array:
        return np.exp(np.minimum(S, LARGEST_SCORE))

    def value(self, S: Array, T: Array) -> Array:
        return np.asarray(
            (self.mean(S) - T * np.minimum(S, LARGEST_SCORE) - T + scipy.special.xlogy(T, T)).sum(axis=-1)
        )

    def constant(self, T: Array) -> Array:
        return np.asarray((T - scipy.special.xlogy(T, T)).sum(axis=-1))

    def curvature(self, means: Array) -> Array:
        return means

    def hessian(self, means: Array, T: Array) -> Array:
        # Only a step that will be cut short takes a mean so far above its count. The cap keeps sums in range.
        return np.minimum(means, (T + 1) / RAREST)[:, :, None]

    def constant_scores(self, means: Array) -> Array:
        return np.log(np.maximum(means, RAREST**2))

    def typical_curvature(self, means: Array) -> float:
        return float(np.mean(means))


LOSS = Poisson()
