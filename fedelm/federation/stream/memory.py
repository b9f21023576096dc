"""A stream of tables in memory, at one site in this process."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from fedelm.federation.checkpoint import Checkpoint, Progress
from fedelm.federation.inline import InlineEngine
from fedelm.federation.responder import Responder
from fedelm.federation.row_pass import Resources
from fedelm.federation.stream.coordinator import Stream
from fedelm.federation.stream.holdings import Holdings
from fedelm.federation.stream.site import FollowingSite
from fedelm.model import Model
from fedelm.tables.sources import Source


class OneTable:
    """The `Intake` of a site that gets one table, as its first rows or as its new ones."""

    def __init__(self, source: Source, holdings: Holdings | None) -> None:
        self._source, self.holdings = source, holdings

    def snapshot(self, least_rows: int) -> Source:
        return self._source

    def open(self, holdings: Holdings, snapshot: Source) -> None:
        self.holdings = holdings

    def look(self, take: Callable[[Source], int]) -> None:
        take(self._source)

    def keep(self, holdings: Holdings, *, all_taken: bool) -> None:
        self.holdings = holdings


@dataclass(frozen=True)
class LocalStream:
    """Both halves' state between two tables. It is plain data, and a failed update leaves it as it was."""

    progress: Progress
    holdings: Holdings | None = None

    @property
    def model(self) -> Model:
        assert self.progress.course
        return self.progress.course.model

    def fed(self, source: Source, resources: Resources, classes: tuple[str, ...] = ()) -> "LocalStream":
        checkpoint = Checkpoint(self.progress.columns, self.progress.options)
        checkpoint.progress = replace(self.progress)
        intake = OneTable(source, self.holdings)
        engine = InlineEngine([Responder("local", FollowingSite(intake, resources=resources))])
        Stream(engine, checkpoint, classes=classes).update()
        return LocalStream(checkpoint.progress, intake.holdings)
