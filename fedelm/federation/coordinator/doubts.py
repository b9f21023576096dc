"""Gathering the doubts of the first stages, so that one stop lists them all."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from fedelm.arrays import Array
from fedelm.errors import InputError
from fedelm.events import Notice, Observer
from fedelm.features.coding import Pooled, Question
from fedelm.features.encoding import possible_inputs
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.columns import ColumnSums
from fedelm.federation.protocol.replies import Reviewed
from fedelm.federation.protocol.review import CountDirections, Review
from fedelm.federation.protocol.survival import ROUND, CountTimes
from fedelm.losses import LOSSES
from fedelm.model.findings import Cohort
from fedelm.model.network import Model
from fedelm.tables.description import Description
from fedelm.tables.doubts import Doubt, recoding, stop_at
from fedelm.tables.inference.label_doubts import Suspect, label_doubts
from fedelm.tables.schema import Schema


def pooled_figures(
    federation: Federation, schema: Schema, sums: ColumnSums, columns: Array, zeros: Array | None
) -> Pooled | None:
    """For the sites to compare themselves with. `columns` holds the means and the deviations."""
    if zeros is None:
        return None
    shares, numbers = np.zeros_like(sums.present), len(schema.numbers)
    shares[: 2 * numbers : 2], shares[-len(schema.targets) :] = zeros[:numbers], zeros[numbers:]
    asked = schema.outputs == 1 and not federation.refusal(CountDirections)
    directions = federation.total(CountDirections(schema)).votes if asked else None
    return Pooled(sums.present, columns[0], columns[1], shares, sums.magnitudes, directions)


def cohort_figures(cohort: Cohort, schema: Schema) -> Pooled:
    """The same, as far as a cohort's table shows them."""
    inputs = possible_inputs(schema)
    numbers = {schema.numbers[item.column]: at for at, item in enumerate(inputs) if item.role == "number"}
    places = numbers | {name: at for at, name in enumerate(schema.targets, len(inputs))}
    groups = [group for group in cohort.groups if group.by != "outcome"]
    figures = np.zeros((len(groups), 4, len(inputs) + len(schema.targets)))
    for group, own in zip(groups, figures, strict=True):
        for column in (column for column in group.columns if column.name in places and group.rows):
            levels, at = column.levels or {}, places[column.name]
            if column.mean is not None and column.sd is not None:
                filled = (group.rows or 0) - (column.missing or 0)
                own[:, at] = filled, column.mean, column.sd * np.sqrt(1 - 1 / filled), -1
            elif None not in levels.values() and (counts := np.array([*levels.values()], float)).any():
                codes = np.array([*levels], float) if column.name in numbers else np.arange(len(counts))
                shares = counts / counts.sum()
                mean = shares @ codes
                own[:, at] = counts.sum(), mean, np.sqrt(shares @ (codes - mean) ** 2), shares @ (codes == 0)
    sizes = np.hypot(figures[1:, 1], figures[1:, 2])
    magnitudes = np.array([np.log(np.where(sizes > 0, sizes, 1)).sum(axis=0), (sizes > 0).sum(axis=0)])
    rows, means, deviations, zeros = figures[0]
    return Pooled(rows, means, deviations, zeros, magnitudes)


class Doubts:
    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._sites: dict[Doubt, dict[str, None]] = defaultdict(dict)
        self._suspects: list[Suspect] = []

    def __iter__(self) -> Iterator[Doubt]:
        """Those that several sites share come once."""
        for doubt, sites in self._sites.items():
            where = f"Site{'s' * (len(sites) > 1)} {', '.join(sites)}: "
            named = sites and len(self._federation.sites) > 1
            yield replace(doubt, text=where + doubt.text) if named else doubt

    def add(self, doubts: Iterable[Doubt], site: str | None = None) -> None:
        """A site's later doubts about a column tend to follow from its first, as from a row of sums."""
        earlier = {doubt.subject for doubt, sites in self._sites.items() if site in sites}
        for doubt in (doubt for doubt in doubts if doubt.subject not in earlier):
            self._sites[doubt].update(dict.fromkeys(filter(None, [site])))

    @contextmanager
    def before_errors(self, accept: tuple[str, ...]) -> Iterator[None]:
        """An error may follow from a doubt, such as a row of units, so the doubts so far come with it."""
        try:
            yield
        except InputError as error:
            try:
                stop_at(self, accept)
            except InputError as stop:
                error.message = f"{error.message}\n{stop.message}"
            raise

    def compare_labels(self, descriptions: Mapping[str, Description], schema: Schema) -> None:
        for found in label_doubts(descriptions, schema):
            if isinstance(found, Doubt):
                self.add([found])
            else:
                self._suspects.append(found)

    def review(
        self,
        schema: Schema,
        pooled: Pooled | None,
        observer: Observer,
        *,
        robust: bool = False,
        cohort: bool = False,
    ) -> None:
        """Have each site check its values, and put to them what one site's answer alone cannot settle."""
        if refusal := self._federation.refusal(Review):
            observer(Notice(f"{refusal}, so other units, codes and wild values go unnoticed.", warning=True))
            return
        request, askers = Review(schema, pooled, robust), defaultdict[Question, list[str]](list)
        if pooled and schema.options.duration and not self._federation.refusal(CountTimes):
            rows = self._federation.total(CountTimes(ROUND, schema if cohort else None)).rows
            request = replace(request, followed=(float(rows.sum()), float(rows @ [*ROUND, ROUND[-1]])))
        for site, reply in self._federation.ask(request, Reviewed).items():
            self.add(reply.doubts, site)
            for question in reply.questions:
                askers[next(filter(partial(_same, question), askers), question)].append(site)
        # Of two camps that each suspect the other, the later one is told to change.
        asked = {
            question if question.codes else replace(question, sites=len(sites)): sites
            for question, sites in reversed(askers.items())
            if 2 * len(sites) > question.sites
        }
        suspects = {each: Question(*each.question) for each in self._suspects}
        if not (pooled and (questions := tuple(dict.fromkeys([*asked, *suspects.values()])))):
            return
        replies = self._federation.ask(replace(request, questions=questions), Reviewed)
        self.add(each.doubt for each, asks in suspects.items() if asks in replies[each.site].questions)
        found: dict[str, Doubt] = {}
        for question, sites in sorted(asked.items(), key=lambda item: not item[0].codes):
            agreed = {*sites, *(site for site, reply in replies.items() if question in reply.questions)}
            # Of many sites, one may lack the first code and another the last by chance.
            enough = len(agreed) > max(len(sites), len(replies) * (0.66 if question.codes else 0.9))
            if enough and question.column not in found:
                found[question.column] = _confirmed(question, sites)
        self.add(found.values())


def check_rows(federation: Federation, model: Model, observer: Observer) -> None:
    """Before a model is scored. A site that does not grant this still warns its own user."""
    if federation.refusal(Review):
        return
    doubts, loss = Doubts(federation), model.summary.options.loss
    request = Review(model.schema, None, loss in LOSSES and LOSSES[loss].robust, trained=model.encoding)
    for site, reply in federation.ask(request, Reviewed).items():
        doubts.add(reply.doubts, site)
    for text in stop_at(doubts, model.schema.options.accept):
        observer(Notice(text, warning=True))


def _same(one: Question, other: Question) -> bool:
    """Sites of one unit may each find it nearest to another known factor."""
    return (
        replace(one, factor=other.factor, sites=other.sites) == other
        and 0.75 < one.factor / other.factor < 1.33
    )


def _confirmed(question: Question, sites: list[str]) -> Doubt:
    name, factor, shift = question.column, question.factor, question.shift
    scaled = f"*{factor:.6g}" if factor > 1 else f"/{1 / factor:.6g}" * (factor < 1)
    formula = f"x{scaled}" + f"{shift:+.6g}" * bool(shift)
    flags = " ".join(recoding(site, name, {"x": formula}) for site in sites)
    where = f"at site{'s' * (len(sites) > 1)} {', '.join(sites)}"
    if question.codes:
        text = f"has {question.codes} codes from 0, but as many others {where}. If in the same order, pass"
    else:
        text = f"seems to have another unit {where}. Check the conversion, and pass"
    return Doubt(name, f"Column {name!r} {text} {flags}.")
