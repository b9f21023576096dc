"""What turns a relative hazard into a risk."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.losses import LARGEST_SCORE


@dataclass(frozen=True)
class Baseline:
    """The cumulative hazard of a row whose score is 0, at some round times. It is linear between them."""

    times: tuple[float, ...]
    hazards: tuple[float, ...]

    def log_hazard(self, horizon: float) -> float:
        require(
            0 < horizon <= self.times[-1],
            f"--horizon is a time above 0 and at most {self.times[-1]:,.12g}, in the unit of the durations. "
            "Too few people were followed for longer.",
        )
        return float(np.log(np.interp(horizon, (0, *self.times), (0, *self.hazards))))

    def risks(self, outputs: Array, horizon: float) -> Array:
        """Of an event by the horizon, given the log relative hazards."""
        return np.asarray(-np.expm1(-self._hazards(outputs, horizon)))

    def log_odds(self, outputs: Array, horizon: float) -> Array:
        hazards = self._hazards(outputs, horizon)
        return np.asarray(np.minimum(hazards, LARGEST_SCORE) + np.log(-np.expm1(-hazards)))

    def _hazards(self, outputs: Array, horizon: float) -> Array:
        return np.asarray(np.exp((outputs + self.log_hazard(horizon)).clip(-LARGEST_SCORE, LARGEST_SCORE)))
