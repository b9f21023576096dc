"""||H B - T||^2 / 2."""

from fedelm.arrays import Array
from fedelm.losses.base import Design, Loss, Sites, Solver
from fedelm.optim.terms import SquaredTerm


class Squared(Loss):
    name = "squared"

    def prepare(self, design: Design) -> SquaredTerm:
        return design.moments()

    def solver(self, sites: Sites, Z: Array) -> Solver:
        return sites.rounds(Z) if sites.reveal == "nothing" else self.central(sites.moments(), Z)


LOSS = Squared()
