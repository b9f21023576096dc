"""Whether an update's model may take the place of the published one.

Wrong rows and a true change both make a model worse on the rows before them. Only what comes next tells them
apart, so such a model is held back until it does as well as the published one on rows that neither has seen.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.streaming import Compare, Comparison
from fedelm.model.network import Model

LEAST_HARM, MOST_HARM = 0.02, 0.5
"""The error on the earlier rows may double, within these shares of a constant model's."""
FEW_ROWS = 10
"""A model fits about so many of its own rows by heart, and may lose that share when more come."""
TRIAL_ROWS = 30
"""The unseen rows on which a model that was held back is tried."""
LEVEL = 1.05
"""It is as good as the published one if its error is within this factor."""


@dataclass(frozen=True)
class Held:
    """The latest model while it is not published, and its trial so far."""

    model: Model
    reason: str
    rows: float = 0
    losses: tuple[float, float] = (0, 0)
    """On those rows: the published model's, and that of the model which was held when they came."""


def judged(federation: Federation, published: Model, held: Held | None, candidate: Model) -> Held | None:
    """None if the candidate is to be published."""
    sums = federation.total(Compare((published, held.model if held else candidate)))
    if held is None:
        if not _harmed(sums):
            return None
        return Held(candidate, f"its error on the earlier rows is {_factor(*sums.losses[0])}")
    rows, (old, new) = held.rows + sums.rows[1], np.add(held.losses, sums.losses[1]).tolist()
    if rows < TRIAL_ROWS:
        return replace(held, model=candidate, rows=float(rows), losses=(old, new))
    if new <= LEVEL * old:
        return None
    return Held(candidate, f"on rows that neither had seen, the newer model's error was {_factor(old, new)}")


def _harmed(sums: Comparison) -> bool:
    rows, (old, new), (totals, squares) = sums.rows[0], sums.losses[0], sums.targets
    if not rows:
        return False
    constant = max(np.sum(squares - totals**2 / rows), old)
    least = constant * max(LEAST_HARM, FEW_ROWS / rows)
    return bool(new - old > max(min(old, MOST_HARM * constant), least) > 0)


def _factor(old: float, new: float) -> str:
    ratio = (new / old) ** 0.5 if old > 0 else np.inf
    times = f"{ratio:,.2f}" if ratio < 100 else f"{ratio:,.0f}"
    return f"{times} times the published model's" if np.isfinite(ratio) else "above the published model's"
