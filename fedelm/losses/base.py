"""What a loss must say. Scores S and targets T have the outputs along their last axis."""

from abc import ABC, abstractmethod
from typing import Any, Literal, Protocol

import numpy as np

from fedelm.arrays import Array
from fedelm.optim.batches import Batches
from fedelm.optim.central import CentralSolver
from fedelm.optim.consensus import Consensus
from fedelm.optim.expansion import Term
from fedelm.optim.newton import Newton
from fedelm.optim.rounds import Reveal, Total
from fedelm.optim.terms import RobustTerm, SquaredTerm
from fedelm.options import LossName

Link = Literal["identity", "logit", "log", "hazard"]
Solver = CentralSolver | Consensus | Newton


class Design(Protocol):
    """Some rows behind a hidden layer. A loss reads them once, in the one form that it needs."""

    def moments(self) -> SquaredTerm: ...

    def rows(self, r: int) -> RobustTerm: ...

    def batches(self) -> Batches: ...


class Sites(Protocol):
    """All the sites' rows, as the coordinator can reach them."""

    total: Total
    reveal: Reveal
    """Unless it is `nothing`, the sites sum their Gram matrices."""
    total_mass: float
    updating: bool
    """Whether a stream's earlier rows are part of the loss."""

    def moments(self) -> SquaredTerm: ...

    def rounds(self, Z: Array, mass: float | None = None, neurons: Array | None = None) -> Consensus: ...


class Loss(ABC):
    """The defaults are those of squared loss."""

    name: LossName
    link: Link = "identity"
    """How a model's scores become predictions."""
    tasks: tuple[str, ...] = ("regression", "classification", "multilabel")
    centre: Literal["mean", "median"] | None = "mean"
    """What a numeric target is centred on. It is then scaled by the spread that goes with that."""
    robust = False
    """Whether a site keeps its rows, with a split E_j beside B_j. No Gram matrix can then stand for them."""
    expanded = False
    """Whether the rounds solve its quadratic expansions. A stream then keeps one for its earlier rows."""
    weighs_rows = True
    """Whether class weights multiply the loss. Otherwise they move only the decision, and no probability."""
    free_intercept = False
    """Whether the penalty spares the intercept. A solve then starts from the constant model."""
    stratified = False
    """Whether each site has a baseline of its own. Nothing that is the same throughout a site then counts."""

    # Solving

    @abstractmethod
    def prepare(self, design: Design) -> Term:
        """A site's part of the problem."""

    @abstractmethod
    def solver(self, sites: Sites, Z: Array) -> Solver:
        """The coordinator's half, starting at Z."""

    def central(self, term: Any, Z: Array) -> Solver:
        """Both halves, for one who holds all the rows."""
        return CentralSolver(term, Z)

    def mass(self, rows: Array, weights: Array) -> float:
        """What a site's share in the consensus follows, given its rows and their weight in each fold."""
        return float(weights.sum())

    def over_classes(self) -> "Loss":
        """The same loss for outputs that are the classes of one target."""
        return self

    def check_penalty(self, lambda1: float | None, lambda2: float) -> None:
        """Refuse a penalty under which it cannot be solved."""
        return

    def check_targets(self, targets: Array) -> None:
        """Refuse values that it cannot take."""
        return

    # Rows

    def mean(self, S: Array) -> Array:
        """What the scores predict: a value, a count or a probability."""
        return S

    def value(self, S: Array, T: Array) -> Array:
        """Each row's loss."""
        return np.asarray(np.sum((T - S) ** 2, axis=-1) / 2)

    def descent(self, means: Array, T: Array) -> Array:
        """Minus the derivative by each score."""
        return T - means

    def curvature(self, means: Array) -> Array:
        """The second derivative by each score or, if that depends on T, its expected value."""
        return np.ones_like(means)

    def residuals(self, S: Array, T: Array) -> tuple[Array, Array]:
        """The loss's steepest descent at the scores S, and its curvature in each."""
        means = self.mean(S)
        return self.descent(means, T), self.curvature(means)

    # The constant model. `means` are those of T.

    def constant_scores(self, means: Array) -> Array:
        """The best scores for all rows alike."""
        return means

    def constant_loss(self, shares: Array, means: Array) -> float | None:
        """Their loss for each row, where classes have these shares. None if the shares do not settle it."""
        return float((1 - means**2).sum() / 2)

    def typical_curvature(self, means: Array) -> float:
        """It puts a ridge on the scale of one under squared loss."""
        return 1.0

    # Tuning. A `score` is a mean validation loss.

    rounds_to_compare = 200
    """The most for one candidate. Squared loss seldom needs them all, but scores wildly until it settles."""
    level_shares = 0.02, 0.05
    """Whatever a test says, a score within the first share of the best is level, and past the second not."""
    path_factors: tuple[float, ...] = 8.0, 2.0
    """A path runs at such a multiple of the ridge model's C, since lambda1 takes over part of the shrinking.
    Noisy rows may need more of the ridge than the first leaves."""

    def noise(self, score: float) -> float:
        """About the variance of a row's residual."""
        return score

    def gain(self, score: float, constant: float) -> float:
        """The log likelihood that a row gains over the constant model: half the share that is explained."""
        return (1 - score / constant) / 2

    # A private run

    typical_effect = 1.5
    """The prior's scale for all columns together, in units of the scores."""

    def typical_residual(self, outputs: int) -> float:
        """The length at which a typical row's residuals are clipped."""
        return float(outputs**0.5)

    def mean_by_row(self, S: Array) -> Array:
        """As `mean`. No row's value may depend on another row or on its own place, even in the last bit."""
        return self.mean(S)

    def scores_for(self, means: Array) -> Array:
        """The inverse of `mean`."""
        return means
