"""What a served site checks, and can show, before it connects."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedelm.errors import require
from fedelm.events import Notice, Observer, RowsRead, Stage
from fedelm.federation.protocol.checks import too_few
from fedelm.federation.site.site import after
from fedelm.formats.storage import replacing
from fedelm.tables.account import counted
from fedelm.tables.derived import cells_of, with_derived
from fedelm.tables.doubts import unaccepted
from fedelm.tables.inference.agreement import infer_task
from fedelm.tables.inference.drafting import table_schema
from fedelm.tables.inference.survey import Survey, survey
from fedelm.tables.names import find_column, require_column
from fedelm.tables.options import ColumnOptions, Disclosure
from fedelm.tables.readers.sources import Source, check_exists, open_source
from fedelm.tables.units.values import Values
from fedelm_sites.deployment import Deployment
from fedelm_sites.hosting.audit import AuditLog
from fedelm_sites.hosting.briefing import accepted, announced, briefing, conflicts
from fedelm_sites.hosting.budget import check_budget, ledger_of
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.differences import overlap
from fedelm_sites.hosting.intake import folder_of
from fedelm_sites.hosting.policy import Policy, refusal
from fedelm_sites.hosting.study import one_line
from fedelm_sites.overwriting import check_apart

_NO_RUN = ColumnOptions(target=())


def check_config(config: SiteConfig) -> Policy | None:
    """Check all but the rows: a site that follows its data may have none yet, and sets bad files aside."""
    policy = config.rules()
    check_exists(*config.paths)
    ledger_of(config, policy)
    for written in filter(None, (config.audit, config.models, config.state, config.memory)):
        check_apart(written, config.paths, "give another --audit, --models or --state")
    if config.audit:
        AuditLog(config.audit, config.name)
    if config.state:
        folder_of(config.state, config.name)
    return policy


def check_site(config: SiteConfig, observer: Observer, columns: ColumnOptions = _NO_RUN) -> Survey:
    """Read the policy and all the data, so that a fault shows before anything connects."""
    policy, source = check_config(config), _cohort(config)
    for name in (policy and policy.columns) or ():
        if not (source.sparse or columns.derived(name)):
            require_column(name, source.columns, source.name, "the rule `columns`")
    part = config.study and config.study.part
    observer(Stage(f"Checking the data for {part}" if part else "Checking the data"))
    found = survey(
        source,
        columns,
        policy.disclosure if policy else Disclosure(),
        on_rows=lambda rows: observer(RowsRead(rows)),
        preview=True,
    )
    counts = found.rows or not source.tables[0].sieve
    if policy and counts and (objection := too_few(found.rows, policy.min_rows)):
        raise refusal("min_rows", *objection)
    observer(Notice(source.account()))
    excluded = sum(table.account.rows for table in source.tables) - found.rows
    if policy and config.study and config.study.terms.version == 1 and 0 < excluded < policy.min_rows:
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
    if found.problems and not ledger_of(config, policy):
        observer(Notice("A run stops there unless its options, or this site's, settle it.", warning=True))
    return found


def check_study(config: SiteConfig, observer: Observer, columns: ColumnOptions) -> list[Survey]:
    """The same for each of a study's analyses, and then for all together."""
    if not (config.study and config.study.parts):
        return [check_site(config, observer, columns)]
    found = [check_site(replace(config, study=part), observer, part.columns) for part in config.study.parts]
    if objection := overlap(open_source(config.table, config.files), config.study, after(config.rules())):
        observer(Notice(objection, warning=True))
    return found


def _cohort(config: SiteConfig) -> Source:
    source = open_source(config.table, config.files)
    if config.study and (sieve := config.study.sieve(source)).conditions:
        return replace(source, tables=tuple(replace(table, sieve=sieve) for table in source.tables))
    return source


def _ranges(source: Source, columns: ColumnOptions, policy: Policy) -> Iterator[str]:
    names = [name for name in with_derived(source.columns, columns) if not find_column(name, columns.ignore)]
    names = [name for name in names if policy.columns is None or find_column(name, policy.columns)]
    ends, gaps, dated = defaultdict[str, list[float]](list), Counter[str](), Counter[str]()
    for chunk in source.chunks():
        for name in names:
            values = Values.of(cells_of(chunk, name, columns))
            if len(numbers := values.numbers[np.isfinite(values.numbers)]):
                ends[name] += numbers.min(), numbers.max()
            gaps[name] += int(np.sum(~values.present))
            dated[name] += int(values.dated.sum())
    yield "Each column's range and gaps, for this site's eyes only:"
    for name in names:
        both = (min(ends[name]), max(ends[name])) if ends[name] else ()
        texts = (str(np.datetime64(int(end), "s"))[:10] if dated[name] else f"{end:.6g}" for end in both)
        yield f"  {name}: {' to '.join(texts) or 'no numbers'}; {gaps[name]:,} missing"


def announce_study(config: SiteConfig, observer: Observer) -> None:
    if config.study and (policy := config.rules()):
        observer(Notice(f"This site serves only the study {config.study.name}."))
        for text in conflicts(config.study, policy):
            observer(Notice(text, warning=True))


def preview(
    config: SiteConfig, deployment: Deployment, observer: Observer, columns: ColumnOptions, draft: Path | None
) -> None:
    """Show what the site would announce, and its rules. Nothing is sent. `draft` takes a first dictionary."""
    config = replace(config, audit=None, state=None)
    policy = config.rules()
    assert policy
    observer(Notice("\n".join(accepted(policy, deployment))))
    if draft:
        require(
            policy.total_epsilon is None,
            "A dictionary drafted from the rows would show their ranges and levels without noise, and this "
            "site is under a privacy budget. Write it from what is publicly known.",
        )
        require(not draft.exists(), f"{draft} exists already: delete it, or give another --write-dictionary.")
        check_apart(draft, config.paths)
    observer(Notice("\n".join(map(one_line, _ranges(_cohort(config), columns, policy)))))
    described = []
    for found in check_study(config, observer, columns):
        own = found.options
        task = infer_task({config.name: found.describe(None)}, own) if own.target else None
        described.append((description := found.describe(task), found.rows))
        for doubt in unaccepted(found.doubts(task), own.accept):
            if doubt not in found.doubts(None):
                observer(Notice(str(doubt), warning=True))
    if draft:
        with replacing(draft) as file:
            file.write_text(json.dumps(table_schema(found), indent=2, ensure_ascii=False) + "\n", "utf-8")
        observer(Notice(f"Wrote {draft}. It names every level, however rare: read it before you share it."))
    check_budget(config, found.source, observer, opening=False)
    if config.study:
        usual = replace(config, study=None).rules() or policy
        lines = briefing(config.study, policy, usual, described)
        observer(Notice("\n".join(map(one_line, [*found.outcomes(), *lines, "Nothing was sent."]))))
        for text in conflicts(config.study, policy):
            observer(Notice(text, warning=True))
        return
    exact = [
        f"This site would announce its name, its count of {found.rows:,} rows, and these columns:",
        *(f"  {announced(column.name, column.kind, column.levels)}" for column in description.columns),
        "A run's --target or --categorical can have it name other columns' values, under the same rules.",
    ]
    noisy = [
        "Under its budget, this site would send its name and noisy sums, and no count, level or exact sum."
    ]
    lines = [
        *found.outcomes(),
        *(noisy if ledger_of(config, policy) else exact),
        "Its rules:",
        *(f"  {rule}" for rule in policy.as_toml()),
        "Nothing was sent.",
    ]
    observer(Notice("\n".join(map(one_line, lines))))
