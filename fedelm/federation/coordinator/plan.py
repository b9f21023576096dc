"""What planning hands to the final solve."""

from dataclasses import dataclass

from fedelm.arrays import Array
from fedelm.federation.coordinator.problems import Run
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.findings import Exclusion
from fedelm.model.intervals import Errors
from fedelm.model.summary import Candidate, Update


@dataclass(frozen=True, kw_only=True)
class Settled:
    """All that is settled before the solve on all rows, as a checkpoint holds it."""

    layer: HiddenLayer
    scale: float
    C: float
    lambda1: float
    sharpness: tuple[float, ...] | None = None
    candidates: tuple[Candidate, ...] = ()
    Z: Array | None = None
    """Weights for the whole layer: where the solve starts."""
    errors: Errors | None = None
    own_errors: bool = False
    """Whether the errors are still to be counted, on the model's own rows."""
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Plan(Settled):
    run: Run
    update: Update | None = None
    exclusions: tuple[Exclusion, ...] = ()
