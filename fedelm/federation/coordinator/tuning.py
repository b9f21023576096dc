"""Choosing scale, C and lambda1 from validation scores.

Scale and C are chosen for the ridge model, whose solves are the quickest. Then a path in lambda1 removes
neurons. Every search walks in steps from a neighbour, so each solve starts warm. The search depends on the
candidates alone, so a resumed run retraces it from the checkpoint without a round.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from fedelm.losses import LOSSES
from fedelm.model.summary import Candidate
from fedelm.options import TrainingOptions

Point = tuple[float, float, float]
"""A point of the search: scale, C and lambda1."""
Trial = Callable[[float, float, float], Candidate]
"""Scores a point."""

SCALE_STEP, SCALE_STEPS = 2.0, 3
C_STEP, C_STEPS = 4.0, 7
LARGEST_C = {"double": 1e7, "single": 1e6}
"""In units of the penalty per row. Noiseless data would drive C on until no solve could be trusted."""
WORTH_A_STEP = 0.002
"""A walk goes on while a step lowers the score by this share. Beyond that it only makes solves slower."""
HARDLY_PRUNED = 0.8
"""The next path is tried if the model keeps more than this share of the neurons."""
PATH_STEP, PATH_STEPS = 2.0, 24
FIRST_LAMBDA1 = 0.05
"""In units of C sqrt(rows * score), the size of the pull that noise alone exerts on a neuron."""
LEVEL_ERRORS = 2.13
"""The standard errors at which a one-sided paired t-test over five slices rejects, at 5%."""
CLASS_PADDING = 0.05
"""Added to a classifier's scores before shares of them are taken. Once its outputs are this close to -1 and
+1, a closer fit changes few predictions, and is not worth more neurons."""
UNTUNED = 1.0, 1.0, 0.3
"""The scale, C and lambda1 for rows that cannot be validated."""


def untuned(options: TrainingOptions) -> Point:
    scale, C, lambda1 = UNTUNED
    return options.scale or scale, options.C or C, lambda1 if options.lambda1 is None else options.lambda1


def tune(
    trial: Trial,
    options: TrainingOptions,
    mass: float,
    *,
    classifying: bool = False,
    constant: float = np.inf,
) -> Point:
    """The scale, C and lambda1 to train with. Those that the options give are kept.

    Given the score of a `constant` model, differences are judged against what a candidate gains over that.
    """
    if options.scale and options.C and options.lambda1 is not None:
        return untuned(options)

    padding = CLASS_PADDING * classifying

    def padded(scale: float, C: float, lambda1: float) -> Candidate:
        candidate = trial(scale, C, lambda1)
        return replace(candidate, score=candidate.score + padding)

    best = _scale_and_C(padded, options, mass, constant + padding)
    if options.lambda1 is None:
        path = _Path(padded, options, best, mass, constant + padding)
        best = path.best_within(options.max_neurons) if options.max_neurons else path.smallest_level()
    return best.scale, best.C, best.lambda1


def _scale_and_C(trial: Trial, options: TrainingOptions, mass: float, constant: float) -> Candidate:
    # Without a ridge there must be a lambda1; only its ratio to C matters.
    lambda1 = float(not options.lambda2) if options.lambda1 is None else options.lambda1
    unit = options.lambda2 + lambda1
    by_scale: list[Candidate] = []

    def at_scale(scale: float) -> Candidate:
        if options.C or not unit:
            return trial(scale, options.C or 1.0, lambda1)
        # A neuron's output grows with the scale, and so the best C falls.
        near = min(by_scale, key=_score, default=None)
        start = near.C * (near.scale / scale) ** 2 if near else unit
        most = LARGEST_C[options.precision] * unit / mass
        by_scale.append(
            walk(lambda C: trial(scale, min(C, most), lambda1), min(start, most), C_STEP, C_STEPS, constant)
        )
        return by_scale[-1]

    return (
        at_scale(options.scale) if options.scale else walk(at_scale, 1.0, SCALE_STEP, SCALE_STEPS, constant)
    )


def walk(
    at: Callable[[float], Candidate],
    start: float,
    step: float,
    steps: int,
    constant: float,
    worth: float = WORTH_A_STEP,
) -> Candidate:
    """Go downhill from the start, by factors of `step`: first one way or, if that fails, the other."""
    best = first = at(start)
    for direction in (1, -1):
        for count in range(1, steps + 1):
            candidate = at(start * step ** (direction * count))
            if candidate.score >= best.score - worth * unit_of(best.score, constant):
                break
            best = candidate
        if best is not first:
            break
    return best


class _Path:
    """The ridge model, and the candidates tried at its scale with a lambda1 above zero."""

    def __init__(
        self, trial: Trial, options: TrainingOptions, ridge: Candidate, mass: float, constant: float
    ) -> None:
        self._constant = constant
        self._trial, self._options, self._ridge = trial, options, ridge
        self._loss = loss = LOSSES[options.loss]
        self._Cs = [options.C] if options.C else [factor * ridge.C for factor in loss.path_factors]
        self._found = [ridge]
        self._noise = np.sqrt(mass * loss.noise(ridge.score))
        # Below a scale of 1, a neuron's curved part, which the others cannot stand in for, fades quickly.
        self._noise *= min(ridge.scale, 1) ** 3

    def smallest_level(self) -> Candidate:
        """Find a lambda1 that is level with the best, and raise it while it stays so."""
        for C in self._Cs:
            last = self._at(C, self._first(C))
            if last not in self._level:
                last = self._best_at(C)
            self._raise(last, lambda candidate: candidate in self._level)
            smallest = min(self._level, key=lambda candidate: (candidate.neurons, candidate.score))
            if smallest.neurons <= HARDLY_PRUNED * self._options.neurons:
                break
        return smallest

    def best_within(self, cap: int) -> Candidate:
        """Find the best lambda1, and raise it while the model is over the cap."""
        best = self._best_at(self._Cs[0])
        last = self._raise(best, lambda candidate: candidate.neurons > cap)
        if last is not best:
            # The best model under the cap is then the largest, which lies within the last step.
            middle = self._at(last.C, last.lambda1 / PATH_STEP**0.5)
            self._at(last.C, middle.lambda1 * PATH_STEP ** (0.25 if middle.neurons > cap else -0.25))
        allowed = [candidate for candidate in self._found if candidate.neurons <= cap]
        fewest = min(self._found, key=lambda candidate: (candidate.neurons, -candidate.lambda1))
        return min(allowed, key=_score, default=fewest)

    def _first(self, C: float) -> float:
        return float(f"{FIRST_LAMBDA1 * C * self._noise:.2g}") or 1.0

    def _best_at(self, C: float) -> Candidate:
        return walk(partial(self._at, C), self._first(C), PATH_STEP, PATH_STEPS, self._constant)

    def _at(self, C: float, lambda1: float) -> Candidate:
        self._found.append(self._trial(self._ridge.scale, C, lambda1))
        return self._found[-1]

    def _raise(self, last: Candidate, further: Callable[[Candidate], bool]) -> Candidate:
        for _ in range(PATH_STEPS):
            if not (last.neurons and further(last)):
                break
            last = self._at(last.C, last.lambda1 * PATH_STEP)
        return last

    @property
    def _level(self) -> list[Candidate]:
        """Those that are statistically level with the best, by their paired differences over the slices."""
        best = min(self._found, key=_score)
        least, most = (share * unit_of(best.score, self._constant) for share in self._loss.level_shares)

        def margin(candidate: Candidate) -> float:
            return min(max(LEVEL_ERRORS * standard_error(candidate, best), least), most)

        return [candidate for candidate in self._found if candidate.score <= best.score + margin(candidate)]


def unit_of(score: float, constant: float) -> float:
    """What shares of a score are taken of. For a rare outcome, 2% of the whole exceeds all the signal."""
    return min(score, abs(constant - score))


def standard_error(one: Candidate, other: Candidate) -> float:
    """That of the difference of their scores, paired over the slices."""
    differences = np.subtract(one.scores, other.scores)
    return float(differences.std(ddof=1) / np.sqrt(len(differences))) if len(differences) > 1 else 0.0


def _score(candidate: Candidate) -> float:
    return candidate.score
