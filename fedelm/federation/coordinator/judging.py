"""Whether an update's model may take the place of the published one.

Wrong rows and a true change both make a model worse on the rows before them. Only what comes next tells them
apart, so such a model is held back until it does as well as the published one on rows that neither has seen.
"""

from dataclasses import dataclass, replace

import numpy as np

from fedelm.arrays import Array
from fedelm.federation.protocol.streaming import Comparison
from fedelm.model.network import Model

LEAST_HARM, MOST_HARM = 0.02, 0.5
"""The error on the earlier rows may double, within these shares of a constant model's."""
FEW_ROWS = 10
"""A model fits about so many of its own rows by heart, and may lose that share when more come."""
TRIAL_ROWS = 30
"""The unseen rows on which a model that was held back is tried."""
LEVEL = 1.05
"""It is as good as the published one if its error is within this factor."""
NOISE = 2.0
"""On rows where the published model errs so many times as much as a constant used to, all models are level.
There it must be better by `LEVEL`."""


@dataclass(frozen=True)
class Held:
    """The latest model while it is not published, and its trial so far."""

    model: Model
    reason: str
    usual: float
    """A constant model's error on one of the rows before the trouble."""
    rows: float = 0
    losses: tuple[float, float] = (0, 0)
    """On those rows: the published model's, and that of the model which was held when they came."""


def judged(sums: Comparison, held: Held | None, candidate: Model) -> Held | None:
    """None if the candidate is to be published. The sums' second model is the held one, or else this."""
    if held is None:
        if not _harmed(sums):
            return None
        reason = f"its error on the earlier rows is {_factor(*sums.losses[0, :2])}"
        return Held(candidate, reason, float(_constant(sums) / sums.rows[0]))
    rows, (old, new) = held.rows + sums.rows[1], np.add(held.losses, sums.losses[1, :2]).tolist()
    if rows < TRIAL_ROWS:
        return replace(held, model=candidate, rows=float(rows), losses=(old, new))
    if new <= old * (1 / LEVEL if old > NOISE * held.usual * rows else LEVEL):
        return None
    verdict = f"the newer model's error was {_factor(old, new)}" if new > LEVEL * old else "both did badly"
    return Held(candidate, f"on rows that neither had seen, {verdict}", held.usual)


def _constant(sums: Comparison) -> float:
    """The error on the earlier rows of their mean, or of the published model if that is more."""
    return max(constant_error(sums.rows[0], sums.targets[0]), float(sums.losses[0, 0]))


def constant_error(rows: float, targets: Array) -> float:
    """That of the rows' own mean, from the totals of their targets and of the squares."""
    return max(float(np.sum(targets[1] - targets[0] ** 2 / max(rows, 1))), 0.0)


def _harmed(sums: Comparison) -> bool:
    rows, (old, new) = sums.rows[0], sums.losses[0, :2]
    if not rows:
        return False
    constant = _constant(sums)
    least = constant * max(LEAST_HARM, FEW_ROWS / rows)
    return bool(new - old > max(min(old, MOST_HARM * constant), least) > 0)


def _factor(old: float, new: float) -> str:
    ratio = (new / old) ** 0.5 if old > 0 else np.inf
    times = f"{ratio:,.2f}" if ratio < 100 else f"{ratio:,.0f}"
    return f"{times} times the published model's" if np.isfinite(ratio) else "above the published model's"
