"""A study in plain words, for whoever must approve it. What will leave is read from the catalogue."""

import math
import re
from collections.abc import Iterable, Iterator

import msgspec

from fedelm.federation.protocol.intent import Analysis
from fedelm.tables.conditions import read_condition, read_cut
from fedelm.tables.description import Description
from fedelm.tables.names import canonical, listing
from fedelm.tables.private.declared import declared_schema
from fedelm_sites.deployment import Deployment
from fedelm_sites.hosting.approval import permitted
from fedelm_sites.hosting.policy import Policy
from fedelm_sites.hosting.study import Study, quoted

_ANALYSES: dict[Analysis, str] = {
    "train": "train a model",
    "follow": "keep a model up to date as rows arrive",
    "evaluate": "score a model",
    "describe": "tabulate the cohort",
    "explain": "explain a model",
}


def accepted(policy: Policy, deployment: Deployment) -> list[str]:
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


def briefing(study: Study, policy: Policy, usual: Policy, found: list[tuple[Description, int]]) -> list[str]:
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
    return [
        f"Study: {study.name}",
        *_models(study),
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


def conflicts(study: Study, policy: Policy) -> Iterator[str]:
    """Where the site's own file keeps it from serving all of the study."""
    needs = {rule: True for part in study.parts for rule in part.needs} or study.needs
    for rule, wanted in (needs | study.rules).items():
        if wanted is True and not getattr(policy, rule):
            yield f"The study needs `{rule}`, but this site's --policy refuses it."
    sites = len(study.switches.site) or study.switches.sites
    if sites and (study.trains or sites > 1) and sites < policy.min_sites:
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


def announced(name: str, kind: str, levels: tuple[str, ...]) -> str:
    if kind != "category" and not levels:
        return f"{name}: {kind}"
    return f"{name}: {kind}; names {', '.join(map(repr, levels)) or 'no level'}"


def _names(names: Iterable[str]) -> str:
    return ", ".join(name if re.fullmatch(r"[\w.-]+", name) else quoted(name) for name in names)


def _models(study: Study) -> Iterator[str]:
    if study.terms.models:
        yield f"Models from elsewhere: {_names(study.terms.models)}. A made-up one can single out a person."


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
            yield f"  {announced(column.name, column.kind, column.levels)}"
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
