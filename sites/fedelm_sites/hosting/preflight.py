"""What a served site checks before it connects, so that a fault shows at once and to its own user."""

import math
from collections.abc import Iterator
from dataclasses import replace

from fedelm.errors import require
from fedelm.events import Notice, Observer, RowsRead, Stage
from fedelm.federation.protocol.checks import too_few
from fedelm.federation.site.site import after
from fedelm.tables.account import counted
from fedelm.tables.doubts import unaccepted
from fedelm.tables.inference.survey import Survey, survey
from fedelm.tables.names import require_column
from fedelm.tables.options import ColumnOptions
from fedelm.tables.readers.sources import Source
from fedelm_sites.hosting.audit import AuditLog
from fedelm_sites.hosting.budget import ledger_of
from fedelm_sites.hosting.config import SiteConfig, paths_among
from fedelm_sites.hosting.differences import overlap
from fedelm_sites.hosting.intake import folder_of
from fedelm_sites.hosting.policy import refusal
from fedelm_sites.overwriting import check_apart


def check_config(config: SiteConfig) -> None:
    """All but the rows."""
    ledger_of(config, config.rules())
    for written in filter(None, (config.audit, config.models, config.state, config.memory)):
        check_apart(written, paths_among([config]), "give another --audit, --models or --state")
    if config.audit:
        AuditLog(config.audit, config.name)
    if config.state:
        folder_of(config.state, config.name)


def check_rows(
    config: SiteConfig, source: Source, observer: Observer, columns: ColumnOptions
) -> list[Survey]:
    """Under a study, for each of its analyses, and then for all together."""
    if not (study := config.study):
        return [_surveyed(config, source, observer, columns)]
    found = [
        _surveyed(replace(config, study=each), source, observer, each.columns)
        for each in study.parts or [study]
    ]
    if study.parts and (objection := overlap(source, study, after(config.rules()))):
        observer(Notice(objection, warning=True))
    return found


def _surveyed(config: SiteConfig, source: Source, observer: Observer, columns: ColumnOptions) -> Survey:
    policy, source = after(config.rules()), cohort(config, source)
    for name in policy.columns or ():
        if not (source.sparse or columns.derived(name)):
            require_column(name, source.columns, source.name, "the rule `columns`")
    part = config.study and config.study.part
    observer(Stage(f"Checking the data for {part}" if part else "Checking the data"))
    found = survey(source, columns, policy.disclosure, on_rows=lambda n: observer(RowsRead(n)), preview=True)
    counts = found.rows or not source.tables[0].sieve
    if counts and (objection := too_few(found.rows, policy.min_rows)):
        raise refusal("min_rows", *objection)
    observer(Notice(source.account()))
    excluded = sum(table.account.rows for table in source.tables) - found.rows
    if config.study and config.study.terms.version == 1 and 0 < excluded < policy.min_rows:
        text = f"The study's `where` excludes only {counted(excluded, 'row')}, so `min_rows` refuses a run"
        observer(Notice(f"{text}. Put version = 2 under [study].", warning=True))
    for text in found.notes():
        observer(Notice(text))
    for text in (*found.problems, *map(str, unaccepted(found.doubts(None), columns.accept))):
        observer(Notice(text, warning=True))
    require(
        not ((columns.dictionary or columns.target) and found.problems),
        f"A run would stop at {source.name}: see the {counted(len(found.problems), 'warning')} above.",
    )
    if found.problems and policy.total_epsilon is None:
        observer(Notice("A run stops there unless its options, or this site's, settle it.", warning=True))
    return found


def cohort(config: SiteConfig, source: Source) -> Source:
    if config.study and (sieve := config.study.sieve(source)).conditions:
        return replace(source, tables=tuple(replace(table, sieve=sieve) for table in source.tables))
    return source


def conflicts(config: SiteConfig) -> Iterator[str]:
    """Where the site's own file keeps it from serving all of the study."""
    if not (study := config.study):
        return
    policy = after(config.rules())
    needs = {rule: True for part in study.parts for rule in part.needs} or study.needs
    for rule, wanted in (needs | study.rules).items():
        if wanted is True and not getattr(policy, rule):
            yield f"The study needs `{rule}`, but this site's --policy refuses it."
    if (sites := study.switches.sites) and (study.trains or sites > 1) and sites < policy.min_sites:
        yield (
            f"This site's rule `min_sites` asks for {policy.min_sites}, so the study's runs are refused. "
            f"To accept them, set min_sites = {sites} in its --policy."
        )
    if not (study.trains or study.terms.models) and {*study.terms.analyses} - {"describe"}:
        yield "The study trains no model and names none, so it needs `models = [...]` under [study]."
    if policy.total_epsilon and policy.total_epsilon < (study.privacy.epsilon if study.privacy else math.inf):
        yield (
            f"This site's budget is total_epsilon = {policy.total_epsilon:g}, so the study's runs are "
            "refused unless they have an `epsilon` within it."
        )
    if study.over:
        yield f"The study ended on {study.terms.until}, so every run is refused."
