"""The losses. A loss is the one place that knows what a site keeps for it, and how it updates B_j."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
import scipy  # It loads each of its parts on first use.

from fedelm.arrays import Array
from fedelm.errors import ProtocolError, require
from fedelm.optim.expansion import LikelihoodTerm, Term
from fedelm.optim.local_update import LocalUpdate, RobustUpdate, SquaredUpdate
from fedelm.optim.rounds import Start
from fedelm.optim.terms import RobustTerm, SquaredTerm, capped_loss
from fedelm.options import LossName, TrainingOptions

Link = Literal["identity", "logit", "log"]

LARGEST_SCORE = 100.0
"""A step that is far too long must give a large loss, and not an infinite one."""
RAREST = 1e-6
"""The share that a class without rows starts from."""
HUBER_THRESHOLD = 0.3
"""In robust spreads. A robust loss has no gradient at zero, so below this it counts as a square."""


class Design(Protocol):
    """Some rows behind a hidden layer. A loss reads them once, in the one form that it needs."""

    def moments(self) -> SquaredTerm: ...

    def rows(self, r: int) -> RobustTerm: ...

    def batches(self, loss: "Likelihood") -> LikelihoodTerm: ...


class Loss(ABC):
    name: LossName
    link: Link = "identity"
    """How a model's scores become predictions."""
    tasks: tuple[str, ...] = ("regression", "classification", "multilabel")
    robust = False
    """Whether outliers are expected. Such a loss keeps its rows, and has a split E_j beside B_j."""

    @abstractmethod
    def prepare(self, design: Design) -> Term:
        """A site's part of the problem."""

    @abstractmethod
    def update(self, term: Any, start: Start, mass: float) -> LocalUpdate:
        """A site's half of the rounds, on what `prepare` gave."""

    def residuals(self, S: Array, T: Array) -> tuple[Array, Array]:
        """The loss's steepest descent at the scores S, and the curvature of each row."""
        return T - S, np.ones(len(T))

    def score(self, S: Array, T: Array) -> Array:
        """Each row's validation loss."""
        return np.asarray(np.sum((S - T) ** 2, axis=1))

    def constant_scores(self, means: Array) -> Array:
        """The best scores for all rows alike, given the means of T."""
        return means

    def over_classes(self) -> "Loss":
        """The same loss for outputs that are the classes of one target."""
        return self

    def check_penalty(self, lambda1: float | None, lambda2: float) -> None:
        require(
            not self.robust or lambda1 != 0 or lambda2 != 0,
            f"The {self.name} loss needs a penalty: give --lambda1 or --lambda2 a value above zero.",
        )


class Squared(Loss):
    """||H B - T||^2 / 2."""

    name = "squared"

    def prepare(self, design: Design) -> SquaredTerm:
        return design.moments()

    def update(self, term: SquaredTerm, start: Start, mass: float) -> LocalUpdate:
        return SquaredUpdate(term, start, mass)


@dataclass
class Robust(Loss):
    """The sum over the rows of the r-norm of H B - T."""

    name: LossName
    r: int
    robust = True

    def prepare(self, design: Design) -> RobustTerm:
        return design.rows(self.r)

    def update(self, term: RobustTerm, start: Start, mass: float) -> LocalUpdate:
        return RobustUpdate(term, start, mass)

    def residuals(self, S: Array, T: Array) -> tuple[Array, Array]:
        sizes = np.linalg.norm(T - S, axis=1, keepdims=True) if self.r == 2 else np.abs(T - S)
        return (T - S) / np.maximum(sizes, HUBER_THRESHOLD), np.ones(len(T))

    def score(self, S: Array, T: Array) -> Array:
        return capped_loss(S - T, self.r)

    def constant_scores(self, means: Array) -> Array:
        return np.zeros_like(means)  # Its targets are centred on their medians.


class Likelihood(Loss):
    """Minus a log likelihood, solved by `Newton`: the rounds of squared loss, on its quadratic expansions.

    Scores S and targets T have the outputs along their last axis.
    """

    coupled = False
    """Whether an output's gradient depends on the other outputs."""
    apart = 1.0
    """The factor on each output's curvature, where the coupling between outputs is left out."""

    @abstractmethod
    def mean(self, S: Array) -> Array:
        """The expected value of what is `observed`."""

    @abstractmethod
    def value(self, S: Array, T: Array) -> Array:
        """Each row's loss, less its least possible value."""

    def constant(self, T: Array) -> Array:
        """That least value."""
        return np.zeros(len(T))

    def observed(self, T: Array) -> Array:
        return (T > 0).astype(float)

    def curvature(self, means: Array) -> Array:
        """The second derivative by each score."""
        return means * (1 - means)

    def hessian(self, means: Array, T: Array) -> Array:
        """Rows x outputs x outputs if those are coupled, and otherwise the diagonal, rows x outputs x 1."""
        return self.curvature(means)[:, :, None]

    def residuals(self, S: Array, T: Array) -> tuple[Array, Array]:
        means = self.mean(S)
        return self.observed(T) - means, self.curvature(means).mean(axis=1)

    def score(self, S: Array, T: Array) -> Array:
        return self.value(S, T)

    def prepare(self, design: Design) -> LikelihoodTerm:
        return design.batches(self)

    def update(self, term: LikelihoodTerm, start: Start, mass: float) -> LocalUpdate:
        if term.expansion is None:
            raise ProtocolError("The rounds of this loss begin with a `Linearise`.")
        return SquaredUpdate(term.expansion[0], start, term.expansion[1])


class Logistic(Likelihood):
    """log(1 + exp(-t z)) for each output, with t = -1 or +1."""

    name, link, tasks = "logistic", "logit", ("classification", "multilabel")

    def mean(self, S: Array) -> Array:
        return np.asarray(scipy.special.expit(S))

    def value(self, S: Array, T: Array) -> Array:
        return np.asarray(np.logaddexp(0, -T * S).sum(axis=-1))

    def constant_scores(self, means: Array) -> Array:
        return np.asarray(scipy.special.logit(np.clip((means + 1) / 2, RAREST, 1 - RAREST)))

    def over_classes(self) -> Loss:
        return Softmax()


class Softmax(Logistic):
    """log(sum_k exp(z_k)) - z_k for the class k whose t is +1."""

    coupled, apart = True, 1.5

    def mean(self, S: Array) -> Array:
        return np.asarray(scipy.special.softmax(S, axis=-1))

    def value(self, S: Array, T: Array) -> Array:
        return np.asarray(-((T > 0) * scipy.special.log_softmax(S, axis=-1)).sum(axis=-1))

    def hessian(self, means: Array, T: Array) -> Array:
        return means[:, :, None] * (np.eye(means.shape[1]) - means[:, None, :])

    def constant_scores(self, means: Array) -> Array:
        logs: Array = np.log(np.maximum((means + 1) / 2, RAREST))
        return logs - float(logs.mean())


class Poisson(Likelihood):
    """exp(z) - t z for each output."""

    name, link, tasks = "poisson", "log", ("regression",)

    def mean(self, S: Array) -> Array:
        return np.exp(np.minimum(S, LARGEST_SCORE))

    def value(self, S: Array, T: Array) -> Array:
        return np.asarray(
            (self.mean(S) - T * np.minimum(S, LARGEST_SCORE) - T + scipy.special.xlogy(T, T)).sum(axis=-1)
        )

    def constant(self, T: Array) -> Array:
        return np.asarray((T - scipy.special.xlogy(T, T)).sum(axis=-1))

    def observed(self, T: Array) -> Array:
        return T

    def curvature(self, means: Array) -> Array:
        return means

    def hessian(self, means: Array, T: Array) -> Array:
        # Only a step that will be cut short takes a mean so far above its count. The cap keeps sums in range.
        return np.minimum(means, (T + 1) / RAREST)[:, :, None]

    def constant_scores(self, means: Array) -> Array:
        return np.log(np.maximum(means, RAREST**2))


LOSSES: dict[str, Loss] = {
    loss.name: loss for loss in (Squared(), Logistic(), Poisson(), Robust("l21", 2), Robust("l1", 1))
}


def loss_for(name: str, several_classes: bool) -> Loss:
    return LOSSES[name].over_classes() if several_classes else LOSSES[name]


def weighs_rows(name: str) -> bool:
    """Whether class weights multiply this loss. Otherwise they move only the decision, and no probability."""
    return name in LOSSES and not isinstance(LOSSES[name], Likelihood)


def check_loss(options: TrainingOptions) -> None:
    loss = LOSSES.get(options.loss)
    require(
        not options.exposure or (loss and loss.link == "log"), "--exposure is for counts: add --loss poisson."
    )
    require(
        options.recipe == "standard" or weighs_rows(options.loss),
        "The thesis's recipe has no likelihood loss.",
    )
    if loss:
        loss.check_penalty(options.lambda1, options.lambda2)
