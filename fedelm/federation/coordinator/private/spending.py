"""A run's own account, which keeps all that it asks, retries included, within its guarantee."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.masking import NEIGHBOURS
from fedelm.federation.protocol.private.accounting import can_share, deviation, rho_of
from fedelm.federation.protocol.private.requests import Noisy, OfModel, Propose
from fedelm.model.private import Guarantee, PrivacyOptions
from fedelm.tables.schema import Schema

MOST_AT_ONCE = 0.98
"""The share of what is left that one request may take, so that even the last can be asked again."""

Persist = Callable[[Callable[[], Any]], Any]
"""Repeats an attempt after the loss of a site."""


@dataclass(frozen=True)
class Measured:
    values: Array
    noise: float
    """The standard deviation of the noise in each value."""

    def __truediv__(self, gain: float) -> "Measured":
        return Measured(self.values / gain, self.noise / gain)


class Spender:
    def __init__(
        self,
        federation: Federation,
        schema: Schema,
        unit: tuple[str, ...],
        options: PrivacyOptions,
        persist: Persist = lambda attempt: attempt(),
    ) -> None:
        self.federation, self.schema, self._persist = federation, schema, persist
        rho, sites = rho_of(options.epsilon, options.delta), len(federation.sites)
        most = sites if federation.masked else 1
        require(
            can_share(options.honest_sites or 1, most),
            f"--honest-sites cannot be {options.honest_sites} here: sites count on each other's noise only "
            f"under masks, and only if fewer than {NEIGHBOURS} collude. Choose 1, or leave it out.",
        )
        self._left, self._unplanned, self._proposed = rho, 1.0, False
        persist(federation.begin)
        self._begun = True
        federation.insist(Propose, "--epsilon")
        # Every site sees the totals and knows its own noise, so the others' noise must be enough.
        honest = options.honest_sites or min([max(most - 1, 1), *federation.reliance.values()])
        honest = honest if can_share(honest, most) else 1
        self.guarantee = Guarantee(
            epsilon=options.epsilon, delta=options.delta, rho=rho, unit=unit, honest_sites=honest, sites=sites
        )

    def noise(self, share: float) -> float:
        """The deviation of the noise in a total that took this share of the whole budget."""
        return self._noise(share * self.guarantee.rho)

    def total(self, share: float, request_at: Callable[[float], Noisy]) -> Measured:
        """Spend a share of the budget. A lost request counts as spent, and all later ones get less."""

        def attempt() -> Measured:
            begun, proposed, self._begun, self._proposed = self._begun, self._proposed, False, False
            if not begun:
                self.federation.begin()
            if not proposed:
                terms = self.guarantee
                self.federation.total(Propose(self.schema, terms.unit, self._left, terms.honest_sites))
            rho = self._left * min(share / self._unplanned, MOST_AT_ONCE)
            self._left = math.nextafter(self._left - rho, 0)
            sums = self.federation.total(request_at(rho)).sums
            self._begun = self._proposed = True
            return Measured(sums, self._noise(rho))

        measured: Measured = self._persist(attempt)
        self._unplanned -= share
        return measured

    def parts(self, share: float, request_at: Callable[[float], OfModel]) -> dict[str, Measured]:
        measured, found, start = self.total(share, request_at), {}, 0
        for name, (shape, gain) in request_at(0).parts.items():
            values = measured.values[start : start + math.prod(shape)]
            found[name], start = Measured(values.reshape(shape), measured.noise) / gain, start + len(values)
        return found

    def _noise(self, rho: float) -> float:
        return deviation(rho, self.guarantee.honest_sites) * math.sqrt(self.guarantee.sites)
