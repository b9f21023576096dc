"""Whether a stream's model has become lastingly worse on new rows, and when to try others in its place.

An error can rise because the targets vary more, as in a hard season, and its share of a constant's can rise
because they vary less. So a model is worse only if both have risen.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from fedelm.arrays import Array
from fedelm.federation.coordinator.judging import TRIAL_ROWS, constant_error
from fedelm.federation.protocol.streaming import Comparison
from fedelm.model.network import Model

PERIOD_ROWS = 20
"""Updates are judged together until they hold so many rows."""
LASTING = 2
"""So many bad periods in a row raise the alert. As many lost trials without it end the search."""
FLATTERY = 2.0
MISTAKE = 4.0
"""The loss of full confidence in a wrong class."""
MEMORY = 100
"""The usual errors are means over about so many good periods."""
GROWTH = 1.5
"""Rivals are trained anew each time that the rows since the change have grown by this factor."""


@dataclass(frozen=True)
class Watch:
    usual: tuple[float, float] | None = None
    """The error on a new row: the model's, and that of the rows' own mean."""
    periods: int = 0
    validated: float = 0.0
    """The first of those over the second, as validation found it before any new row came."""
    pending: Array = field(default_factory=lambda: np.zeros(1))
    """The period so far: its rows, its loss, and the totals of its targets and their squares."""
    strikes: int = 0
    alert: str | None = None
    since: int = 0
    """While a change is suspected or being learnt, the update from which the sites keep their rows."""
    kept: int = 0
    tried: int = 0
    """Those rows, and how many there were when rivals were last trained."""
    defeats: int = 0
    trial: Array = field(default_factory=lambda: np.zeros(1))
    """The rows that have come since then, the published model's loss on them, and each rival's."""

    @property
    def due(self) -> bool:
        return bool(self.alert or self.tried) and self.kept >= max(PERIOD_ROWS, GROWTH * self.tried)


def watched(watch: Watch, sums: Comparison, number: int, new_rows: int, *, classes: bool) -> Watch:
    """After an update, given the published model's errors in the first place of `sums`."""
    fresh = np.hstack([sums.rows[1], sums.losses[1, 0], sums.targets[1].ravel()])
    pending = fresh + (watch.pending if watch.pending.shape == fresh.shape else 0)
    watch = replace(watch, pending=pending, kept=watch.kept + new_rows * bool(watch.since))
    if (rows := pending[0]) < PERIOD_ROWS:
        return watch
    error, constant = pending[1] / rows, constant_error(rows, pending[2:].reshape(2, -1)) / rows
    before = constant_error(sums.rows[0], sums.targets[0]) / max(sums.rows[0], 1) or constant
    # The first period has no earlier score. Validation and the fit stand in, though they may flatter.
    guess = FLATTERY * max(watch.validated * before, sums.losses[0, 0] / max(sums.rows[0], 1))
    usual = watch.usual or (float(min(guess or before, before)), float(before))
    watch = replace(watch, pending=np.zeros(1), usual=usual)
    # Twice the error, or half the gain over a constant lost, and in any case more than chance.
    share = max(usual[0], 1e-9 * usual[1]) / usual[1] if usual[1] else 1.0
    factor = max(min(2, (1 + 1 / share) / 2), 1 + 3 / rows**0.5)
    expected = share * max(usual[1], constant)
    # A good classifier's loss comes from a few mistakes, so it varies as their count does. A poor one's
    # varies with the constant's.
    variance = MISTAKE * expected / rows * (1 + 1 / max(watch.periods, 1))
    by_mistakes = expected + (1 - share) * (2 * variance**0.5 + MISTAKE / rows)
    if error <= max(factor * expected, classes * by_mistakes):
        mean = np.add(usual, np.subtract((error, constant), usual) / min(watch.periods + 1, MEMORY)).tolist()
        watch = replace(watch, usual=(mean[0], mean[1]), periods=watch.periods + 1, strikes=0, alert=None)
        return watch if watch.tried else _keeping(watch, 0)
    strikes = watch.strikes + 1
    if not watch.since or (strikes == LASTING and watch.tried):
        watch = _keeping(watch, number + 1)
    alert = "On new rows the model does worse than a constant"
    if error <= constant and usual[0]:
        alert = f"On new rows the model's error is {(error / usual[0]) ** 0.5:,.1f} times its usual one"
    return replace(watch, strikes=strikes, alert=alert if strikes >= LASTING else None)


def tried(
    watch: Watch, sums: Comparison, renewed: bool, window: int, all_rows: int
) -> tuple[Watch, int | None]:
    """Goes on with the rivals' trial. Once it is over, `trial` is empty again, and any winner is named.

    Unless the stream has been `renewed` since the change, a win costs its earlier rows, and must be clear.
    """
    trial = watch.trial + np.hstack([sums.rows[1], np.delete(sums.losses[1], 1)])
    (rows, published), rivals = trial[:2], trial[2:]
    if rows < TRIAL_ROWS:
        return replace(watch, trial=trial), None
    won = rivals.min() * (1 if renewed else 1 + 2 / rows**0.5) < published
    watch = replace(watch, trial=np.zeros(1), defeats=0 if won else watch.defeats + 1)
    beaten = watch.defeats >= LASTING and (not watch.alert or 2 * watch.tried >= all_rows)
    over = beaten or watch.tried >= window
    if won or (over and watch.alert):  # What no model can mend is the usual from now on.
        constant = constant_error(sums.rows[1], sums.targets[1]) / max(float(sums.rows[1]), 1)
        usual = float(min(rivals.min(), published) / rows), constant
        watch = replace(watch, usual=usual, periods=1, strikes=0, alert=None)
    return _keeping(watch, 0) if over else watch, int(rivals.argmin()) if won else None


def in_units(watch: Watch, old: Model, new: Model) -> Watch:
    """Errors are counted in the published model's spreads of the targets, and a new layer brings its own."""
    factor = np.mean(np.square(old.encoding.target_spreads)) / np.mean(np.square(new.encoding.target_spreads))
    usual = watch.usual and (float(factor * watch.usual[0]), float(factor * watch.usual[1]))
    return replace(watch, usual=usual, pending=np.zeros(1))


def _keeping(watch: Watch, since: int) -> Watch:
    return replace(watch, since=since, kept=0, tried=0, defeats=0, trial=np.zeros(1))
