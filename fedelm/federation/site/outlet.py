"""Where a conversation's sums leave a process.

A served site has an outlet of its own. Local sites that share a process share one too: they add their sums
there, and send one total under one key. Sums are exact, so the coordinator's total is the same either way.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from fedelm.federation.protocol.masking import Masks
from fedelm.federation.protocol.replies import Joined, Share
from fedelm.federation.protocol.wire import RunningTotal
from fedelm.optim.rounds import SumRequest


class Outlet:
    def __init__(self, *, shared: bool) -> None:
        self._shared, self.masks, self.lock = shared, Masks(), threading.Lock()
        self.common: dict[type, Any] = {}
        """What its sites work on together, by class. Hold the lock to change it."""
        self._sites = self._awaited = 0
        self._total: RunningTotal[Any] | None = None

    def join(self, keys: Sequence[bytes]) -> None:
        """Each site that takes part calls this once, with the keys of all."""
        with self.lock:
            if keys and not self._sites:
                self.masks.meet(tuple(dict.fromkeys(keys)) if self._shared else keys)
            self._sites += 1

    def send(self, request: SumRequest[Any], data: bytes, work: Callable[[], object]) -> Share | Joined:
        """The last site to answer sends the total. `work` gives its sums, or None if another has them."""
        with self.lock:
            if (total := self._total) is None:  # It refuses a reply that is too large, before any work.
                total = self._total = RunningTotal(request)
                self._awaited = self._sites
        sums = work()
        with self.lock:
            if sums is not None:
                total.add_sums(sums)
            self._awaited -= 1
            if self._awaited:
                return Joined()
            self._total = None
            self.masks.bind(data)
            return total.share(self.masks)


Outlets = dict[int | None, Outlet]
"""Those that the sites of one process open in one exchange, by lane."""
