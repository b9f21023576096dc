"""Cross-validation across the sites: the score of a point."""

from dataclasses import replace

import numpy as np

from fedelm.arrays import Array, ratio
from fedelm.events import Observer, Tried
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.problems import Problem, Run
from fedelm.federation.coordinator.tuning import Point
from fedelm.model.summary import Candidate
from fedelm.optim.folds import SLICES, Folds

LARGE_ROWS = 20_000
"""From here on, one validation split is precise enough, and five times cheaper."""
MANY_COPIES, FEW_CASES = 10, 50
"""In a table of counts, each fold holds out whole cases, and would favour a model that ignores them."""
COMPARING_TOL, CALIBRATING_TOL, CALIBRATING_ROUNDS = 1e-3, 3e-2, 20
"""How far the folds are solved. Telling close candidates apart takes more than calibration does."""


class TooFewCasesError(Exception):
    """The rows, or their groups, hold too few distinct cases for a validation score to mean anything."""


class Validation:
    """Solves all folds at once, each point warm from the last. The checkpoint remembers the scores."""

    def __init__(self, run: Run, checkpoint: Checkpoint, observer: Observer) -> None:
        self._run, self._checkpoint, self._observer = run, checkpoint, observer
        self._folds = folds_for(run)
        self._problem: Problem | None = None
        self._scale = 0.0
        self._weights: dict[Point, Array] = {}

    def candidate(self, scale: float, C: float, lambda1: float) -> Candidate:
        known = self._checkpoint.progress.candidates
        for candidate in known:
            if (candidate.scale, candidate.C, candidate.lambda1) == (scale, C, lambda1):
                return candidate
        Z = self._solved((scale, C, lambda1), COMPARING_TOL, self._run.loss.rounds_to_compare)
        candidate = self._at(scale).candidate(Z, scale, C, lambda1)
        known.append(candidate)
        self._observer(Tried(candidate))
        return candidate

    def constant(self) -> float:
        """The score of the model that uses no neuron."""
        progress = self._checkpoint.progress
        if progress.constant is None:
            progress.constant = self._at(self._scale or self._run.options.scale or 1.0).constant_score()
        return progress.constant

    def weights(self, scale: float, C: float, lambda1: float) -> Array:
        """Each fold's, solved well enough to calibrate by."""
        return self._solved((scale, C, lambda1), CALIBRATING_TOL, CALIBRATING_ROUNDS)

    def start(self, scale: float, C: float, lambda1: float) -> Array | None:
        """A start for the solve on all rows, if the folds have been solved."""
        Z = self._weights.get((scale, C, lambda1))
        return None if Z is None else Z.mean(axis=1, keepdims=True)

    def _solved(self, point: Point, tol: float, rounds: int) -> Array:
        """Each fold's weights."""
        if point not in self._weights:
            scale, C, lambda1 = point
            solver = replace(self._run.options.solver, stop="settled", tol=tol, max_rounds=rounds)
            self._weights[point] = self._at(scale).solve(C, lambda1, solver).weights
        return self._weights[point]

    def _at(self, scale: float) -> Problem:
        if self._problem is None or self._scale != scale:
            if self._problem:
                self._weights.clear()
                self._checkpoint.save()  # Each scale starts cold.
            self._problem = None  # Frees its matrices before the next ones are made.
            self._problem, self._scale = Problem(self._run, self._run.layer(scale), self._folds), scale
            check_cases(self._run, self._problem)
        return self._problem


def folds_for(run: Run) -> Folds:
    """Rows in time order are split once, since no fold may train on rows after those that judge it."""
    large = run.statistics.rows.training >= LARGE_ROWS and not run.statistics.encoding.schema.options.group
    return Folds.SPLIT if large or run.is_wide or run.options.holdout_after else Folds.CROSS


def check_cases(run: Run, problem: Problem) -> None:
    """Copies of a row share a fold. The folds' imbalance estimates how many copies a row has."""
    mass, expected = problem.mass, problem.mass.sum() * problem.folds.shares
    copies = np.sum(ratio((mass - expected) ** 2, expected)) / (len(problem.folds.parts) - 1)
    repetitive = copies > MANY_COPIES and mass.sum() / copies < FEW_CASES
    clustered = any(each.unit not in ("rows", "cells") for each in run.statistics.held_out)
    if np.count_nonzero(mass[:SLICES]) < 2 or (repetitive and not clustered):
        raise TooFewCasesError
