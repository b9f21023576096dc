"""Holding a served site's runs to the rows that it has served, and to whole lots of new ones."""

import sys
from collections.abc import Callable
from dataclasses import replace

from fedelm.errors import PolicyError
from fedelm.federation.protocol.catalogue import Request
from fedelm.federation.protocol.opening import Hello
from fedelm.federation.site.lots import why_waiting
from fedelm.federation.site.responder import Gate
from fedelm.federation.site.served_rows import Lot, View, next_lot, with_view
from fedelm.federation.site.site import ByTime, Filtered, Site, after
from fedelm.tables.account import counted
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Schema
from fedelm_sites.hosting.memory import Memory
from fedelm_sites.hosting.policy import Policy


class Lots(Gate):
    """The site reads its rows through `of`. Call `keep` when a sum over them is about to leave."""

    def __init__(self, policy: Policy, memory: Memory, warn: Callable[[str], None]) -> None:
        self._policy, self._memory, self._warn = policy, memory, warn
        self._run: str | None = None
        self._found: tuple[Source, Lot] | None = None

    def of(self, source: Source) -> Source:
        if not self._found or self._found[0] is not source:
            granted = self._policy.allow_differences
            lot = next_lot(source, self._memory.served(), None if granted else self._policy.min_rows)
            if lot.shows and not granted:
                raise PolicyError(
                    "Rows that an earlier run covered are gone or changed, and the difference of the two "
                    "runs' totals would show a few people. Restore the rows, or have the site accept that "
                    "with `serve-site --withdraw`.",
                    f"That goes for {counted(lot.gone, 'row')}. For another table, give another --state.",
                )
            if lot.waiting:
                self._warn(why_waiting(lot.waiting, self._policy.min_rows))
            self._found = source, lot
        return self._found[1].source

    def admit(self, request: Request) -> None:
        if isinstance(request, Hello) and not (request.intent and request.intent.run == self._run):
            self._run, self._found = request.intent.run if request.intent else None, None

    def keep(self, site: Site, schema: Schema, holdout: float) -> None:
        (source, lot), chosen, timed = after(self._found), site.find(Filtered), site.find(ByTime)
        view = View(schema, holdout, chosen.where if chosen else (), timed.later if timed else None)
        served = with_view(lot.source, lot.served, view)
        if lot.changed or served is not lot.served:
            number = self._memory.keep_served(served, lot.table)
            self._found = source, replace(lot, served=served, table=number, changed=False)


def withdraw(memory: Memory, source: Source) -> str:
    """Accept the rows that are gone or changed, and say what follows. No new row goes in."""
    lot = next_lot(source, memory.served(), least=sys.maxsize)
    if lot.gone:
        memory.keep_served(lot.served, lot.table)
    memory.forget_rows()
    found = f"Withdrew {counted(lot.gone, 'row')}." if lot.gone else "No row is known to be gone."
    return (
        f"{found} The next run is not held to the rows of earlier ones, so a coordinator who has kept their "
        "totals can work out what was removed or changed. Earlier models still reflect it."
    )
