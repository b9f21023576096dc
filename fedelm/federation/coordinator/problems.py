"""Setting the sites up for one hidden layer, so that the coordinator can solve for any C and lambda1."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Literal

import numpy as np

from fedelm.arrays import Array
from fedelm.features.pooled import Distributions
from fedelm.federation.coordinator.curvature import GramGuess
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.statistics import PooledStatistics
from fedelm.federation.protocol.limits import MAX_COVARIANCE_INPUTS
from fedelm.federation.protocol.rounds import Prepare, PrepareWithin, Rare, Validate
from fedelm.layers import LAYERS
from fedelm.layers.base import LayerKind
from fedelm.layers.hidden import HiddenLayer
from fedelm.losses import Loss, loss_for
from fedelm.model.summary import Candidate
from fedelm.noise import Blur
from fedelm.optim.consensus import Consensus, OnRound, Solution
from fedelm.optim.folds import SLICES, Folds
from fedelm.optim.linear import packed, unpacked
from fedelm.optim.newton import Newton
from fedelm.optim.penalty import Penalty
from fedelm.optim.rounds import Reveal, Start, Total
from fedelm.optim.terms import SquaredTerm
from fedelm.options import SolverOptions, TrainingOptions

ESTIMATE_TOL, ESTIMATE_SHARE = 2e-3, 0.03
"""An estimate ends at this relative error, or at this share of the error that it began with."""
EQUAL_SHARE = 0.01
"""This much of the total of w_j is split evenly, so that a site with no training row still has a factor."""
MANY_OUTPUTS = 50


@dataclass(frozen=True)
class Run:
    """What stays the same through one run."""

    federation: Federation
    statistics: PooledStatistics
    options: TrainingOptions
    guess: GramGuess = field(default_factory=GramGuess)
    aliased: tuple[int, ...] = ()
    """The neurons that a linear model leaves out because the others imply them."""
    incomplete: int | None = None
    """The rows that a regression skips for a gap."""
    updating: bool = False
    """Whether it updates a stream. The earlier rows are then gone, so their moments cannot be summed."""
    within_sites: bool = False
    """Whether each site fits an intercept of its own."""

    @property
    def loss(self) -> Loss:
        return loss_for(self.options.loss, self.statistics.encoding.schema)

    @property
    def kind(self) -> LayerKind:
        return LAYERS[self.options.layer]

    @property
    def distributions(self) -> Distributions:
        assert self.statistics.distributions
        return self.statistics.distributions

    @property
    def intercept(self) -> bool:
        return self.options.recipe == "standard"

    @property
    def is_wide(self) -> bool:
        """Whether growth has so many outputs that sums for each of five folds would be long to send."""
        return self.kind.grows and self.statistics.encoding.schema.outputs >= MANY_OUTPUTS

    def layer(self, scale: float = 1.0) -> HiddenLayer:
        layer = self.kind.build(self.statistics, scale, self.options)
        return layer.keeping(~np.isin(np.arange(layer.neurons), self.aliased)) if self.aliased else layer

    def synthetic(self, neurons: int) -> Array:
        """Encoded rows like the sites', enough for a grown layer of this size."""
        return self.guess.rows(self.statistics, self.options.seed, neurons)

    def penalty(self, lambda1: float) -> Penalty:
        free = self.intercept and self.loss.free_intercept
        return Penalty(lambda1, self.options.lambda2, self.options.norm, self.intercept, free)

    @property
    def shaped(self) -> bool:
        """Whether P is more than a multiple of I. A lone site's own factor has all the curvature."""
        options = self.options
        return options.curvature != "none" and options.solver.rho is None and len(self.federation.sites) > 1

    def preparation(self, layer: HiddenLayer, folds: Folds, rare: Rare | None = None) -> Prepare:
        statistics, options, reveal = self.statistics, self.options, self._reveal(layer, folds, rare)
        request = (PrepareWithin if self.within_sites else Prepare)(
            statistics.encoding,
            layer,
            self.intercept,
            self.loss.name,
            statistics.class_weights,
            folds,
            reveal,
            options.precision,
            not self.updating,
            rare,
        )
        noisy = self._counting and request.with_moments and not self.updating
        return replace(request, blur=self._blur(layer)) if noisy else request

    @property
    def _counting(self) -> bool:
        return self.kind.grows and self.federation.guarded

    def _blur(self, layer: HiddenLayer) -> Blur:
        """The most that one row can add to each product of the warped inputs, unless both are dense."""
        assert layer.warp is not None
        statistics, largest = self.statistics, np.abs(layer.warp[:, :, 1]).max(axis=1)
        thin = (statistics.sparse | statistics.sparse[:, None]) & ~np.eye(len(largest), dtype=bool)
        return Blur(statistics.noise, packed(np.outer(largest, largest) * thin * statistics.row_weight))

    def may_multiply(self, layer: HiddenLayer) -> bool:
        """Whether each product of two neurons covers many people or none, as among one category's levels."""
        if not self._counting:
            return True
        assert layer.rules is not None
        inputs, sparse = self.statistics.encoding.inputs, self.statistics.sparse
        # A stream's update sums the covariance of all inputs too, and adds no noise.
        used = np.isin(np.arange(len(inputs)), layer.rules.conditions[:, 0, 0]) | self.updating
        columns = {(item.role, item.column) for item in compress(inputs, sparse & used)}
        return len(columns) < 2 and all(role != "number" for role, _ in columns)

    def _reveal(
        self, layer: HiddenLayer, folds: Folds, rare: Rare | None
    ) -> Literal["nothing", "moments", "inputs", "gram"]:
        options, inputs = self.options, len(self.statistics.variances)
        if (
            layer.is_linear
            and not self.loss.robust
            and (self.kind.has_coefficients or options.curvature != "none")
            and not rare
            and self.may_multiply(layer)
            and not (self.is_wide and layer.forest and folds is not Folds.NONE)
        ):
            if inputs <= MAX_COVARIANCE_INPUTS:
                return "inputs"
            if not (options.lambda1 or options.lambda2):
                return "gram"
        if options.curvature == "gram" and (self.shaped or not self.loss.robust):
            return "gram"
        # Growth chooses neurons by the guess, so it wants the covariance even at a lone site.
        wanted = self.shaped or (self.kind.grows and options.curvature == "moments")
        few = 0 < inputs <= min(options.neurons, MAX_COVARIANCE_INPUTS)
        missing = self.guess.covariance is None and not self.updating
        return "moments" if wanted and few and missing else "nothing"

    def constant(self, layer: HiddenLayer, folds: Folds) -> Array:
        """The weights of the best model that uses no neuron."""
        Z = np.zeros(
            (self.intercept + layer.neurons, len(folds.trains), self.statistics.encoding.schema.outputs)
        )
        Z[: int(self.intercept)] = self.loss.constant_scores(self.statistics.target_means)
        return Z


class Problem:
    """Making one has the sites pass over their rows. They hold one at a time: the newest.

    It is the `Sites` on which the loss sets up its solver.
    """

    def __init__(
        self, run: Run, layer: HiddenLayer, folds: Folds, start: Array | None = None, rare: Rare | None = None
    ) -> None:
        self._run, self.layer, self.folds, request = run, layer, folds, run.preparation(layer, folds, rare)
        self.total: Total = run.federation.total
        self.reveal: Reveal = "nothing" if request.reveal == "moments" else request.reveal
        self._sums = sums = self.total(request)
        self.mass, self.total_mass = sums.mass, run.loss.mass(sums.rows, sums.mass)
        self.updating = run.updating
        if sums.moments.size and run.guess.covariance is None:
            means = run.statistics.means * (layer.warp is None)  # Warped inputs are centred.
            run.guess.covariance = unpacked(sums.moments) / sums.mass.sum() - np.outer(means, means)
        Z = run.constant(layer, folds) * (start is None and run.loss.free_intercept)
        Z += 0 if start is None else start
        self._central: SquaredTerm | None = None
        self._solved: Array | None = None
        self.solver = run.loss.solver(self, Z)

    @property
    def products(self) -> Array:
        """For squared loss, what the sites revealed of [1 H T]'[1 H T]."""
        return np.array([unpacked(triangle) for triangle in self._sums.grams])

    def moments(self) -> SquaredTerm:
        outputs = self._run.statistics.encoding.schema.outputs
        self._central = SquaredTerm.of_products(self.products, self.folds, outputs, self._run.intercept)
        return self._central

    def solve(
        self, C: float, lambda1: float, solver: SolverOptions, on_round: OnRound | None = None
    ) -> Solution:
        solution = self.solver.solve(C, self._run.penalty(lambda1), solver, on_round)
        self._solved = solution.weights
        return solution

    def estimate(self, C: float, lambda1: float, rounds: int) -> Array:
        """Weights that are close enough to be scored or grown from."""
        solver = replace(self._run.options.solver, stop="settled", tol=ESTIMATE_TOL, max_rounds=rounds)
        if isinstance(self.solver, Newton):
            return self.solve(C, lambda1, replace(solver, max_rounds=2 * rounds)).weights
        return self.solver.approach(C, self._run.penalty(lambda1), solver, ESTIMATE_SHARE, ESTIMATE_TOL)[0]

    def validate(self, Z: Array) -> Array:
        """The total loss of each validation slice."""
        if isinstance(self.solver, Newton) and Z is self._solved:
            return self.solver.sums.validation
        return self._central.validate(Z) if self._central else self._run.federation.total(Validate(Z)).losses

    def candidate(self, Z: Array, scale: float, C: float, lambda1: float) -> Candidate:
        losses, mass = self.validate(Z), self.mass[:SLICES]
        return Candidate(
            scale=scale,
            C=C,
            lambda1=lambda1,
            neurons=float(self._run.penalty(lambda1).neurons(Z).any(axis=2).sum(axis=0).mean()),
            score=float(losses.sum() / mass.sum()),
            scores=tuple((losses[mass > 0] / mass[mass > 0]).tolist()),
        )

    def constant_score(self) -> float:
        return self.candidate(self._run.constant(self.layer, self.folds), 0, 0, 0).score

    def rounds(self, Z: Array, mass: float | None = None, neurons: Array | None = None) -> Consensus:
        """An expansion brings its own `mass` and totals of `neurons`, where rows count by curvature."""
        run, loss, sites = self._run, self._run.loss, len(self._run.federation.sites)
        totals = self._sums.neurons if neurons is None else neurons
        shape = packed(self._shape(totals)) if run.shaped else None
        equal = EQUAL_SHARE if run.shaped else 1.0
        balanced = sites > 1 and not loss.robust and (run.kind.grows or loss.expanded)
        opening = Start(Z, shape, equal / sites, (1 - equal) / (mass or self.total_mass), descent=balanced)
        return Consensus(self.total, opening, sites=sites, robust=loss.robust, trusted=run.kind.grows)

    def _shape(self, totals: Array) -> Array:
        run = self._run
        if self._sums.grams.size:
            neurons = slice(0 if run.intercept else 1, 1 + self.layer.neurons)
            return unpacked(self._sums.grams[0])[neurons, neurons]
        guess = run.guess.per_row(self.layer, run.statistics, run.intercept, run.options.seed)
        return self.total_mass * (run.guess.match(totals) if run.kind.grows else guess)
