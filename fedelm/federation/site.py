"""A site: its table, and its answer to each request."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from fedelm.errors import InputError, ProtocolError, require
from fedelm.federation import messages as m
from fedelm.federation.data_terms import RobustTerm, SquaredTerm
from fedelm.federation.folds import usable
from fedelm.federation.local_update import LocalUpdate, local_update
from fedelm.federation.row_pass import Resources, prepare
from fedelm.federation.scoring import log_losses, score_sums
from fedelm.model import in_blocks
from fedelm.optim.anderson import MEMORY
from fedelm.optim.linear import packed_size
from fedelm.tables.description import Description
from fedelm.tables.options import ColumnOptions, Disclosure
from fedelm.tables.parsing import parse
from fedelm.tables.schema import Rows, Schema
from fedelm.tables.sources import Source
from fedelm.tables.statistics import ColumnStatistics, weight_below
from fedelm.tables.survey import Survey, survey
from fedelm.threads import single_threaded_blas

T = TypeVar("T")


@dataclass
class _State:
    """What a site remembers within one epoch. Each field is set by the request that it is named after."""

    described: tuple[ColumnOptions, Survey] | None = None
    summed: tuple[m.SumColumns, ColumnStatistics] | None = None
    prepared: tuple[m.Prepare, SquaredTerm | RobustTerm, float] | None = None
    started: LocalUpdate | None = None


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
        self.rows_with_weight = np.zeros(2)
        """Of the training and the held-out rows last summed, those whose weight is above zero."""
        self._disclosure = disclosure or Disclosure()
        self._resources = resources or Resources()
        self._notify = notify
        self._state = _State()

    @property
    def source(self) -> Source:
        return self._source() if callable(self._source) else self._source

    def forget(self) -> None:
        self._state = _State()

    def describe(self, columns: ColumnOptions) -> Description:
        options = replace(columns, task=None)
        if self._state.described is None or self._state.described[0] != options:
            self._state.described = (
                options,
                survey(self.source, options, self._disclosure, on_rows=self._count),
            )
        return self._state.described[1].describe(columns.task)

    def sums(self, request: m.SumRequest[Any]) -> m.Sums:
        with single_threaded_blas():
            match request:
                case m.SumColumns():
                    return self._sum_columns(request)
                case m.SumDeviations():
                    return self._sum_deviations(request)
                case m.CountTargets(edges):
                    check(edges.ndim == 2 and len(edges) == len(after(self._state.summed)[0].schema.targets))
                    below = (weight_below(rows, edges) for rows in self._training_rows())
                    return m.TargetCounts(sum(below, request.blank().below))
                case m.CountCases():
                    return self._count_cases(request)
                case m.SumClasses():
                    return self._sum_classes(request)
                case m.Prepare():
                    check_preparation(request)
                    return self._prepare(request)
                case m.Start():
                    return self._start(request)
                case m.Step():
                    return self._step(request)
                case m.Validate(Z):
                    return m.ValidationSums(self._term_for(Z.shape).validate(Z))
                case m.Calibrate():
                    prepared = after(self._state.prepared)[0]
                    return log_losses(request, prepared, self._training_rows(), self._holdout)
                case m.Score(model):
                    return score_sums(request, self._rows(model.schema))
                case m.Poll():
                    raise InputError("It does not follow its data: start it with serve-site --follow.")
        raise ProtocolError(f"A site has no answer to {type(request).__name__}.")

    def _sum_columns(self, request: m.SumColumns) -> m.ColumnSums:
        check(0 <= request.holdout < 1)
        statistics, counts, with_weight = ColumnStatistics(request.schema), np.zeros(3), np.zeros(2)
        for rows in self._rows(request.schema):
            sound, held = usable(rows, request.schema), rows.draw < request.holdout
            counts += np.sum(sound & ~held), np.sum(sound & held), np.sum(~sound)
            with_weight += np.bincount(held[sound & (rows.weights > 0)], minlength=2)
            statistics.add(rows[sound & ~held])
        require(
            counts[:2].any(),
            f"No row of {self.source.name} has a usable value for {', '.join(request.schema.targets)}: "
            "fill in the target, or train without this site.",
        )
        self._state.summed, self.rows_with_weight = (request, statistics), with_weight
        totals = statistics.present * statistics.means
        return m.ColumnSums(counts, statistics.present, totals, statistics.classes, statistics.magnitudes)

    def _sum_deviations(self, request: m.SumDeviations) -> m.Deviations:
        statistics = after(self._state.summed)[1]
        check((2, *request.means.shape) == request.magnitudes.shape == statistics.magnitudes.shape)
        if self._notify:
            for name in statistics.out_of_scale(request.magnitudes):
                self._notify(
                    f"Column {name} is on a wholly different scale from the other sites': check its unit."
                )
        return m.Deviations(statistics.squares_about(request.means))

    def _count_cases(self, request: m.CountCases) -> m.CaseCounts:
        check(request.classes == len(after(self._state.summed)[0].schema.classes))
        sums = request.blank()
        for rows in self._training_rows():
            # The draw's leading digits choose the holdout and the folds, so later ones choose the bin.
            bins = (rows.draw * m.CASE_BINS**2).astype(np.intp) % m.CASE_BINS
            np.add.at(sums.histograms, (rows.targets[:, 0].astype(np.intp), bins), rows.weights)
        return sums

    def _sum_classes(self, request: m.SumClasses) -> m.ClassSums:
        check(request.encoding.schema == after(self._state.summed)[0].schema)
        sums = request.blank()
        for rows in self._training_rows():
            groups = np.take(request.groups, rows.targets[:, 0].astype(np.intp))
            members = groups == np.arange(len(sums.totals))[:, None]
            sums.totals[:] += (members * rows.weights) @ request.encoding.features(rows)
        return sums

    def _prepare(self, request: m.Prepare) -> m.Prepared:
        self._state.prepared = self._state.started = None
        term, sums = self._term(request)
        self._state.prepared = (
            request,
            term,
            float(sums.mass.sum() if request.loss == "squared" else sums.rows.sum()),
        )
        return sums

    def _term(self, request: m.Prepare) -> tuple[SquaredTerm | RobustTerm, m.Prepared]:
        check(request.encoding.schema == after(self._state.summed)[0].schema)
        return prepare(request, self._training_rows, self._holdout, self._resources)

    def _start(self, request: m.Start) -> m.Marginals:
        term = self._term_for(request.Z.shape)
        check(request.shape is None or request.shape.shape == (packed_size(len(request.Z)),))
        check(request.equal_share > 0 and request.share_by_mass >= 0)
        self._state.started = local_update(term, request, after(self._state.prepared)[2])
        return self._state.started.marginals

    def _step(self, request: m.Step) -> m.StepSums:
        check(request.robust == isinstance(self._term_for(request.Z.shape), RobustTerm))
        check(0 <= request.slot < MEMORY and (request.mix is None or request.mix.shape == (MEMORY,)))
        setting = request.setting
        check(min(setting.C, setting.sigma, setting.ridge) > 0 and setting.weight >= 0)
        return after(self._state.started).step(request)

    def _term_for(self, shape: tuple[int, ...]) -> SquaredTerm | RobustTerm:
        request, term, _ = after(self._state.prepared)
        neurons = request.layer.neurons + request.intercept
        check(shape == (neurons, len(request.folds.trains), request.encoding.schema.outputs))
        return term

    @property
    def _holdout(self) -> float:
        return after(self._state.summed)[0].holdout

    def _training_rows(self) -> Iterator[Rows]:
        schema = after(self._state.summed)[0].schema
        for rows in self._rows(schema):
            yield from in_blocks(
                rows[usable(rows, schema) & (rows.draw >= self._holdout) & (rows.weights > 0)]
            )

    def _rows(self, schema: Schema) -> Iterator[Rows]:
        return self._counted(rows for batch in parse(self.source, schema) for rows in in_blocks(batch))

    def _counted(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        self.rows_read = 0
        for rows in blocks:
            self.rows_read += len(rows)
            yield rows

    def _count(self, rows: int) -> None:
        self.rows_read = rows


def check_preparation(request: m.Prepare) -> None:
    check(len(request.layer.weights) == len(request.encoding.inputs))
    check(len(request.class_weights) in (0, len(request.encoding.schema.classes)))
    check(min(request.class_weights, default=0) >= 0)


def after(earlier: T | None) -> T:
    if earlier is None:
        raise ProtocolError("A request came before the one that it builds on.")
    return earlier


def check(condition: bool) -> None:
    if not condition:
        raise ProtocolError("A request does not fit the ones before it, or holds a value out of range.")
