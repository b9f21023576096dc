"""Setting the sites up for one hidden layer, so that the coordinator can solve for any C and lambda1."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from fedelm.arrays import Array
from fedelm.federation.consensus import Consensus, OnRound, Solution
from fedelm.federation.curvature import synthetic_gram
from fedelm.federation.data_terms import SquaredTerm
from fedelm.federation.folds import Folds
from fedelm.federation.messages import MAX_COVARIANCE_INPUTS, Prepare, Prepared, Start, Validate
from fedelm.federation.pooled import PooledSolver
from fedelm.federation.pooling import Pool
from fedelm.federation.primitive import Federation
from fedelm.hidden import HiddenLayer
from fedelm.optim.linear import packed, unpacked
from fedelm.optim.penalty import Penalty
from fedelm.options import SolverOptions, TrainingOptions

EQUAL_SHARE = 0.01
"""This much of the total of w_j is split evenly, so that a site with no training row still has a factor."""


@dataclass
class Run:
    """What stays the same through one run."""

    federation: Federation
    pool: Pool
    options: TrainingOptions
    covariance: Array | None = None
    """That of the encoded inputs, once the sites have summed it."""
    drawn: HiddenLayer | None = None
    """A stream's layer, which is kept because a seed draws another under another NumPy."""
    guess: Array | None = None
    """The synthetic Gram matrix per row for that layer, once it has been computed."""

    @property
    def intercept(self) -> bool:
        return self.options.recipe == "standard"

    def layer(self, scale: float) -> HiddenLayer:
        return self.drawn or HiddenLayer.draw(
            self.pool.variances, self.pool.input_factors, scale, self.options
        )

    def penalty(self, lambda1: float) -> Penalty:
        return Penalty(lambda1, self.options.lambda2, self.options.norm, self.intercept)

    @property
    def shaped(self) -> bool:
        """Whether P is more than a multiple of I. A lone site's own factor has all the curvature."""
        options = self.options
        return options.curvature != "none" and options.solver.rho is None and len(self.federation.sites) > 1

    def preparation(self, layer: HiddenLayer, folds: Folds) -> Prepare:
        pool, options = self.pool, self.options
        return Prepare(
            pool.encoding,
            layer,
            self.intercept,
            options.loss,
            pool.class_weights,
            folds,
            self._reveal(),
            options.precision,
        )

    def _reveal(self) -> Literal["nothing", "moments", "gram"]:
        options = self.options
        if options.curvature == "gram" and (self.shaped or options.loss == "squared"):
            return "gram"
        few = 0 < len(self.pool.variances) <= min(options.neurons, MAX_COVARIANCE_INPUTS)
        return "moments" if self.shaped and few and self.covariance is None else "nothing"


class Problem:
    """Making one has the sites pass over their rows. They hold one at a time: the newest."""

    def __init__(self, run: Run, scale: float, folds: Folds, start: Array | None = None) -> None:
        self._run, self.scale, self.layer = run, scale, run.layer(scale)
        options, encoding = run.options, run.pool.encoding
        outputs, sites = encoding.schema.outputs, len(run.federation.sites)
        sums = run.federation.total(run.preparation(self.layer, folds))
        self.mass = sums.mass
        Z = np.zeros((run.intercept + options.neurons, len(folds.trains), outputs))
        Z += 0 if start is None else start

        self._solver: PooledSolver | Consensus
        self._pooled: SquaredTerm | None = None
        robust = options.loss != "squared"
        if options.curvature == "gram" and not robust:
            products = np.array([unpacked(triangle) for triangle in sums.grams])
            self._pooled = SquaredTerm.of_products(products, folds, outputs, run.intercept)
            self._solver = PooledSolver(self._pooled, Z)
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
        return self._pooled.validate(Z) if self._pooled else self._run.federation.total(Validate(Z)).losses

    def _shape(self, sums: Prepared, mass: float) -> Array:
        run, pool = self._run, self._run.pool
        if run.options.curvature == "gram":
            neurons = slice(0 if run.intercept else 1, 1 + run.options.neurons)
            return unpacked(sums.grams[0])[neurons, neurons]
        if sums.moments.size:
            run.covariance = unpacked(sums.moments) / sums.mass.sum() - np.outer(pool.means, pool.means)
        covariance = pool.variances if run.covariance is None else run.covariance
        guess = run.guess
        if guess is None:
            guess = synthetic_gram(self.layer, pool.means, covariance, run.intercept, run.options.seed)
        if run.drawn:
            run.guess = guess
        return mass * guess
