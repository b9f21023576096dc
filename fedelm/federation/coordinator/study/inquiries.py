"""What can be asked without training: describe the rows, score a model on them, or explain it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from fedelm.errors import InputError, require
from fedelm.events import Notice, Observer, Stage, ignore
from fedelm.federation.coordinator.cells import NothingToScoreError
from fedelm.federation.coordinator.doubts import Doubts, check_rows, cohort_figures
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.metrics import scored
from fedelm.federation.coordinator.statistics import agree_on_schema
from fedelm.federation.coordinator.study import comparisons
from fedelm.federation.coordinator.study.cohort import cohort
from fedelm.federation.coordinator.study.explanation import explanation
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.survival import kaplan_meier
from fedelm.federation.protocol.opening import Alone
from fedelm.federation.protocol.study import Appraise, Explain, Tabulate
from fedelm.federation.protocol.survival import CountTimes
from fedelm.model.findings import Cohort, Explanation
from fedelm.model.network import Model
from fedelm.model.summary import Evaluation, Findings, Metrics
from fedelm.tables.account import counted
from fedelm.tables.doubts import unaccepted
from fedelm.tables.schema import Schema
from fedelm.threads import single_threaded_blas

T = TypeVar("T")

MOST_SITES = 24
"""A table with a column for each of more sites is not for reading, and each takes its own exchanges."""
MOST_COLUMNS = 200
"""A report on more leaves the cohort and the explanation to their own commands, which take a while."""


def describe(federation: Federation, scope: Scope, observer: Observer = ignore) -> Cohort:
    columns = scope.columns
    observer(Stage("Reading rows"))
    scope.begin(federation, observer)
    federation.insist(Tabulate, "`fedelm describe`")
    if not columns.target:
        require(not columns.duration, "--duration needs a --target that says who had the event: name it.")
        require(not (columns.positive or columns.task), "--positive and --task need a --target: name it.")
        columns = replace(columns, task="regression")  # The one task that asks nothing of its targets.
    doubts = Doubts(federation)
    with doubts.before_errors(columns.accept):
        schema = agree_on_schema(federation, columns, observer=observer, doubts=doubts)
    for column in schema.left_out:
        if not (columns.columns and columns.why_unread(column.name)):
            observer(Notice(f"Left out {column.name}: {column.reason}"))
    table = _cohort(federation, schema, scope, observer)
    scope.begin(federation)
    pooled = cohort_figures(table, schema) if federation.sites[1:] else None
    doubts.review(schema, pooled, observer, cohort=True)
    for doubt in unaccepted(doubts, columns.accept):
        observer(Notice(f"Training would stop here. {doubt}", warning=True))
    return table


def evaluate(
    federation: Federation,
    model: Model,
    scope: Scope,
    *,
    threshold: float | None = None,
    by_site: bool = False,
    by: str | None = None,
    against: str | None = None,
    findings: bool = False,
    observer: Observer = ignore,
) -> Evaluation:
    """Score a model on all the rows that meet the conditions."""
    model = _for_sites(model, scope, observer)
    exclusions, sites = scope.begin(federation, observer), None
    if model.baseline:
        federation.insist(CountTimes, "a time to an event")
    if threshold is not None:
        federation.insist(Appraise, "--threshold")
    if by_site and len(federation.sites) > 1:
        federation.insist(Alone, "--by-site")
    if threshold is None and (refusal := federation.refusal(Appraise)):
        observer(Notice(f"{refusal}, so there are no figures on calibration or bias."))
    check_rows(federation, model, observer)
    metrics = scored(federation, model, None, threshold)
    if count := metrics.training_sites:
        text = (
            f"At {counted(count, 'site')} these are the rows that trained the model, so the scores flatter it"
        )
        observer(Notice(f"{text}: score other rows, or train with --holdout.", warning=True))
    if by_site:
        each = {site: at_site(federation, site, model, scope, threshold) for site in federation.sites}
        sites = {site: own for site, own in each.items() if own}
        for site in sorted(each.keys() - sites.keys()):
            observer(Notice(f"Site {site} has too few people to score.", warning=True))
    groups = comparisons.by_group(federation, model, scope, by, threshold, observer) if by else None
    rival = comparisons.against(federation, model, scope, against) if against else None
    found = described(federation, model, scope, observer) if findings else Findings()
    return Evaluation(
        **vars(metrics),
        site_names=federation.sites,
        by_site=sites,
        by=by,
        by_group=groups,
        against=rival,
        exclusions=exclusions,
        findings=found,
        masked=federation.masked,
        bytes_by_request=federation.traffic,
        revealed=tuple(sorted(federation.revealed)),
    )


def explain(federation: Federation, model: Model, scope: Scope, observer: Observer = ignore) -> Explanation:
    scope.begin(federation, observer)
    for kind in Tabulate, Explain:
        federation.insist(kind, "`fedelm explain`")
    return _explanation(federation, _for_sites(model, scope, observer), scope, observer)


def described(federation: Federation, model: Model, scope: Scope, observer: Observer) -> Findings:
    """The cohort and the explanation for a report, each if the sites allow it."""
    if len(model.schema.features) > MOST_COLUMNS:
        text = f"With over {MOST_COLUMNS} columns, the report leaves out the cohort and the explanation"
        observer(Notice(f"{text}: `fedelm describe` and `fedelm explain` give them."))
        return Findings()
    scope, unseen = replace(scope, after=None), federation.refusal(Tabulate)
    return Findings(
        cohort=optional(
            "cohort", lambda: _cohort(federation, model.schema, scope, observer), observer, unseen
        ),
        explanation=optional(
            "explanation",
            lambda: _explanation(federation, model, scope, observer),
            observer,
            unseen or federation.refusal(Explain),
        ),
    )


def at_site(
    federation: Federation, site: str, model: Model, scope: Scope, threshold: float | None = None
) -> Metrics | None:
    """The scores on one site's rows or, if a time divides them, on its later ones."""
    with suppress(NothingToScoreError):
        return scored(scope.opened(federation.alone(site)), model, 0.0 if scope.after else None, threshold)
    return None


def optional(part: str, work: Callable[[], T], observer: Observer, refusal: str | None = None) -> T | None:
    try:
        if not refusal:
            return work()
        observer(Notice(f"{refusal}, so there is no {part}.", warning=True))
    except InputError as error:
        observer(Notice(f"There is no {part}. {error.message}", warning=True))
    return None


def _for_sites(model: Model, scope: Scope, observer: Observer) -> Model:
    """Without its findings, which hold other sites' own figures."""
    if not scope.where and (steps := model.summary.exclusions):
        chosen = " and ".join(f"`{step.condition}`" for step in steps)
        observer(
            Notice(
                f"The model was trained where {chosen}. All rows count here, unless --where is given.",
                warning=True,
            )
        )
    return replace(model, summary=replace(model.summary, findings=Findings()))


def _cohort(federation: Federation, schema: Schema, scope: Scope, observer: Observer) -> Cohort:
    observer(Stage("Describing the cohort"))
    table = _table(federation, schema, scope, observer)
    if not schema.options.duration:
        return table
    refusal = federation.refusal(CountTimes)
    curve = optional(
        "survival curve", lambda: kaplan_meier(scope.opened(federation), schema), observer, refusal
    )
    return replace(table, survival={"All": curve} if curve else None)


def _table(federation: Federation, schema: Schema, scope: Scope, observer: Observer) -> Cohort:
    exclusions = scope.begin(federation)
    if len(federation.sites) > 1:
        many = f"There are over {MOST_SITES} sites" if len(federation.sites) > MOST_SITES else None
        if refusal := many or federation.refusal(Alone):
            observer(Notice(f"{refusal}, so there is no table by site."))
        else:
            with_sites = optional(
                "table by site", lambda: cohort(federation, schema, exclusions, scope), observer
            )
            if with_sites:
                return with_sites
            scope.opened(federation)
    return cohort(federation, schema, exclusions)


def _explanation(federation: Federation, model: Model, scope: Scope, observer: Observer) -> Explanation:
    observer(Stage("Explaining the model"))
    exclusions = scope.begin(federation)
    with single_threaded_blas():
        return replace(explanation(federation, model), exclusions=exclusions)
