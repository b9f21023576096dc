"""Choosing scale, C and lambda1 from validation scores.

Scale and C are chosen for the ridge model, whose solves are the quickest. Then a path in lambda1 removes
neurons. Every search walks in steps from a neighbour, so each solve starts warm. The search depends on the
candidates alone, so a resumed run retraces it from the checkpoint without a round.
"""

from collections.abc import Callable, Sequence

import numpy as np

from fedelm.options import TrainingOptions
from fedelm.summary import Candidate

Trial = Callable[[float, float, float], Candidate]
"""Scores a scale, C and lambda1."""

SCALE_STEP, SCALE_STEPS = 2.0, 3
C_STEP, C_STEPS = 4.0, 7
LARGEST_C = {"double": 1e7, "single": 1e6}
"""In units of the penalty per row. Noiseless data would drive C on until no solve could be trusted."""
WORTH_A_STEP = 0.002
"""A walk goes on while a step lowers the score by this share. Beyond that it only makes solves slower."""
PATH_C = 8.0
"""The path runs at this multiple of the ridge model's C, since lambda1 takes over part of the shrinking."""
PATH_STEP, PATH_STEPS = 2.0, 24
FIRST_LAMBDA1 = 0.05
"""In units of C sqrt(rows * score), the size of the pull that noise alone exerts on a neuron."""
RETREAT_STEPS, HARDLY_PRUNED = 8, 0.8
"""Before the ridge model wins, lambda1 falls by up to so many steps, or until this share of neurons stays."""
LEVEL_ERRORS = 2.13
"""The standard errors at which a one-sided paired t-test over five slices rejects, at 5%."""
LEVEL_SHARES = {"squared": (0.02, 0.05), "l21": (0.005, 0.02), "l1": (0.005, 0.02)}
"""Whatever the test says, a score within the first share of the best is level, and past the second is not.
A robust score is not squared, and the outliers add a constant to it, so its shares are smaller."""


UNTUNED = 1.0, 1.0, 0.3
"""The scale, C and lambda1 for rows that cannot be validated."""


def untuned(options: TrainingOptions) -> tuple[float, float, float]:
    scale, C, lambda1 = UNTUNED
    return options.scale or scale, options.C or C, lambda1 if options.lambda1 is None else options.lambda1


def tune(trial: Trial, options: TrainingOptions, mass: float) -> tuple[float, float, float]:
    """The scale, C and lambda1 to train with. Those that the options give are kept."""
    if options.scale and options.C and options.lambda1 is not None:
        return untuned(options)
    best = _scale_and_C(trial, options, mass)
    if options.lambda1 is None:
        best = _smallest_level(_path(trial, options, best, mass), options)
    return best.scale, best.C, best.lambda1


def _scale_and_C(trial: Trial, options: TrainingOptions, mass: float) -> Candidate:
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
            _walk(lambda C: trial(scale, min(C, most), lambda1), min(start, most), C_STEP, C_STEPS)
        )
        return by_scale[-1]

    return at_scale(options.scale) if options.scale else _walk(at_scale, 1.0, SCALE_STEP, SCALE_STEPS)


def _walk(at: Callable[[float], Candidate], start: float, step: float, steps: int) -> Candidate:
    """Go downhill from the start, by factors of `step`: first upwards or, if that fails, downwards."""
    best = first = at(start)
    for direction in (1, -1):
        for count in range(1, steps + 1):
            candidate = at(start * step ** (direction * count))
            if candidate.score >= (1 - WORTH_A_STEP) * best.score:
                break
            best = candidate
        if best is not first:
            break
    return best


def _path(trial: Trial, options: TrainingOptions, ridge: Candidate, mass: float) -> list[Candidate]:
    """Find a good lambda1, and raise it while the model stays level with the best, or is over the cap."""
    C, cap = options.C or PATH_C * ridge.C, options.max_neurons
    noise = np.sqrt(mass * (ridge.score if options.loss == "squared" else 1))
    # Below a scale of 1, the curved part of a neuron, which the others cannot stand in for, fades quickly.
    noise *= min(ridge.scale, 1) ** 3
    found = [ridge]

    def at(lambda1: float) -> Candidate:
        found.append(trial(ridge.scale, C, lambda1))
        return found[-1]

    last = at(float(f"{FIRST_LAMBDA1 * C * noise:.2g}") or 1.0)
    if cap or last not in _level(found, options):
        last = _walk(at, last.lambda1, PATH_STEP, PATH_STEPS)
    if not cap and options.loss == "squared" and _level(found, options) == [ridge]:
        # Folds far from the ridge model may not have settled, and then their scores mislead the walk.
        last = min(found[1:], key=lambda candidate: candidate.lambda1)
        for _ in range(RETREAT_STEPS):
            if last.neurons > HARDLY_PRUNED * options.neurons or last in _level(found, options):
                break
            last = at(last.lambda1 / PATH_STEP)
        return found
    first = last
    for _ in range(PATH_STEPS):
        if last.neurons <= (cap or 0) or not (cap or last in _level(found, options)):
            break
        last = at(last.lambda1 * PATH_STEP)
    if cap and last is not first:
        # The best model under the cap is then the largest, which lies within the last step.
        middle = at(last.lambda1 / PATH_STEP**0.5)
        at(middle.lambda1 * PATH_STEP ** (0.25 if middle.neurons > cap else -0.25))
    return found


def _score(candidate: Candidate) -> float:
    return candidate.score


def _smallest_level(candidates: Sequence[Candidate], options: TrainingOptions) -> Candidate:
    if max_neurons := options.max_neurons:
        allowed = [candidate for candidate in candidates if candidate.neurons <= max_neurons]
        fewest = min(candidates, key=lambda candidate: (candidate.neurons, -candidate.lambda1))
        return min(allowed, key=_score, default=fewest)
    return min(_level(candidates, options), key=lambda candidate: (candidate.neurons, candidate.score))


def _level(candidates: Sequence[Candidate], options: TrainingOptions) -> list[Candidate]:
    """Those that are statistically level with the best, by their paired differences over the slices."""
    best = min(candidates, key=_score)

    def margin(candidate: Candidate) -> float:
        differences = np.subtract(candidate.scores, best.scores)
        error = differences.std(ddof=1) / np.sqrt(len(differences)) if len(differences) > 1 else 0.0
        least, most = (share * best.score for share in LEVEL_SHARES[options.loss])
        return min(max(LEVEL_ERRORS * float(error), least), most)

    return [candidate for candidate in candidates if candidate.score <= best.score + margin(candidate)]
