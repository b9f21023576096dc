"""One call's hold on its sites, which outlasts the loss of one that comes back."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from fedelm.errors import RunError, SiteLostError
from fedelm.events import Notice, Observer
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.private.spending import Spender
from fedelm.federation.protocol.intent import Intent
from fedelm.model.private import PrivacyOptions
from fedelm.tables.schema import Schema
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import Connection

MAX_FRUITLESS_LOSSES = 3
"""A site lost this often with no progress in between, for lack of memory say, will get no further."""

T = TypeVar("T")


class GoneError(RunError):
    """A lost site has stayed away, or is `hopeless`: it comes back only to be lost again."""

    def __init__(self, loss: str, remedy: str, hopeless: bool = False) -> None:
        super().__init__(f"{loss} {remedy}")
        self.loss, self.hopeless = loss, hopeless


@dataclass(frozen=True)
class Session:
    connection: Connection
    deployment: Deployment
    observer: Observer

    def federation(self, intent: Intent) -> Federation:
        return Federation(self.connection, masked=self.deployment.masking, intent=intent)

    def ask(self, intent: Intent, inquiry: Callable[..., T], *arguments: object, **keywords: object) -> T:
        """For work that is simply begun again after a loss."""
        return self.persist(
            partial(inquiry, self.federation(intent), *arguments, observer=self.observer, **keywords)
        )

    def spender(
        self, intent: Intent, schema: Schema, unit: tuple[str, ...], privacy: PrivacyOptions
    ) -> Spender:
        """It repeats only the request that a lost site missed: starting over would spend the budget twice."""
        remedy = "What the sites have answered stays spent. Bring it back and start again, or do without it."
        return Spender(self.federation(intent), schema, unit, privacy, partial(self.persist, remedy=remedy))

    def persist(
        self,
        attempt: Callable[[], T],
        remedy: str = "Bring it back and try again, or do without it.",
        on_loss: Callable[[], object] = lambda: None,
    ) -> T:
        """Repeat the attempt after each loss. `on_loss` returns a value that changes with any progress."""
        reached, fruitless, wait = None, 0, self.deployment.wait
        while True:
            try:
                return attempt()
            except SiteLostError as loss:
                earlier, reached = reached, on_loss()
                fruitless = fruitless + 1 if reached == earlier else 1
                # An MPI job cannot take in a new process.
                if (hopeless := fruitless >= MAX_FRUITLESS_LOSSES) or self.deployment.engine == "mpi":
                    raise GoneError(loss.message, remedy, hopeless) from None
                self.observer(Notice(f"{loss.message} Waiting up to {wait:g} s for it.", warning=True))
                if not self.connection.rejoin(wait):
                    raise GoneError(loss.message, remedy) from None
                self.observer(Notice("All the sites are back, and the run goes on."))
