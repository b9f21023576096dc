"""Growing the layer, in stages: the columns, a forest, and drawn neurons. Each is kept only if it helps.

No row's own target has shaped the values that the neurons have for it, so every row can validate every stage.
Only the final solve is certified; growth itself is a search.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fedelm.arrays import Array
from fedelm.events import Observer, Tried
from fedelm.federation.coordinator.checkpoint import Checkpoint, Fitted, Grown
from fedelm.federation.coordinator.growth.forest import grown_forest, rules_of
from fedelm.federation.coordinator.growth.proposals import (
    boosted,
    condensed,
    drawn,
    joined,
    strongest,
)
from fedelm.federation.coordinator.problems import Problem, Run
from fedelm.federation.coordinator.relevance import input_factors
from fedelm.federation.coordinator.tuning import (
    C_STEPS,
    LARGEST_C,
    WORTH_A_STEP,
    standard_error,
    unit_of,
    walk,
)
from fedelm.federation.coordinator.validation import check_cases, folds_for
from fedelm.federation.protocol.columns import SumClasses
from fedelm.layers.hidden import HiddenLayer
from fedelm.model.summary import Candidate
from fedelm.optim.folds import Folds
from fedelm.options import TrainingOptions

DRAWN = 400
"""The most neurons that are drawn."""
OVER_DRAWN = 1.7
"""Columns and steps get this much more gain there, so that they, and not the draw, explain what they can."""
BY_DEGREES = 0.2, 1.6
"""The drawn neurons count for nothing at the first lead, in standard errors, and in full at the second."""
FEWEST_CASES = 400
"""With fewer, no neuron is chosen by the targets."""
LARGEST_LAYER = 700
"""A pass over the rows costs the square of this."""
STAGE_ROUNDS = 12
"""A stage is only scored and grown from, so it needs no certificate."""
C_STEP = 3.5
WORTH = 0.005
"""A step in C must lower the score by this share to be followed by another."""
FOREST_RIDGE = 300.0
"""Beside a forest the columns have little left to add. The walk starts with a ridge of so many rows."""
LEADING = 0.6
"""From this weight on, the forest leads the fit."""
READABLE = 64
"""Under a `max_neurons` up to this, the layer has rules alone."""
SURE = 0.5
"""A forest must beat the columns alone by this many standard errors."""
COMPACT, COMPACT_SHARE = 440, 0.01
"""A larger layer is cut to this size, if that raises the score by no more than this share."""
PRUNING_FACTORS, PRUNING_SHARE = (3.0, 9.0), 0.003
"""The factors by which C rises while lambda1 takes over, as long as the score rises by under this share."""


def is_readable(options: TrainingOptions) -> bool:
    return (options.max_neurons or np.inf) <= READABLE


class Growth:
    def __init__(self, run: Run, checkpoint: Checkpoint, observer: Observer) -> None:
        self._run, self._checkpoint, self._observer = run, checkpoint, observer
        self._cases, options = run.distributions.cases, run.options
        self._cap = min(options.neurons, LARGEST_LAYER, 4 * (options.max_neurons or LARGEST_LAYER) + 40)
        self._dense = not is_readable(options)
        self._links = len(run.distributions.links)
        self._curvature = run.loss.typical_curvature(run.statistics.target_means)
        self._problem: Problem | None = None

    def finish(self) -> Fitted:
        progress = self._checkpoint.progress
        if grown := progress.growth:
            self._run.guess.covariance = grown.covariance
        else:
            grown = Grown(0, self._plain())
        if grown.number == 0:
            grown = progress.growth = Grown(1, self._with_forest(grown.best), self._run.guess.covariance)
            self._problem = None  # What follows must not depend on whether the run was resumed here.
            self._checkpoint.save()
        return self._pruned(self._drawn(grown.best) if grown.number == 1 else grown.best)

    def _plain(self) -> Fitted:
        run, layer = self._run, self._run.layer()
        if layer.rules and layer.neurons > min(self._cap, self._cases):
            # With more inputs than rows, those that separate the classes must count for more.
            factors = self._factors[layer.rules.conditions[:, 0, 0].astype(np.intp)]
            layer = replace(layer, rules=replace(layer.rules, gains=layer.rules.gains * factors))
            layer = layer.keeping(np.argsort(np.argsort(-factors, kind="stable")) < self._cap // 2)
        problem = self._holding(layer, folds_for(run), None)
        check_cases(run, problem)
        self._checkpoint.progress.constant = problem.constant_score()
        # Each of d inputs can be expected to explain about 1 / d of the target.
        return self._tuned(problem, run.options.lambda2 / self._curvature / max(layer.neurons, 1))

    @cached_property
    def _factors(self) -> Array:
        run, statistics = self._run, self._run.statistics
        wanted = run.options.relevance and not run.federation.refusal(SumClasses)
        factors = input_factors(run.federation, statistics.encoding, statistics.variances) if wanted else None
        return np.ones(len(statistics.variances)) if factors is None else factors

    def _with_forest(self, plain: Fitted) -> Fitted:
        run, tried, folds = self._run, plain.candidate, _folds_of(plain)
        if self._cases < FEWEST_CASES or not run.statistics.encoding.inputs:
            return plain
        self._holding(plain.layer, folds, plain.Z)
        if not (forest := grown_forest(run, plain, readable=not self._dense)):
            return plain
        assert plain.layer.rules is not None
        if self._dense:
            more = replace(plain.layer, rules=plain.layer.rules[np.arange(0)], forest=forest)
        else:
            more = replace(plain.layer, rules=rules_of(run, forest, plain.layer, self._cap // 2))
        if more.neurons >= self._cap:
            return plain
        # Rules come from the first fold's trees, whose unseen rows are those that a split validates on.
        folds = Folds.CROSS if forest.is_lone else folds if self._dense else Folds.SPLIT
        layer, Z = joined(*strongest(run, plain.layer, plain.Z, self._cap - more.neurons), more)
        Z = Z[:, np.arange(len(folds.trains)) % Z.shape[1]]
        problem = self._holding(layer, folds, Z)
        baseline = problem.candidate(Z, tried.scale, tried.C, tried.lambda1)
        richer = self._tuned(problem, min(tried.C, run.options.lambda2 / self._curvature / FOREST_RIDGE))
        sure = self._lead(richer.candidate, baseline) > SURE
        return richer if sure and _trees_weight(richer) >= 0 else plain

    def _drawn(self, simple: Fitted) -> Fitted:
        room = int(min(self._cap - simple.layer.neurons, min(60 + self._cases / 2, DRAWN)))
        if room <= 0 or not len(simple.layer.weights):
            return simple
        random = np.random.default_rng([self._run.options.seed, 2, 1])
        steps = room // 3 if self._dense else room
        more = drawn(self._run, simple.layer, room - steps, steps, self._factors, random)
        layer, Z = joined(simple.layer, simple.Z, more)
        folds = _folds_of(simple)
        layer, Z = boosted(layer, Z, slice(None), OVER_DRAWN)
        # Any large C fits a few columns alike, so theirs may be far too large for the drawn neurons.
        # The walk starts where the ridge holds a weight back as at least one row would.
        C = min(simple.candidate.C, self._run.options.lambda2 / self._curvature)
        problem = self._holding(layer, folds, Z)
        # Beside a forest that leads the fit they seldom add anything, and one solve shows that.
        first = self._fitted(problem, self._run.options.C or C / OVER_DRAWN**2)
        if _trees_weight(simple) > LEADING and self._lead(first.candidate, simple.candidate) < BY_DEGREES[0]:
            return simple
        richer = self._tuned(problem, first.candidate.C, first)
        if _trees_weight(richer) < 0:
            trees = layer.first_rule - richer.Z.shape[2] + np.arange(richer.Z.shape[2])
            layer = layer.keeping(~np.isin(np.arange(layer.neurons), trees))
            Z = np.delete(richer.Z, 1 + trees, axis=0)
            return self._fitted(self._holding(layer, folds, Z), richer.candidate.C)
        # The new neurons come in by degrees, as the evidence grows, so that no near tie decides the model.
        share = round(float(np.interp(self._lead(richer.candidate, simple.candidate), BY_DEGREES, (0, 1))), 2)
        if share in (0, 1):
            return richer if share else simple
        layer, Z = boosted(richer.layer, richer.Z, slice(len(simple.layer.rules or ())), share**-0.5)
        return self._fitted(self._holding(layer, folds, Z), share * richer.candidate.C)

    def _pruned(self, best: Fitted) -> Fitted:
        """Cut the layer to `max_neurons`, or else let the shrinkage take all that leaves the score level."""
        run, options, C = self._run, self._run.options, best.candidate.C
        folds = _folds_of(best)
        while options.max_neurons and best.layer.neurons > options.max_neurons:
            count = max(2 * best.layer.neurons // 3, options.max_neurons)
            layer, Z = condensed(run, best.layer, best.Z, self._ridge(C), count)
            problem = self._holding(layer, folds, Z)
            best = self._tuned(problem, C) if count == options.max_neurons else self._fitted(problem, C)
        if best.layer.neurons > COMPACT:
            layer, Z = strongest(run, best.layer, best.Z, COMPACT)
            smaller = self._fitted(self._holding(layer, folds, Z), C)
            best = smaller if self._is_level(smaller, best, COMPACT_SHARE) else best
        problem = self._holding(best.layer, folds, best.Z)
        if options.lambda1 is not None:
            return self._fitted(problem, C, options.lambda1) if options.lambda1 else best
        columns = self._links + len(best.layer.forest or ())
        if options.max_neurons or options.norm[1] != 1 or best.layer.neurons <= columns:
            return best
        # C rises, and lambda1 takes over the shrinking that a typical weight then lacks.
        typical, chosen = float(np.sqrt(np.mean(np.sum(best.Z[1:] ** 2, axis=2)))), best
        for factor in PRUNING_FACTORS:
            sparser = self._fitted(problem, options.C or factor * C, (factor - 1) * typical * options.lambda2)
            if not self._is_level(sparser, best, PRUNING_SHARE):
                break
            chosen = sparser
        return chosen

    def _is_level(self, smaller: Fitted, larger: Fitted, share: float) -> bool:
        one, other = smaller.candidate, larger.candidate
        return one.score <= other.score + max(share * self._unit(other), standard_error(one, other))

    def _tuned(self, problem: Problem, start: float, first: Fitted | None = None) -> Fitted:
        if self._run.options.C:
            return first or self._fitted(problem, self._run.options.C)
        tried = {start: first} if first else {}
        most = LARGEST_C[self._run.options.precision] * self._run.options.lambda2 / self._run.statistics.mass

        def at(C: float) -> Candidate:
            tried[min(C, most)] = fitted = tried.get(min(C, most)) or self._fitted(problem, min(C, most))
            return fitted.candidate

        best = tried[
            walk(at, start, C_STEP, 2 * C_STEPS, self._checkpoint.progress.constant or np.inf, WORTH).C
        ]
        C = _lowest([each.candidate for each in tried.values()], best.candidate)
        return replace(best, candidate=replace(best.candidate, C=C))

    def _fitted(self, problem: Problem, C: float, lambda1: float = 0.0) -> Fitted:
        Z = problem.estimate(C, lambda1, STAGE_ROUNDS)
        candidate = problem.candidate(Z, self._run.options.scale or 1.0, C, lambda1)
        self._checkpoint.progress.candidates.append(candidate)
        self._observer(Tried(candidate))
        return Fitted(problem.layer, Z, candidate)

    def _holding(self, layer: HiddenLayer, folds: Folds, Z: Array | None) -> Problem:
        """The problem on this layer, which the sites may hold already."""
        if not (self._problem and self._problem.layer is layer and self._problem.folds is folds):
            self._problem = None  # Frees its matrices before the next ones are made.
            self._problem = Problem(self._run, layer, folds, Z)
        return self._problem

    def _lead(self, richer: Candidate, simpler: Candidate) -> float:
        """In standard errors."""
        error = max(standard_error(richer, simpler), WORTH_A_STEP * self._unit(simpler))
        return (simpler.score - richer.score) / (error or 1.0)

    def _unit(self, candidate: Candidate) -> float:
        return unit_of(candidate.score, self._checkpoint.progress.constant or np.inf)

    def _ridge(self, C: float) -> float:
        """lambda2 / C for each unit of the rows' curvature."""
        return self._run.options.lambda2 / C / self._run.statistics.mass / self._curvature


def _trees_weight(fitted: Fitted) -> float:
    """1 if the fit takes the trees' scores as they are.

    It falls below 0 where the other neurons can stand in for them. The fit then reads the rows' own noise
    from how the folds' trees differ, which is of no use on later rows.
    """
    forest, outputs = fitted.layer.forest, fitted.Z.shape[2]
    if not (forest and forest.trees):
        return 0.0
    weights = forest.mixing @ fitted.Z[1 + len(fitted.layer.biases) : 1 + fitted.layer.first_rule].mean(
        axis=1
    )
    return float(np.trace(weights[-outputs:])) / outputs


def _folds_of(fitted: Fitted) -> Folds:
    return Folds.CROSS if fitted.Z.shape[1] > 1 else Folds.SPLIT


def _lowest(walked: list[Candidate], best: Candidate) -> float:
    """The C at the bottom of a parabola through the best and its neighbours, so no near tie decides it."""
    near = sorted(walked, key=lambda each: abs(np.log(each.C / best.C)))[:3]
    logs = np.log([each.C / best.C for each in near])
    if len(near) < 3 or not logs.min() < 0 < logs.max():
        return best.C
    bend, slope, _ = np.polyfit(logs, [each.score for each in near], 2)
    bottom = np.clip(-slope / (2 * bend), logs.min() / 2, logs.max() / 2) if bend > 0 else 0.0
    return float(f"{best.C * np.exp(bottom):.2g}")
