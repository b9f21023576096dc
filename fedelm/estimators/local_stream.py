"""A stream of tables in memory, at one site in this process."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from fedelm.errors import warn
from fedelm.federation.coordinator.checkpoint import Checkpoint, Progress
from fedelm.federation.coordinator.stream import Stream
from fedelm.federation.inline import InlineEngine
from fedelm.federation.site.responder import Responder
from fedelm.federation.site.row_pass import Resources
from fedelm.federation.site.stream.following import FollowingSite
from fedelm.federation.site.stream.state import StreamState
from fedelm.federation.site.stream.waiting import Waiting
from fedelm.formats.record import dumps, loads
from fedelm.model.network import Model
from fedelm.moved import pickled_record
from fedelm.tables.readers.sources import Source


class OneTable:
    """The `Intake` of a site that gets one table, as its first or its new rows. A bad one is an error."""

    set_aside, stalled, occupied = 0, False, False

    def __init__(self, source: Source, state: StreamState | None) -> None:
        self._source, self.state = source, state

    def snapshot(self, least_rows: int, without: Collection[str] = ()) -> Source | None:
        return None if without else self._source

    def open(self, state: StreamState) -> None:
        self.state = state

    join = open

    def rewind(self) -> None:
        """Each look hands over the table."""

    def look(self, waiting: Waiting) -> None:
        waiting.add(self._source)

    def keep(self, state: StreamState, *, all_taken: bool) -> None:
        self.state = state


@dataclass(frozen=True)
class LocalStream:
    """Both halves' state between two tables. It is plain data, and a failed update leaves it as it was."""

    progress: Progress
    state: StreamState | None = None

    @property
    def model(self) -> Model:
        assert self.progress.stream
        return self.progress.stream.model

    def __getstate__(self) -> tuple[bytes, bytes]:
        """A pickle holds the stored records, and so names no class but this one."""
        return dumps(self.progress), dumps(self.state)

    def __setstate__(self, pickled: tuple[bytes, bytes] | dict[str, Any]) -> None:
        progress, state = map(pickled_record, pickled.values() if isinstance(pickled, dict) else pickled)
        vars(self).update(progress=loads(progress, Progress), state=loads(state, StreamState))

    def fed(self, source: Source, resources: Resources, classes: tuple[str, ...] = ()) -> "LocalStream":
        checkpoint = Checkpoint(self.progress.columns, self.progress.options)
        checkpoint.progress = replace(self.progress)
        intake = OneTable(source, self.state)
        site = FollowingSite(intake, watchful=False, resources=resources, notify=warn)
        Stream(InlineEngine([Responder("local", site)]), checkpoint, classes=classes, watchful=False).update()
        return LocalStream(checkpoint.progress, intake.state)
