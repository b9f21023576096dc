"""A site: its table, and the state of its current epoch."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from fedelm.errors import InputError
from fedelm.federation.protocol import messages as m
from fedelm.federation.site import rounds, scoring, statistics  # noqa: F401  (They hold the handlers.)
from fedelm.federation.site.epoch import Epoch, handle
from fedelm.federation.site.row_pass import Resources
from fedelm.optim.rounds import SumRequest
from fedelm.tables.description import Description
from fedelm.tables.inference.survey import survey
from fedelm.tables.options import ColumnOptions, Disclosure
from fedelm.tables.readers.sources import Source
from fedelm.threads import single_threaded_blas


class Site:
    """Only this object reads the site's rows. `notify` takes warnings that are for the site's eyes alone."""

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
        self.forget()

    @property
    def source(self) -> Source:
        return self._source() if callable(self._source) else self._source

    def forget(self) -> None:
        self.epoch = Epoch(lambda: self.source, self._resources, self._notify, self._count)

    def describe(self, columns: ColumnOptions) -> Description:
        options = replace(columns, task=None)
        if self.epoch.described is None or self.epoch.described[0] != options:
            self.epoch.described = (
                options,
                survey(self.source, options, self._disclosure, on_rows=self._count),
            )
        return self.epoch.described[1].describe(columns.task)

    def sums(self, request: SumRequest[Any]) -> Any:
        if isinstance(request, m.Poll):
            raise InputError("It does not follow its data: start it with serve-site --follow.")
        with single_threaded_blas():
            return handle(request, self.epoch)

    def _count(self, rows: int) -> None:
        self.rows_read = rows
