"""Fitting a layer on the folds, and finding the penalty under which it scores best."""

from dataclasses import replace

import numpy as np

from fedelm.arrays import Array
from fedelm.events import Observer, Tried
from fedelm.federation.coordinator.checkpoint import Fitted, Progress
from fedelm.federation.coordinator.growth.counting import Census
from fedelm.federation.coordinator.problems import Problem, Run
from fedelm.federation.coordinator.tuning import (
    C_STEPS,
    LARGEST_C,
    WORTH_A_STEP,
    standard_error,
    unit_of,
    walk,
)
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.summary import Candidate
from fedelm.optim.folds import Folds

STAGE_ROUNDS = 12
"""A stage is only scored and grown from, so it needs no certificate."""
C_STEP = 3.5
WORTH = 0.005
"""A step in C must lower the score by this share to be followed by another."""
STRONGEST_RIDGE = 1e4
"""Times the rows. Where nothing can be learnt, the walk would go on towards the constant for ever."""
PATH_STEP, PATH_ROUNDS = 1.7, 40
"""Under a weak ridge the rounds settle more slowly."""


class Search:
    def __init__(self, run: Run, progress: Progress, observer: Observer) -> None:
        self.run, self.progress, self._observer = run, progress, observer
        self._problem: Problem | None = None
        self.census = Census(run)
        self.one_row = run.options.lambda2 / run.loss.typical_curvature(run.statistics.target_means)
        """The C at which the ridge holds a weight back as one row would."""

    @property
    def constant(self) -> float:
        return self.progress.constant or np.inf

    def release(self) -> None:
        """Assume nothing of what the sites hold."""
        self._problem, self.census = None, Census(self.run)

    def sparse(self, ridge: Fitted, C: float, pull: float) -> list[Fitted]:
        """The best on the l2,1 path, and those beyond it. The path starts at `pull` times the noise."""
        options = self.run.options
        if options.C or options.lambda1 is not None or options.norm[1] != 1:
            return [ridge]
        problem, tried = self.holding(ridge.layer, ridge.folds, ridge.Z), dict[float, Fitted]()

        def at(lambda1: float) -> Candidate:
            tried[lambda1] = self.fitted(problem, C, lambda1, PATH_ROUNDS)
            return tried[lambda1].candidate

        noise = (self.run.statistics.mass * self.run.loss.noise(ridge.candidate.score)) ** 0.5
        best = walk(at, float(f"{pull * C * noise:.2g}"), PATH_STEP, C_STEPS, self.constant, WORTH)
        return [tried[lambda1] for lambda1 in sorted(tried) if lambda1 >= best.lambda1]

    def converted(self, other: Fitted, sharpness: float) -> Fitted:
        """A fit of squared loss, solved again under this one. `sharpness` makes log odds of its scores."""
        Z = sharpness * (other.Z - other.Z.mean(axis=2, keepdims=True))
        problem = self.holding(other.layer, other.folds, Z)
        self.progress.constant = problem.constant_score()
        C = other.candidate.C * sharpness**2 if len(other.layer.biases) else self.one_row
        return self.fitted(problem, self.run.options.C or C)

    def is_level(self, smaller: Fitted, larger: Fitted, share: float) -> bool:
        one, other = smaller.candidate, larger.candidate
        return one.score <= other.score + max(share * self.unit(other), standard_error(one, other))

    def tuned(self, problem: Problem, start: float, first: Fitted | None = None) -> Fitted:
        if self.run.options.C:
            return first or self.fitted(problem, self.run.options.C)
        tried = {start: first} if first else {}
        most = LARGEST_C[self.run.options.precision] * self.run.options.lambda2 / self.run.statistics.mass
        least = min(self.one_row / STRONGEST_RIDGE / self.run.statistics.mass, start)

        def at(C: float) -> Candidate:
            C = min(max(C, least), most)
            tried[C] = fitted = tried.get(C) or self.fitted(problem, C)
            return fitted.candidate

        step = C_STEP**2 if self.run.is_wide else C_STEP  # Each of its solves is long to send.
        best = tried[walk(at, start, step, 2 * C_STEPS, self.constant, WORTH).C]
        C = _lowest([each.candidate for each in tried.values()], best.candidate)
        return replace(best, candidate=replace(best.candidate, C=C))

    def fitted(self, problem: Problem, C: float, lambda1: float = 0.0, rounds: int = STAGE_ROUNDS) -> Fitted:
        Z = problem.estimate(C, lambda1, rounds)
        candidate = problem.candidate(Z, self.run.options.scale or 1.0, C, lambda1)
        self.progress.candidates.append(candidate)
        self._observer(Tried(candidate))
        return Fitted(problem.layer, Z, candidate)

    def holding(self, layer: HiddenLayer, folds: Folds, Z: Array | None) -> Problem:
        """The problem on this layer, which the sites may hold already. It may lack some new rules."""
        if not (self._problem and self._problem.layer is layer and self._problem.folds is folds):
            self._problem = None  # Frees its matrices before the next ones are made.
            layer, Z = self.census.thick(layer, folds, Z)
            self._problem = Problem(self.run, layer, folds, Z, self.census.rare)
        return self._problem

    def lead(self, richer: Candidate, simpler: Candidate) -> float:
        """In standard errors."""
        error = max(standard_error(richer, simpler), WORTH_A_STEP * self.unit(simpler))
        return (simpler.score - richer.score) / (error or 1.0)

    def unit(self, candidate: Candidate) -> float:
        return unit_of(candidate.score, self.constant)


def _lowest(walked: list[Candidate], best: Candidate) -> float:
    """The C at the bottom of a parabola through the best and its neighbours, so no near tie decides it."""
    near = sorted(walked, key=lambda each: abs(np.log(each.C / best.C)))[:3]
    logs = np.log([each.C / best.C for each in near])
    if len(near) < 3 or not logs.min() < 0 < logs.max():
        return best.C
    bend, slope, _ = np.polyfit(logs, [each.score for each in near], 2)
    bottom = np.clip(-slope / (2 * bend), logs.min() / 2, logs.max() / 2) if bend > 0 else 0.0
    return float(f"{best.C * np.exp(bottom):.2g}")
