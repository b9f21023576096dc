"""||H B - T||^2 / 2."""

from fedelm.arrays import Array
from fedelm.losses.base import Design, Loss, Sites, Solver
from fedelm.optim.local_update import LocalUpdate, SquaredUpdate
from fedelm.optim.rounds import Start
from fedelm.optim.terms import SquaredTerm


class Squared(Loss):
    name = "squared"

    def prepare(self, design: Design) -> SquaredTerm:
        return design.moments()

    def update(self, term: SquaredTerm, start: Start, mass: float) -> LocalUpdate:
        return SquaredUpdate(term, start, mass)

    def solver(self, sites: Sites, Z: Array) -> Solver:
        return sites.rounds(Z) if sites.reveal == "nothing" else self.central(sites.moments(), Z)


LOSS = Squared()
