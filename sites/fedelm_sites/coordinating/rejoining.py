"""Going on after the loss of a site, once it is back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from fedelm.errors import RunError, SiteLostError
from fedelm.events import Notice, Observer
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import Connection

MAX_FRUITLESS_LOSSES = 3
"""A site lost this often with no progress in between, for lack of memory say, will get no further."""

T = TypeVar("T")


class GoneError(RunError):
    """A lost site has stayed away, or is `hopeless`: it comes back only to be lost again."""

    def __init__(self, loss: str, remedy: str = "", hopeless: bool = False) -> None:
        super().__init__(f"{loss} {remedy}".strip())
        self.loss, self.hopeless = loss, hopeless


@dataclass(frozen=True)
class Rejoining:
    connection: Connection
    deployment: Deployment
    observer: Observer

    def persist(
        self, attempt: Callable[[], T], remedy: str, on_loss: Callable[[], object] = lambda: None
    ) -> T:
        """Repeat the attempt after each loss. `on_loss` returns a value that changes with any progress."""
        reached, fruitless = None, 0
        while True:
            try:
                return attempt()
            except SiteLostError as loss:
                earlier, reached = reached, on_loss()
                fruitless = fruitless + 1 if reached == earlier else 1
                if (hopeless := fruitless >= MAX_FRUITLESS_LOSSES) or not self._is_back(loss):
                    raise GoneError(loss.message, remedy, hopeless) from None

    def _is_back(self, loss: SiteLostError) -> bool:
        if self.deployment.engine == "mpi":
            return False
        self.observer(
            Notice(f"{loss.message} Waiting up to {self.deployment.wait:g} s for it.", warning=True)
        )
        back = self.connection.rejoin(self.deployment.wait)
        if back:
            self.observer(Notice("All the sites are back, and the run goes on."))
        return back
