"""The sites in other processes. An engine says which are alive and moves bytes; this waits for them."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator

from fedelm.events import Notice, Observer
from fedelm_sites.deployment import Deployment

LOOK_SECONDS = 0.05


class Roster(ABC):
    """A `Connection`. Under `--min-sites`, a run assigns to `sites` others of those that are present."""

    def __init__(self, deployment: Deployment, observer: Observer) -> None:
        self.sites: list[str] = []
        self._deployment, self._observer = deployment, observer

    @abstractmethod
    def alive(self) -> list[str]:
        """In the order of their arrival, and whether or not they take part."""

    @abstractmethod
    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        """Each reply with its site's place in `sites`."""

    def wants(self, name: str) -> bool:
        return not self._deployment.site or name in self._deployment.site

    def present(self) -> list[str]:
        return list(filter(self.wants, self.alive()))

    def gather(self, places: int) -> None:
        """Wait for so many sites or, after `--wait`, for `--min-sites`. The first to arrive take part."""
        least, deadline, known = (
            self._deployment.min_sites,
            time.monotonic() + self._deployment.wait,
            set[str](),
        )
        while len(known) < (least if least and time.monotonic() >= deadline else places):
            time.sleep(LOOK_SECONDS)
            here = self.present()
            for name in [*sorted(known - {*here}), *sorted({*here} - known)]:
                known ^= {name}
                text = f"Site {name} has {'arrived' if name in known else 'left'} ({len(known)} of {places})."
                self._observer(Notice(text, warning=name not in known))
        self.sites = sorted(here[:places])
        for name in () if least else here[places:]:
            self._observer(Notice(f"Site {name} takes no part: raise --sites to include it.", warning=True))
        if len(here) < places:
            text = f"Only {len(here)} of {places} sites have come, and the run begins with those."
            self._observer(Notice(text, warning=True))

    def rejoin(self, seconds: float) -> bool:
        return within(seconds, lambda: {*self.sites} <= {*self.alive()})


def within(seconds: float, happened: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not happened():
        if time.monotonic() >= deadline:
            return False
        time.sleep(LOOK_SECONDS)
    return True
