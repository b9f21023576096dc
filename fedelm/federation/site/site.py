"""A site: its table, and the state of its current epoch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fedelm.errors import InputError
from fedelm.features.drift import Unfamiliar
from fedelm.federation.protocol import messages as m
from fedelm.federation.site import growth, rounds, scoring, statistics, study  # noqa: F401  (The handlers.)
from fedelm.federation.site.epoch import Epoch, handle
from fedelm.federation.site.private import mechanism  # noqa: F401
from fedelm.federation.site.row_pass import Resources
from fedelm.federation.site.stream import regrouping  # noqa: F401  (Its handler.)
from fedelm.optim.rounds import SumRequest
from fedelm.tables.description import Description
from fedelm.tables.inference.survey import survey
from fedelm.tables.options import ColumnOptions, Disclosure
from fedelm.tables.readers.sources import Source
from fedelm.threads import single_threaded_blas


class Site:
    """Only this object reads the site's rows.

    `notify` takes warnings and `inform` the account of what was read. Both are for the site's eyes alone.
    """

    def __init__(
        self,
        source: Source | Callable[[], Source],
        *,
        disclosure: Disclosure | None = None,
        resources: Resources | None = None,
        notify: Callable[[str], None] | None = None,
    ) -> None:
        self._source = source
        self.rows_read = 0
        self._disclosure = disclosure or Disclosure()
        self._resources = resources or Resources()
        self._notify = notify
        self.inform: Callable[[str], None] | None = None
        self._said: set[str] = set()
        self.forget()

    @property
    def source(self) -> Source:
        return self._source() if callable(self._source) else self._source

    def forget(self) -> None:
        self.epoch = Epoch(lambda: self.source, self._resources, self._warn, self._count)

    def describe(self, columns: ColumnOptions) -> Description:
        options = replace(columns, task=None)
        if self.epoch.described is None or self.epoch.described[0] != options:
            self.epoch.described = (
                options,
                survey(self.epoch.source(), options, self._disclosure, on_rows=self._count),
            )
        found = self.epoch.described[1]
        description = found.describe(columns.task)
        self._say(self.inform, found.source.account(), *(found.outcomes() if columns.task else ()))
        self._say(self._notify, *found.doubts(columns.task))
        return description

    def sums(self, request: SumRequest[Any]) -> Any:
        if isinstance(request, m.Poll):
            raise InputError("It does not follow its data: start it with serve-site --follow.")
        with single_threaded_blas():
            if isinstance(request, m.Score) and request.holdout is None and self._notify:
                return self._evaluate(request)
            return handle(request, self.epoch)

    def _evaluate(self, request: m.Score) -> object:
        self.epoch.unfamiliar = unfamiliar = Unfamiliar(request.model.encoding)
        sums = handle(request, self.epoch)
        self.epoch.unfamiliar = None
        self._say(self.inform, self.source.account())
        self._say(self._notify, *self.source.doubts(), *unfamiliar.warnings())
        return sums

    def _warn(self, text: str) -> None:
        self._say(self._notify, text)

    def _say(self, listener: Callable[[str], None] | None, *texts: str) -> None:
        """Once each, since a run describes its sites twice, and again after any loss."""
        for text in texts:
            if listener and text not in self._said:
                self._said.add(text)
                listener(text)

    def _count(self, rows: int) -> None:
        self.rows_read = rows
