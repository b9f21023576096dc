"""Growing the layer, in stages: the columns, a forest, and drawn neurons. Each is kept only if it helps.

No row's own target has shaped the values that the neurons have for it, so every row can validate every stage.
Only the final solve is certified; growth itself is a search.
"""

from dataclasses import replace

import numpy as np

from fedelm.events import Observer
from fedelm.federation.coordinator.checkpoint import Checkpoint, Fitted, Grown
from fedelm.federation.coordinator.growth.columns import Columns, places_of
from fedelm.federation.coordinator.growth.forest import FEWEST_CASES, grown_forest
from fedelm.federation.coordinator.growth.proposals import (
    boosted,
    condensed,
    drawn,
    joined,
    strongest,
)
from fedelm.federation.coordinator.growth.rules import rules_of
from fedelm.federation.coordinator.growth.search import Search
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.protocol.scoring import SHARPNESS_GRID, Calibrate
from fedelm.optim.folds import SLICES, Folds
from fedelm.options import TrainingOptions

DRAWN = 400
"""The most neurons that are drawn."""
OVER_DRAWN = 1.7
"""Columns and steps get this much more gain there, so that they, and not the draw, explain what they can."""
BY_DEGREES = 0.2, 1.6
"""The drawn neurons count for nothing at the first lead, in standard errors, and in full at the second."""
LARGEST_LAYER = 700
"""A pass over the rows costs the square of this."""
FOREST_RIDGE = 300.0
"""Beside a forest the columns have little left to add. The walk starts with a ridge of so many rows."""
LEADING = 0.6
"""From this weight on, the forest leads the fit."""
READABLE = 64
"""Under a `max_neurons` up to this, the layer has rules alone."""
SURE = 0.5
"""A forest must beat the columns alone by this many standard errors."""
CLEARLY = 0.03
"""The softmax must lower the log loss by this share to be worth its time."""
FEW_CASES = 100
"""With fewer, the papers' layer is tried. Elsewhere it seldom repays its exchanges."""
RANDOM, SHARP_SCALES = 200, (3.0, 6.0)
"""The size of the papers' layer, and the standard deviations of its neurons' inputs."""
RANDOM_C, HOPELESS = 12.0, -3.0
"""Its first solve has this C for all neurons together. So many standard errors behind, it is the last."""
RANDOM_PATH, RANDOM_PULL = 8.0, 0.15
"""Its path runs at this multiple of the ridge's C. A dense neuron varies a sixth as much as a column."""
COMPACT, COMPACT_SHARE = 440, 0.01
"""A larger layer is cut to this size, if that raises the score by no more than this share."""
PRUNING_FACTORS, PRUNING_SHARE = (3.0, 9.0), 0.003
"""The factors by which C rises while lambda1 takes over, as long as the score rises by under this share."""


def is_readable(options: TrainingOptions) -> bool:
    return (options.max_neurons or np.inf) <= READABLE


class Growth:
    def __init__(
        self, run: Run, checkpoint: Checkpoint, observer: Observer, most: int = LARGEST_LAYER
    ) -> None:
        self._run, self._checkpoint, self._observer = run, checkpoint, observer
        self._search = Search(run, checkpoint.progress, observer)
        self._cases, options = run.distributions.cases, run.options
        self._cap = min(options.neurons, most, 4 * (options.max_neurons or LARGEST_LAYER) + 40)
        self._dense = not is_readable(options)
        self._columns = Columns(self._search, self._cap)

    def finish(self) -> tuple[Run, Fitted]:
        """The run comes back with the loss that validation chose."""
        progress = self._checkpoint.progress
        if grown := progress.growth:
            self._run.guess.covariance = grown.covariance
        else:
            grown = Grown(0, self._columns.fitted())
        if grown.number == 0:
            grown = progress.growth = Grown(1, self._with_forest(grown.best), self._run.guess.covariance)
            self._search.release()  # What follows must not depend on whether the run was resumed here.
            self._checkpoint.save()
        best = self._random(self._drawn(grown.best)) if grown.number == 1 else grown.best
        schema = self._run.statistics.encoding.schema
        open_loss = progress.options.loss == "auto" and schema.task == "classification" and schema.outputs > 1
        return (open_loss and self._softmax(best, grown.best)) or (self._run, self._pruned(best))

    def _softmax(self, best: Fitted, narrow: Fitted) -> tuple[Run, Fitted] | None:
        """The softmax, if its log loss is clearly below that of calibrated squared loss.

        Squared loss is far quicker, but it masks a class that lies between two others.
        """
        progress, outputs = self._checkpoint.progress, best.Z.shape[2]
        # A pass costs outputs * L * (L + outputs), and may cost as much as one over the largest layer.
        most = int((LARGEST_LAYER**2 / outputs + outputs**2 / 4) ** 0.5 - outputs / 2)
        start = next((each for each in (best, narrow) if each.layer.neurons <= most), None)
        columns = min(len(self._run.distributions.links), self._cap) <= most
        if not (start or columns):
            return None
        problem = self._search.holding(best.layer, best.folds, best.Z)
        losses = problem.total(Calibrate(best.Z, best.layer, 1)).by_sharpness[:, 0]
        bar = (1 - CLEARLY) * losses.min() / problem.mass[:SLICES].sum()
        self._search.release()

        run = replace(self._run, options=replace(self._run.options, loss="logistic"))
        rival = Growth(run, Checkpoint(progress.columns, run.options), self._observer, most)
        search, chosen = rival._search, None
        if start:
            chosen = search.converted(_without_sparse(run, start), SHARPNESS_GRID[losses.argmin()])
            if chosen.candidate.score >= bar:
                return None
        plain = rival._columns.fitted(chosen.candidate.C if chosen else None) if columns else None
        if chosen and not (plain and plain.candidate.score < chosen.candidate.score):
            problem = search.holding(chosen.layer, chosen.folds, chosen.Z)
            chosen = search.tuned(problem, chosen.candidate.C, chosen)
        elif not (chosen := plain) or chosen.candidate.score >= bar:
            return None
        # With so many classes there is room for next to no drawn neuron, and one would bring many rounds.
        chosen = rival._pruned(chosen if len(chosen.layer.biases) or run.is_wide else rival._drawn(chosen))
        progress.constant, progress.candidates = search.progress.constant, search.progress.candidates
        return run, chosen

    def _with_forest(self, plain: Fitted) -> Fitted:
        run, tried, folds = self._run, plain.candidate, plain.folds
        coded = any(item.role == "code" for item in run.statistics.encoding.inputs)
        if not (coded or (self._cases >= FEWEST_CASES and run.statistics.encoding.inputs)):
            return plain
        self._search.holding(plain.layer, folds, plain.Z)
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
        layer, Z = self._search.census.thick(layer, folds, Z[:, np.arange(len(folds.trains)) % Z.shape[1]])
        problem = self._search.holding(layer, folds, Z)
        baseline = problem.candidate(Z, tried.scale, tried.C, tried.lambda1)
        richer = self._search.tuned(problem, min(tried.C, self._search.one_row / FOREST_RIDGE))
        if _trees_weight(richer) < 0:
            if not forest.effects:
                return plain
            richer = self._without_trees(richer)
        return richer if self._search.lead(richer.candidate, baseline) > SURE else plain

    def _without_trees(self, fitted: Fitted) -> Fitted:
        layer, outputs = fitted.layer, fitted.Z.shape[2]
        trees = layer.first_rule - outputs + np.arange(outputs)
        layer, Z = layer.keeping(~np.isin(np.arange(layer.neurons), trees)), np.delete(fitted.Z, 1 + trees, 0)
        return self._search.fitted(self._search.holding(layer, fitted.folds, Z), fitted.candidate.C)

    def _drawn(self, simple: Fitted) -> Fitted:
        room = int(min(self._cap - simple.layer.neurons, min(60 + self._cases / 2, DRAWN)))
        if room <= 0 or not len(simple.layer.weights):
            return simple
        random = np.random.default_rng([self._run.options.seed, 2, 1])
        steps = room // 3 if self._dense else room
        more = drawn(
            self._run, simple.layer, room - steps, steps, self._columns.emphasis(simple.layer), random
        )
        layer, Z = joined(simple.layer, simple.Z, more)
        folds = simple.folds
        layer, Z = boosted(layer, Z, slice(None), OVER_DRAWN)
        # Any large C fits a few columns alike, so theirs may be far too large for the drawn neurons.
        # Where they are useless it is far too small, and a walk from there finds no slope.
        # So the ridge starts by holding a weight back as at least one row would, and at most all of them.
        one_row = self._search.one_row
        C = float(np.clip(simple.candidate.C, one_row / self._run.statistics.mass, one_row))
        problem = self._search.holding(layer, folds, Z)
        # Beside a forest that leads the fit they seldom add anything, and one solve shows that.
        first = self._search.fitted(problem, self._run.options.C or C / OVER_DRAWN**2)
        # But a forest learns nothing from a stream's later rows, which teach through these neurons.
        needed = bool(simple.layer.forest and self._checkpoint.progress.following)
        led = not needed and _trees_weight(simple) > LEADING
        if led and self._search.lead(first.candidate, simple.candidate) < BY_DEGREES[0]:
            return simple
        richer = self._search.tuned(problem, first.candidate.C, first)
        if _trees_weight(richer) < 0:
            return self._without_trees(richer)
        # The new neurons come in by degrees, as the evidence grows, so that no near tie decides the model.
        share = round(
            float(np.interp(self._search.lead(richer.candidate, simple.candidate), BY_DEGREES, (0, 1))), 2
        )
        if needed or share in (0, 1):
            return richer if needed or share else simple
        layer, Z = boosted(richer.layer, richer.Z, slice(len(simple.layer.rules or ())), share**-0.5)
        return self._search.fitted(self._search.holding(layer, folds, Z), share * richer.candidate.C)

    def _random(self, best: Fitted) -> Fitted:
        """The papers' layer: dense neurons alone. Sharp and bounded, they can suit a table of few rows."""
        run, search = self._run, self._search
        if self._cases >= FEW_CASES or not (self._dense and len(best.layer.weights)):
            return best
        random, count = np.random.default_rng([run.options.seed, 2, 2]), min(self._cap, RANDOM)
        layer = drawn(run, best.layer, count, 0, self._columns.emphasis(best.layer), random, SHARP_SCALES)
        problem = search.holding(layer, best.folds, None)
        first = search.fitted(problem, run.options.C or search.one_row * RANDOM_C / count)
        if search.lead(first.candidate, best.candidate) < HOPELESS:
            return best
        ridge = search.tuned(problem, first.candidate.C, first)
        if search.lead(ridge.candidate, best.candidate) < -SURE:
            return best
        sparse = search.sparse(ridge, RANDOM_PATH * ridge.candidate.C, RANDOM_PULL)[0]
        rival = sparse if sparse.candidate.score < ridge.candidate.score else ridge
        return rival if search.lead(rival.candidate, best.candidate) > SURE else best

    def _pruned(self, best: Fitted) -> Fitted:
        """Cut the layer to `max_neurons`, or else let the shrinkage take all that leaves the score level."""
        run, options, C = self._run, self._run.options, best.candidate.C
        folds = best.folds
        while options.max_neurons and best.layer.neurons > options.max_neurons:
            count = max(2 * best.layer.neurons // 3, options.max_neurons)
            layer, Z = condensed(run, best.layer, best.Z, self._ridge(C), count)
            problem = self._search.holding(layer, folds, Z)
            best = (
                self._search.tuned(problem, C)
                if count == options.max_neurons
                else self._search.fitted(problem, C)
            )
        if best.layer.neurons > COMPACT:
            layer, Z = strongest(run, best.layer, best.Z, COMPACT)
            smaller = self._search.fitted(self._search.holding(layer, folds, Z), C)
            best = smaller if self._search.is_level(smaller, best, COMPACT_SHARE) else best
        problem = self._search.holding(best.layer, folds, best.Z)
        if options.lambda1 is not None:
            return self._search.fitted(problem, C, options.lambda1) if options.lambda1 else best
        columns = len(run.distributions.links) + len(best.layer.forest or ())
        if (
            best.candidate.lambda1
            or options.max_neurons
            or options.norm[1] != 1
            or best.layer.neurons <= columns
        ):
            return best
        # C rises, and lambda1 takes over the shrinking that a typical weight then lacks.
        typical, chosen = float(np.sqrt(np.mean(np.sum(best.Z[1:] ** 2, axis=2)))), best
        for factor in PRUNING_FACTORS:
            sparser = self._search.fitted(
                problem, options.C or factor * C, (factor - 1) * typical * options.lambda2
            )
            if not self._search.is_level(sparser, best, PRUNING_SHARE):
                break
            chosen = sparser
        return chosen

    def _ridge(self, C: float) -> float:
        """lambda2 / C for each unit of the rows' curvature."""
        return float(self._search.one_row / C / self._run.statistics.mass)


def _without_sparse(run: Run, fitted: Fitted) -> Fitted:
    """Beside a forest, sparse columns add little to a softmax, and make it take hundreds of rounds."""
    layer = fitted.layer
    if not (layer.forest and layer.is_linear) or run.may_multiply(layer):
        return fitted
    kept = np.append(np.ones(layer.first_rule, bool), ~run.statistics.sparse[places_of(layer)])
    return replace(fitted, layer=layer.keeping(kept), Z=fitted.Z[np.append(True, kept)])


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
    return float(np.trace(weights[-outputs:]) / outputs)
