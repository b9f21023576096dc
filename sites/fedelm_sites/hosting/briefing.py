"""A dry run: a site's data, rules and study in plain words. What will leave is read from the catalogue."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from fedelm.errors import require
from fedelm.events import Notice, Observer
from fedelm.federation.protocol.intent import Analysis
from fedelm.federation.site.site import after
from fedelm.formats.storage import replacing
from fedelm.tables.conditions import read_condition, read_cut
from fedelm.tables.derived import cells_of, with_derived
from fedelm.tables.description import Column, Description
from fedelm.tables.doubts import unaccepted
from fedelm.tables.inference.agreement import infer_task
from fedelm.tables.inference.drafting import table_schema
from fedelm.tables.names import canonical, find_column, listing
from fedelm.tables.options import ColumnOptions
from fedelm.tables.private.declared import declared_schema
from fedelm.tables.readers.sources import Source
from fedelm.tables.units.values import Values
from fedelm_sites.deployment import Deployment
from fedelm_sites.hosting.approval import permitted
from fedelm_sites.hosting.budget import check_budget
from fedelm_sites.hosting.config import SiteConfig, paths_among
from fedelm_sites.hosting.policy import Policy
from fedelm_sites.hosting.preflight import check_config, check_rows, cohort
from fedelm_sites.hosting.study import Study, one_line, quoted
from fedelm_sites.overwriting import check_apart

_ANALYSES: dict[Analysis, str] = {
    "train": "train a model",
    "follow": "keep a model up to date as rows arrive",
    "evaluate": "score a model",
    "describe": "tabulate the cohort",
    "explain": "explain a model",
}


def preview(
    config: SiteConfig,
    source: Source,
    deployment: Deployment,
    observer: Observer,
    columns: ColumnOptions,
    draft: Path | None,
) -> None:
    """Show what the site would announce, and its rules. Nothing is sent. `draft` takes a first dictionary."""

    def show(*lines: str) -> None:
        observer(Notice("\n".join(map(one_line, lines))))

    policy, study = after(config.rules()), config.study
    show(*_accepted(policy, deployment))
    if draft:
        require(
            policy.total_epsilon is None,
            "A dictionary drafted from the rows would show their ranges and levels without noise, and this "
            "site is under a privacy budget. Write it from what is publicly known.",
        )
        require(not draft.exists(), f"{draft} exists already: delete it, or give another --write-dictionary.")
        check_apart(draft, paths_among([config]))
    check_config(config)
    show(*_ranges(cohort(config, source), study.columns if study else columns, policy))
    described = []
    for found in check_rows(config, source, observer, columns):
        own = found.options
        task = infer_task({config.name: found.describe(None)}, own) if own.target else None
        described.append((found.describe(task), found.rows))
        for doubt in unaccepted(found.doubts(task), own.accept):
            if doubt not in found.doubts(None):
                observer(Notice(str(doubt), warning=True))
    if draft:
        with replacing(draft) as file:
            file.write_text(json.dumps(table_schema(found), indent=2, ensure_ascii=False) + "\n", "utf-8")
        show(f"Wrote {draft}. It names every level, however rare: read it before you share it.")
    check_budget(config, source, observer, opening=False)
    usual = after(replace(config, study=None).rules())
    lines = _study(study, policy, usual, described) if study else _any_run(policy, *described[0])
    show(*found.outcomes(), *lines, "Nothing was sent.")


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


def _any_run(policy: Policy, description: Description, rows: int) -> Iterator[str]:
    if policy.total_epsilon is None:
        yield f"This site would announce its name, its count of {rows:,} rows, and these columns:"
        yield from map(_announced, description.columns)
        yield "A run's --target or --categorical can have it name other columns' values, by the same rules."
    else:
        yield "Under its budget, this site would send its name and noisy sums: no count, level or exact sum."
    yield "Its rules:"
    yield from (f"  {rule}" for rule in policy.as_toml())


def _accepted(policy: Policy, deployment: Deployment) -> list[str]:
    """The risks that no rule removes."""
    engine = {
        "flight": "Flight lets no other party run code on this host, or read its files.",
        "mpi": "On MPI, EVERY rank can read this site's files, whatever its rules say. Nothing is encrypted.",
    }.get(deployment.engine, "On Ray, EVERY member can read this site's files, whatever its rules say.")
    partners = {
        1: "A run may have THIS SITE ALONE, and then shows its own sums.",
        2: "A run may have just 2 sites. THE OTHER can take its part from a total, and see this site's sums.",
    }.get(policy.min_sites) or (
        f"A run has {policy.min_sites} sites or more. The others together can work out this site's sums."
    )
    if policy.total_epsilon is None:
        coordinator = "can remove the masks, and single out a person. Only a privacy budget stops that."
    elif policy.honest_sites > 1:
        coordinator = (
            f"can remove the masks, and so learn up to {policy.honest_sites} times the budget in zCDP."
        )
    else:
        coordinator = f"still learns no more than the budget of epsilon {policy.total_epsilon:g} allows."
    return [
        "What this site still accepts:",
        f"  {engine}" + " With --plaintext, so can anyone on the network." * deployment.plaintext,
        f"  {partners}",
        f"  A coordinator who changes the program {coordinator}",
    ]


def _study(study: Study, policy: Policy, usual: Policy, found: list[tuple[Description, int]]) -> list[str]:
    """`usual` holds the site's rules without the study. Each analysis has `found` its columns and rows."""
    terms, analyses = study.terms, list[str]()
    for part, (description, rows) in zip(study.parts or [study], found, strict=True):
        purpose = ", and to ".join(_ANALYSES[analysis] for analysis in part.terms.analyses)
        analyses += [
            f"{f'Analysis {part.part}' if part.part else 'Purpose'}: to {purpose}.",
            f"Target: {_names(part.columns.target) or 'none'}",
            f"Cohort: {_cohort(part, rows)}",
            *(_private_columns(part, policy) if study.privacy else _columns(part, description)),
        ]
    foreign = f"Models from elsewhere: {_names(terms.models)}. A made-up one can single out a person."
    return [
        f"Study: {study.name}",
        *[foreign] * bool(terms.models),
        *(f"Derived: {each.written}" for each in study.columns.derive),
        *analyses,
        f"Partners: {_partners(study, policy)}",
        f"Ends: {f'after {terms.until}' if terms.until else 'never'}. Runs: {terms.runs or 'any number'}.",
        *_changes(study, policy, usual),
        "What may leave. Sums are masked, so that only their total over the partners shows"
        + (":" if policy.require_masking else ", UNLESS the run asks for no masks:"),
        *(
            f"  {entry.name}: {' '.join(part.reveals for part in entry.parts)}"
            for entry in permitted(study, policy, terms.analyses)
        ),
        f"  Signs of life: {'No count' if study.privacy else 'The number of rows read so far, unmasked'}.",
        "Anything else is refused.",
    ]


def _announced(column: Column) -> str:
    levels = f"; names {', '.join(map(repr, column.levels)) or 'no level'}"
    return f"  {column.name}: {column.kind}" + levels * bool(column.kind == "category" or column.levels)


def _names(names: Iterable[str]) -> str:
    return ", ".join(name if re.fullmatch(r"[\w.-]+", name) else quoted(name) for name in names)


def _cohort(study: Study, rows: int) -> str:
    training = study.training
    conditions = " and ".join(str(read_condition(text)) for text in training.where)
    text = f"the rows where {conditions}" if conditions else "all rows"
    text += f", of which this site has {rows:,}."
    if training.holdout_after:
        return f"{text} Those where {read_cut(training.holdout_after)} are kept back, and scored."
    held = f" A share of {training.holdout:g} is kept back, and scored."
    return text + held * bool(training.holdout and study.trains)


def _partners(study: Study, policy: Policy) -> str:
    switches = study.switches
    fewer = f"; a run may go on with {switches.min_sites}" if switches.min_sites else ""
    if switches.site:
        return f"{_names(switches.site)}{fewer}."
    count = f"{switches.sites} sites{fewer}" if switches.sites else f"at least {policy.min_sites} sites"
    return f"NOT NAMED, so ANY that the coordinator brings ({count}). A line `site = [...]` names them."


def _private_columns(study: Study, policy: Policy) -> Iterator[str]:
    assert study.privacy
    schema = declared_schema(study.columns)
    unit = f"group of rows that agree in {listing(policy.unit)}" if policy.unit else "row"
    yield (
        f"Privacy: only noisy sums leave, which protect each {unit}. A run costs up to epsilon "
        f"{study.privacy.epsilon:g}, and all runs on this data together up to {policy.total_epsilon:g}."
    )
    yield "Columns, as the dictionary gives them. This site names no column and no level:"
    for feature in schema.features:
        yield f"  {feature.name}: {feature.kind}"


def _columns(study: Study, description: Description) -> Iterator[str]:
    yield "Columns, whose names and kinds leave unmasked, with the levels shown:"
    conditions = set(map(canonical, study.named_columns))
    unread = []
    for column in description.columns:
        if column.kind != "unread":
            yield _announced(column)
        elif canonical(column.name) in conditions:
            yield f"  {column.name}: read only to choose or group the rows, or to derive a column"
        else:
            unread.append(column.name)
    if unread:
        yield f"  {', '.join(unread)}: not read; only its name leaves"
    if not (description.restricted or study.columns.columns):
        yield "  and ANY column that the data gains later, unless [study] has a line `columns = [...]`."


def _changes(study: Study, policy: Policy, usual: Policy) -> Iterator[str]:
    """A rule that the study merely has no use for is no news."""
    reveals = {
        part.grant: part.reveals
        for entry in permitted(study, policy, study.terms.analyses)
        for part in entry.parts
        if part.grant
    } | {"allow_differences": "Two runs may differ by a few sites or rows, and so show their figures."}
    changed = {
        rule: value
        for rule, value in vars(policy).items()
        if value != getattr(usual, rule)
        and rule not in ("columns", "total_epsilon", "unit")
        and not (rule.startswith("allow_") and not value)
    }
    yield (
        "It changes these rules of the site, for itself only:"
        if changed
        else "It loosens no rule of the site."
    )
    for rule, value in changed.items():
        before, now = (msgspec.json.encode(each).decode() for each in (getattr(usual, rule), value))
        yield f"  {rule} = {now}, from {before}. {reveals.get(rule, '')}".rstrip()
