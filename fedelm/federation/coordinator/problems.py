"""Setting the sites up for one hidden layer, so that the coordinator can solve for any C and lambda1."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from fedelm.arrays import Array
from fedelm.features.random_layer import HiddenLayer
from fedelm.federation.coordinator.curvature import GramGuess
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.statistics import PooledStatistics
from fedelm.federation.protocol.limits import MAX_COVARIANCE_INPUTS
from fedelm.federation.protocol.messages import Prepare, Prepared, Validate
from fedelm.optim.central import CentralSolver
from fedelm.optim.consensus import Consensus, OnRound, Solution
from fedelm.optim.folds import Folds
from fedelm.optim.linear import packed, unpacked
from fedelm.optim.losses import LOSSES, Loss
from fedelm.optim.penalty import Penalty
from fedelm.optim.rounds import Start
from fedelm.optim.terms import SquaredTerm
from fedelm.options import SolverOptions, TrainingOptions

EQUAL_SHARE = 0.01
"""This much of the total of w_j is split evenly, so that a site with no training row still has a factor."""


@dataclass(frozen=True)
class Run:
    """What stays the same through one run."""

    federation: Federation
    statistics: PooledStatistics
    options: TrainingOptions
    guess: GramGuess = field(default_factory=GramGuess)

    @property
    def loss(self) -> Loss:
        return LOSSES[self.options.loss]

    @property
    def intercept(self) -> bool:
        return self.options.recipe == "standard"

    def layer(self, scale: float) -> HiddenLayer:
        return HiddenLayer.draw(self.statistics.variances, self.statistics.input_factors, scale, self.options)

    def penalty(self, lambda1: float) -> Penalty:
        return Penalty(lambda1, self.options.lambda2, self.options.norm, self.intercept)

    @property
    def shaped(self) -> bool:
        """Whether P is more than a multiple of I. A lone site's own factor has all the curvature."""
        options = self.options
        return options.curvature != "none" and options.solver.rho is None and len(self.federation.sites) > 1

    def preparation(self, layer: HiddenLayer, folds: Folds) -> Prepare:
        statistics, options = self.statistics, self.options
        return Prepare(
            statistics.encoding,
            layer,
            self.intercept,
            options.loss,
            statistics.class_weights,
            folds,
            self._reveal(),
            options.precision,
        )

    def _reveal(self) -> Literal["nothing", "moments", "gram"]:
        options = self.options
        if options.curvature == "gram" and (self.shaped or not self.loss.robust):
            return "gram"
        few = 0 < len(self.statistics.variances) <= min(options.neurons, MAX_COVARIANCE_INPUTS)
        return "moments" if self.shaped and few and self.guess.covariance is None else "nothing"


class Problem:
    """Making one has the sites pass over their rows. They hold one at a time: the newest."""

    def __init__(self, run: Run, layer: HiddenLayer, folds: Folds, start: Array | None = None) -> None:
        self._run, self.layer = run, layer
        options, encoding = run.options, run.statistics.encoding
        outputs, sites = encoding.schema.outputs, len(run.federation.sites)
        sums = run.federation.total(run.preparation(self.layer, folds))
        self.mass = sums.mass
        Z = np.zeros((run.intercept + layer.neurons, len(folds.trains), outputs))
        Z += 0 if start is None else start

        self._solver: CentralSolver | Consensus
        self._central: SquaredTerm | None = None
        robust = run.loss.robust
        if options.curvature == "gram" and not robust:
            products = np.array([unpacked(triangle) for triangle in sums.grams])
            self._central = SquaredTerm.of_products(products, folds, outputs, run.intercept)
            self._solver = CentralSolver(run.loss, self._central, Z)
            return
        mass = float((sums.rows if robust else sums.mass).sum())
        shape = self._shape(sums, mass) if run.shaped else None
        equal = EQUAL_SHARE if run.shaped else 1.0
        opening = Start(Z, None if shape is None else packed(shape), equal / sites, (1 - equal) / mass)
        self._solver = Consensus(run.federation.total, opening, sites=sites, robust=robust)

    def solve(
        self, C: float, lambda1: float, solver: SolverOptions, on_round: OnRound | None = None
    ) -> Solution:
        return self._solver.solve(C, self._run.penalty(lambda1), solver, on_round)

    def validate(self, Z: Array) -> Array:
        """The total loss of each validation slice."""
        return self._central.validate(Z) if self._central else self._run.federation.total(Validate(Z)).losses

    def _shape(self, sums: Prepared, mass: float) -> Array:
        run, means = self._run, self._run.statistics.means
        if run.options.curvature == "gram":
            neurons = slice(0 if run.intercept else 1, 1 + self.layer.neurons)
            return unpacked(sums.grams[0])[neurons, neurons]
        if sums.moments.size:
            run.guess.covariance = unpacked(sums.moments) / sums.mass.sum() - np.outer(means, means)
        return mass * run.guess.per_row(self.layer, run.statistics, run.intercept, run.options.seed)
