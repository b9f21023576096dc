"""Holding a served site's runs to the rows that it has served, and to whole lots of new ones."""

import sys
from collections.abc import Callable
from dataclasses import replace

from fedelm.arrays import Array
from fedelm.errors import PolicyError
from fedelm.federation.protocol.catalogue import Request
from fedelm.federation.protocol.opening import Hello
from fedelm.federation.site.lots import why_waiting
from fedelm.federation.site.responder import Gate
from fedelm.federation.site.served_rows import Lot, Served, Streamed, next_lot, with_view
from fedelm.federation.site.site import ByTime, Filtered, Site, after
from fedelm.federation.site.views import View, too_near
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

    @property
    def moves(self) -> list[Array]:
        views = self._found[1].served.views if self._found else ()
        return [each.moved for each in views if each.moved.size]

    def stream(self) -> Streamed | None:
        return next((served.stream for served in self._memory.served().values() if served.stream), None)

    def keep_stream(self, stream: Streamed, *, anew: bool = False) -> None:
        """One that begins `anew` is that of the table at hand, and of no other."""
        for number, served in self._memory.served().items():
            ours = number == after(self._found)[1].table if anew else served.stream
            if ours or served.stream:
                self._keep(replace(served, stream=stream if ours else None), number)

    def admit(self, request: Request) -> None:
        if isinstance(request, Hello) and not (request.intent and request.intent.run == self._run):
            self._run, self._found = request.intent.run if request.intent else None, None

    def keep(self, site: Site, schema: Schema, holdout: float) -> None:
        lot, chosen, timed = after(self._found)[1], site.find(Filtered), site.find(ByTime)
        view = View(schema, holdout, chosen.where if chosen else (), timed.later if timed else None)
        earlier = () if self._policy.allow_differences else lot.served.views
        if share := too_near(lot.source, view, (each.view for each in earlier)):
            raise PolicyError(
                "The rows between this run's holdout and an earlier one's include a few people of some "
                "class, level or kind of value, whom the difference of their totals would show. Use "
                f"--holdout {share:g}, or none; or have the site set `allow_differences = true`."
            )
        served = with_view(lot.source, lot.served, view)
        if lot.changed or served is not lot.served:
            self._keep(served, lot.table)

    def _keep(self, served: Served, table: int | None) -> None:
        number = self._memory.keep_served(served, table)
        if self._found and self._found[1].table == table:
            self._found = self._found[0], replace(self._found[1], served=served, table=number, changed=False)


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
