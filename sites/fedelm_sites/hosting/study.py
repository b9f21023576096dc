"""A study: the file that the coordinator gives to `--config`, as a site reads it.

Its options say what will be done, and so what it needs granted. A table `[study]` may add terms and rules.
"""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any

import msgspec

from fedelm.errors import InputError, require
from fedelm.federation.protocol.catalogue import CATALOGUE
from fedelm.federation.protocol.intent import TRAINING, Analysis, settings_of
from fedelm.federation.protocol.private.requests import Propose
from fedelm.model.private import PrivacyOptions
from fedelm.options import SolverOptions, StreamOptions, TrainingOptions, training_options
from fedelm.options.commands import EvaluateOptions, RunOptions
from fedelm.options.definition import filled
from fedelm.options.reading import from_toml, read_toml
from fedelm.tables.conditions import Condition, read_condition, read_cut
from fedelm.tables.derived import with_derived
from fedelm.tables.names import canonical, find_column, require_column, suggest
from fedelm.tables.options import ColumnOptions
from fedelm.tables.private.declared import declared_schema
from fedelm.tables.readers.sources import Source
from fedelm.tables.sieve import Sieve
from fedelm_sites.hosting.policy import OF_BUDGET, Policy, policy_from, read_policy
from fedelm_sites.privacy import check_private, take_privacy
from fedelm_sites.settings import study_options

MAX_PARTS = 50
_TITLE_SHOWN = 120
_WITHHELD = [rule for rule, value in vars(Policy()).items() if rule.startswith("allow_") and not value]
_OF_RUNS = RunOptions.only("leave_site_out") + EvaluateOptions.only("horizon", "threshold")
_OWN = ColumnOptions, TrainingOptions, SolverOptions, _OF_RUNS
"""The options that one analysis may set."""


@dataclass(frozen=True, kw_only=True)
class _Switches:
    follow: bool = False
    leave_site_out: bool = False
    by_site: bool = False
    report: Path | None = None
    site: tuple[str, ...] = ()
    sites: int = 0
    """How many, if it names or counts them."""
    min_sites: int | None = None
    model: str = ""
    horizon: float | None = None
    threshold: float | None = None


@dataclass(frozen=True, kw_only=True)
class Terms:
    """The keys of `[study]` that are not rules of a policy."""

    version: int = 1
    title: str = ""
    analyses: tuple[Analysis, ...] = ()
    until: date | None = None
    """Its last day, in UTC."""
    runs: int | None = None
    models: tuple[str, ...] = ()
    """The fingerprints of models from elsewhere that it may evaluate or explain."""


@dataclass(frozen=True, kw_only=True)
class Study:
    file: str
    text: str
    fingerprint: str
    """Of its values and its dictionary, so that comments and line ends do not count."""
    terms: Terms
    columns: ColumnOptions
    training: TrainingOptions
    following: StreamOptions
    privacy: PrivacyOptions | None
    switches: _Switches
    rules: dict[str, Any]
    """Those that `[study]` sets by name."""
    options: dict[str, Any]
    part: str = ""
    parts: tuple["Study", ...] = ()
    """Each table `[analysis.NAME]` is a study of its own, with NAME as its `part`."""

    @property
    def name(self) -> str:
        title = f"{quoted(self.terms.title[:_TITLE_SHOWN])} in " if self.terms.title else ""
        return one_line(f"{title}{self.file}, fingerprint {self.fingerprint}")

    @property
    def trains(self) -> bool:
        return bool({*TRAINING} & {*self.terms.analyses})

    @property
    def over(self) -> bool:
        return self.terms.until is not None and datetime.now(UTC).date() > self.terms.until

    @property
    def settings(self) -> dict[str, str]:
        switches = {"leave_site_out": self.switches.leave_site_out, "by_site": self.switches.by_site}
        groups = self.columns, self.training, self.following, self.privacy
        return settings_of(*filter(None, groups), **switches)

    @property
    def named_columns(self) -> tuple[str, ...]:
        """Those to which its options give a part."""
        columns, training = self.columns, self.training
        conditions = [
            *map(read_condition, training.where),
            *map(read_cut, filter(None, [training.holdout_after])),
        ]
        others = filter(None, (columns.weight, columns.duration, training.exposure))
        names = (*columns.target, *columns.group, *others, *(each.column for each in conditions))
        derived = (name for each in columns.derive for name in (each.name, *each.sources))
        return (*names, *columns.columns, *derived)

    @property
    def needs(self) -> dict[str, Any]:
        """The grants that its options cannot do without, where a site's defaults would refuse."""
        return {rule: True for rule, used in self._uses().items() if used and rule in _WITHHELD}

    def _uses(self) -> dict[str, object]:
        """For each grant, whether its options have a use for it."""
        training, switches, analyses = self.training, self.switches, self.terms.analyses
        report, scored = (
            switches.report,
            training.holdout or training.holdout_after or switches.leave_site_out,
        )
        return dict.fromkeys(_WITHHELD, False) | {
            "allow_gram": self.trains and training.curvature == "gram",
            "allow_where": training.where,
            "allow_time_split": self.trains and training.holdout_after,
            "allow_leave_out": self.trains and switches.leave_site_out,
            "allow_site_changes": self.trains and switches.min_sites is not None,
            "allow_by_site": switches.by_site
            or switches.leave_site_out
            or (switches.sites == 1 and not self.trains),
            "allow_growth": self.trains and training.layer in ("auto", "grown"),
            "allow_relevance": self.trains and training.relevance and training.layer != "linear",
            "allow_intervals": self.trains and training.calibrate,
            "allow_calibration": scored or "evaluate" in analyses,
            "allow_describe": report or "describe" in analyses or "explain" in analyses,
            "allow_explain": report or "explain" in analyses,
            "allow_private": self.privacy,
            "allow_survival": self.columns.duration,
            "allow_sandwich": self.trains and training.layer == "linear" and self.terms.version > 1,
            "allow_renewal": self.terms.version > 1,
            "allow_review": self.terms.version > 1,
            "allow_units": self.terms.version > 1,
            "allow_adjustment": self.trains and training.layer == "linear" and self.terms.version > 1,
        }

    def sieve(self, source: Source, *, usable: bool = False) -> Sieve:
        """Its rows. Those that are `usable` have an outcome, a weight and, for a regression, every input."""
        columns, training, names = self.columns, self.training, with_derived(source.columns, self.columns)
        modelled = self.trains or bool(self.switches.model)
        complete = modelled and training.layer == "linear" and not training.fill_gaps
        needed = filter(None, (*columns.target, columns.duration, *columns.columns * complete))
        further = [Condition(name, "!=", ()) for name in needed]
        further += [Condition(columns.weight, ">", ("0",))] if columns.weight else []
        conditions = [*map(read_condition, training.where), *further * usable]
        spelled = {name: require_column(name, names, source.name, "the study") for name in self.named_columns}
        return Sieve([replace(each, column=spelled[each.column]) for each in conditions], columns)

    def line(self, key: str) -> str | None:
        """Where the file sets an option, as in "line 3 is `target = "y"`"."""
        spelled = re.compile(rf"""\s*["']?(no[-_])?{key.replace("_", "[-_]")}["']?\s*=""")
        found, own = [], True
        for number, line in enumerate(self.text.splitlines(), 1):
            if table := re.match(r"\s*\[(study|analysis\.[\w-]+)\]", line):
                own = table[1] in ("study", f"analysis.{self.part}")
            found += [f"line {number} is `{line.strip()[:200]}`"] * bool(own and spelled.match(line))
        if found:
            return found[-1]
        if key in ("layer", "loss") and (implied := getattr(self.training, key)) != "auto":
            return f'version, 1, implies `{key} = "{implied}"` (unlike `version = 2` under [study])'
        return None

    def policy(self, path: Path | None, defaults: Policy) -> Policy:
        """A site's rules while it serves this study. One that its own file names can only get stricter."""
        if each := [vars(part.policy(path, defaults)) for part in self.parts]:
            widest: dict[str, Any] = {
                rule: any(x[rule] for x in each) for rule in each[0] if rule.startswith("allow_")
            }
            names = each[0]["columns"] and tuple({name: None for x in each for name in x["columns"]})
            least = min(x["min_sites"] for x in each)
            return replace(Policy(**each[0] | widest), columns=names, min_sites=least)
        own = read_policy(path, defaults) if path else defaults
        unused = {rule: False for rule, used in self._uses().items() if not used}
        rules: dict[str, Any] = unused | self.needs | self.rules | self._budget(own)
        if "columns" in rules:
            rules["columns"] = (*rules["columns"], *self.named_columns)
        switches, sites = self.switches, self.switches.sites
        # Naming two partners is no grant of a run of two. And one site alone has no masks.
        if fewest := switches.min_sites or (sites if sites > 2 else None):
            rules.setdefault("min_sites", min(own.min_sites, max(fewest - switches.leave_site_out, 2)))
        for rule in (rules.keys() - OF_BUDGET) & (read_toml(path, "--policy")[1] if path else {}).keys():
            rules[rule] = _stricter(rule, getattr(own, rule), rules[rule])
        if "columns" in rules:
            rules["columns"] = tuple({canonical(name): name for name in rules["columns"]}.values())
        if (listed := rules.get("columns", own.columns)) is not None:
            # A derived column is allowed just if all that it is derived from is.
            names = dict.fromkeys((*listed, *(each.name for each in self.columns.derive)))
            rules["columns"] = tuple(
                name for name in names if all(find_column(x, listed) for x in self.columns.sources(name))
            )
        return replace(own, **rules)

    def _budget(self, own: Policy) -> dict[str, Any]:
        """A private study is always under a budget: the site's, its own, or else that of one run."""
        if own.total_epsilon is not None:
            limits = {"total_epsilon", "total_delta", "honest_sites"} & self.rules.keys()
            return {rule: min(getattr(own, rule), self.rules[rule]) for rule in limits} | {"unit": own.unit}
        if not self.privacy:
            return {}
        implied = {
            "total_epsilon": self.privacy.epsilon,
            "total_delta": self.privacy.delta,
            "honest_sites": self.privacy.honest_sites or 1,
            "unit": self.columns.group,
        }
        return {rule: self.rules.get(rule, value) for rule, value in implied.items()}


def quoted(text: str) -> str:
    return msgspec.json.encode(text).decode()


def one_line(text: str) -> str:
    """A study is another party's text. No line break, control code or padding in it may pass for a line."""
    return re.sub(
        r"(?<=\S) +", " ", "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    )


def _stricter(rule: str, own: Any, asked: Any) -> Any:
    if rule == "columns":
        return [name for name in asked if canonical(name) in map(canonical, own)]
    return (max if rule.startswith(("min_", "require_")) else min)(own, asked)


def read_study(path: Path) -> Study:
    text, written = read_toml(path, "--study")
    try:
        values = study_options(path, written, approved=True)
        study = _study(path, text, written, values)
        if "analysis" not in written:
            return study
        parts = tuple(_parts(path, text, written, study.options))
        kinds = tuple({part.terms.analyses[0]: None for part in parts})
        return replace(study, parts=parts, terms=replace(study.terms, analyses=kinds))
    except InputError as error:
        raise InputError(f"The study {path}: {error.message}") from None


def _parts(path: Path, text: str, written: dict[str, Any], shared: dict[str, Any]) -> Iterator[Study]:
    tables, models = written["analysis"], dict[str, dict[str, Any]]()
    named = isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())
    require(
        named and 0 < len(tables) <= MAX_PARTS and re.fullmatch(r"[\w-]+", "".join(tables)),
        f"Give up to {MAX_PARTS} tables like [analysis.adjusted], each named by letters, digits, - and _.",
    )
    require(not shared.keys() & {"epsilon", "follow"}, "`epsilon` and `follow` take a study of one analysis.")
    for name, table in tables.items():
        rest, where = dict(table), f"[analysis.{name}]"
        kind = rest.pop("kind", "evaluate" if "model" in rest else "train")
        model = str(rest.pop("model", "")) if kind == "evaluate" else ""
        require(kind in ("train", "describe", "evaluate"), f"{where}: `kind` is train, describe or evaluate.")
        require(kind != "evaluate" or model in models, f"{where}: `model` must name an earlier training.")
        own = from_toml(rest, path.parent, *_OWN)
        require(not own.keys() & {"derive", "group"}, f"{where}: put `derive` and `group` above [study].")
        values = models.get(model, shared) | own | {"model": model}
        values["where"] = (*shared.get("where", ()), *own.get("where", ()))
        part = _study(path, text, written, values)
        require(
            part.columns.columns or part.training.layer != "linear" or kind == "describe",
            f'{where} is a regression, so it must list its inputs, as in columns = ["age", "sex"].',
        )
        require(part.columns.target or kind == "describe", f"{where} names no target. Add one.")
        models |= {name: values} if kind == "train" else {}
        yield replace(part, terms=replace(part.terms, analyses=(kind,)), part=name)


def _study(path: Path, text: str, written: dict[str, Any], values: dict[str, Any]) -> Study:
    options = dict(values)
    if privacy := take_privacy(values):
        check_private(values)
    sites = len(values.get("site", ())) or values.get("sites", 0)
    columns, switches = filled(ColumnOptions, values), filled(_Switches, values | {"sites": sites})
    terms, rules = _table({"version": 1 + ("analysis" in written)} | written.get("study", {}))
    first: Analysis = "follow" if switches.follow else "train"
    implied: tuple[Analysis, ...] = (first, "evaluate") if switches.by_site else (first,)
    terms = replace(terms, analyses=terms.analyses or implied)
    require(
        columns.target or "analysis" in written or {*terms.analyses} <= {"describe", "explain"},
        'It names no target. Add a line like target = "outcome".',
    )
    require(
        privacy or "total_epsilon" not in rules,
        "A budget lets only noisy sums leave, so the run needs a line like epsilon = 1, above [study].",
    )
    if privacy:
        declared_schema(columns)
        require(
            {*terms.analyses} <= {*CATALOGUE[Propose].serves},
            "Only train, describe and evaluate can be private. Correct `analyses`, or remove `epsilon`.",
        )
    content = msgspec.json.encode(
        [written, columns.dictionary and columns.dictionary.declared], order="sorted"
    )
    study = Study(
        file=path.name,
        text=text,
        fingerprint=hashlib.sha256(content).hexdigest()[:16],
        terms=terms,
        columns=columns,
        training=training_options(values),
        following=filled(StreamOptions, values),
        privacy=privacy,
        switches=switches,
        rules=rules,
        options=options,
    )
    require(all(study.named_columns), "A column's name is empty. Correct it.")  # It reads the conditions too.
    return study


def _table(table: dict[str, Any]) -> tuple[Terms, dict[str, Any]]:
    own, rules = [each.name for each in fields(Terms)], [each.name for each in fields(Policy)]
    for key in table:
        hint = suggest(key, own + rules, "The run's options go above [study].", noun="keys")
        require(key in own + rules, f"[study] has no key {key!r}. {hint}")
    try:
        terms = msgspec.convert({key: table[key] for key in own if key in table}, Terms)
    except msgspec.ValidationError as error:
        raise InputError(f"In [study]: {str(error).replace('$.', '')}. Correct it.") from None
    require(terms.runs is None or terms.runs >= 1, "In [study], runs must be at least 1.")
    require("ledger" not in table, "Only a site's own --policy can name its ledger. Remove `ledger`.")
    named = {key: value for key, value in table.items() if key in rules}
    policy = policy_from(named, Policy(), "The table [study]")
    return terms, {rule: getattr(policy, rule) for rule in named}
