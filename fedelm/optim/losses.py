"""The losses. A loss is the one place that knows what a site keeps for it, and how it updates B_j."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Protocol

from fedelm.errors import require
from fedelm.optim.local_update import LocalUpdate, RobustUpdate, SquaredUpdate
from fedelm.optim.rounds import Start
from fedelm.optim.terms import RobustTerm, SquaredTerm, Term


class Design(Protocol):
    """Some rows behind a hidden layer. A loss reads them once, in the one form that it needs."""

    def moments(self) -> SquaredTerm: ...

    def rows(self, r: int) -> RobustTerm: ...


class Loss(ABC):
    name: str
    robust = False
    """Whether outliers are expected. Such a loss keeps its rows, and has a split E_j beside B_j."""

    @abstractmethod
    def prepare(self, design: Design) -> Term:
        """A site's part of the problem."""

    @abstractmethod
    def update(self, term: Any, start: Start, mass: float) -> LocalUpdate:
        """A site's half of the rounds, on what `prepare` gave."""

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

    name: str
    r: int
    robust = True

    def prepare(self, design: Design) -> RobustTerm:
        return design.rows(self.r)

    def update(self, term: RobustTerm, start: Start, mass: float) -> LocalUpdate:
        return RobustUpdate(term, start, mass)


LOSSES: dict[str, Loss] = {loss.name: loss for loss in (Squared(), Robust("l21", 2), Robust("l1", 1))}
