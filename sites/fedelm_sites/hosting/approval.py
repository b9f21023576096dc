"""Holding a run to the study that the site has approved.

What the coordinator declares is checked first, since that names the line at fault before any work. Each
request is then checked for what it really asks.
"""

from collections.abc import Iterable, Iterator
from dataclasses import fields, replace

from fedelm.errors import PolicyError
from fedelm.federation.protocol import study as s
from fedelm.federation.protocol.catalogue import (
    CATALOGUE,
    Declaration,
    Extra,
    Request,
    declaration_of,
    with_those_within,
)
from fedelm.federation.protocol.columns import ColumnPass, Describe
from fedelm.federation.protocol.intent import TRAINING, Analysis, Intent, settings_of
from fedelm.federation.protocol.opening import Hello, Peers
from fedelm.federation.protocol.private.accounting import ROUNDING, epsilon_of, rho_of
from fedelm.federation.protocol.private.requests import Propose
from fedelm.federation.protocol.replies import Done, Share
from fedelm.federation.protocol.rounds import Prepare
from fedelm.federation.protocol.scoring import CountScores, Deliver, Scoring
from fedelm.federation.protocol.streaming import AddRows
from fedelm.federation.protocol.survival import CountPairs, OnGrid
from fedelm.federation.site.responder import Exchange, Gate
from fedelm.federation.site.site import Site
from fedelm.model.network import Model
from fedelm.tables.conditions import read_condition, read_cut
from fedelm.tables.names import canonical, listing
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema
from fedelm_sites.hosting.differences import overlap
from fedelm_sites.hosting.memory import Memory
from fedelm_sites.hosting.policy import Policy
from fedelm_sites.hosting.study import Study

_COLUMNS = frozenset(field.name for field in fields(ColumnOptions))
_READING = frozenset({"missing", "dictionary", "derive"})
_MEANING: dict[Analysis, frozenset[str]] = {
    "train": _COLUMNS,
    "follow": _COLUMNS,
    "describe": _COLUMNS - {"missing_flags"},
    "evaluate": _READING | {"target", "task", "positive", "weight", "duration"},
    "explain": _READING,
}
"""The options of the columns that bear on each analysis. A finished model is judged by its own columns."""
_OPTIONAL = ("leave_site_out", "by_site")
"""A run may do without these."""
_SHOWN = 3


def permitted(study: Study, policy: Policy, analyses: Iterable[Analysis]) -> Iterator[Declaration]:
    """The requests that a site answers under this study, each with only the extras that it answers."""
    wanted = set(analyses)
    for kind, entry in CATALOGUE.items():
        if study.privacy and not (entry.grant == "allow_private" or kind in (Hello, Peers, Deliver)):
            continue
        if wanted & {*entry.serves} and _granted(entry, policy):
            yield replace(entry, extras={k: v for k, v in entry.extras.items() if _granted(v, policy)})


def _granted(part: Declaration | Extra, policy: Policy) -> bool:
    return part.grant is None or getattr(policy, part.grant, False)


class Approval(Gate):
    def __init__(self, study: Study, policy: Policy, site: Site, memory: Memory) -> None:
        self._study, self._policy, self._site, self._memory = study, policy, site, memory
        self._whole, self._settings = study, study.settings
        """With several analyses, `_study` and its settings are those of the one at hand."""
        self._counted: str | None = None
        self._delivered = set[str]()

    def admit(self, request: Request) -> None:
        if self._study.over:
            raise self._refusal("until", "that day has passed")
        if isinstance(request, Hello):
            self._admit_intent(request.intent)
            return
        intent = self._site.facts.intent
        assert intent
        for each in with_those_within(request):
            self._admit_kind(each, intent.analysis)
            self._admit_content(each, intent.analysis)
        if declaration_of(request).reply is Share:
            self._count(request, intent.run)

    def record(self, exchange: Exchange) -> None:
        if isinstance(exchange.request, Deliver) and isinstance(exchange.reply, Done):
            self._memory.keep_model(self._study, exchange.request.model.fingerprint)

    def _admit_model(self, model: str) -> None:
        """A model that was made to order can have one narrow rule, and so pick out one person."""
        if model not in self._study.terms.models and not self._memory.trained(self._study, model):
            raise self._refused(
                f'It did not train this model here, and has no line `models = ["{model}"]` under [study].'
            )

    def _admit_intent(self, intent: Intent | None) -> None:
        if intent is None:
            raise self._refusal(None, "this run does not say what it is for")
        if parts := {part.part: part for part in self._whole.parts}:
            if intent.part not in parts:
                raise self._refused(f"Its analyses are {listing([*parts])}, and this run names none.")
            self._study, self._settings = parts[intent.part], parts[intent.part].settings
        if intent.analysis not in (analyses := self._study.terms.analyses):
            found = f"this run would {intent.analysis}"
            if self._study.line("analyses"):
                raise self._refusal("analyses", found)
            raise self._refused(f"Its `analyses` are only {listing(analyses)}, and {found}.")
        keys = {*self._settings, *intent.settings}
        if intent.analysis not in TRAINING:
            keys = {*_MEANING[intent.analysis], "where", "by_site", "epsilon", "delta", "honest_sites"}
        if self._study.privacy and "epsilon" in intent.settings:
            keys.discard("epsilon")  # A run may cost less. `Propose` shows what it costs.
        if intent.analysis in ("evaluate", "explain") and not self._study.columns.task:
            keys.discard("task")
        if self._policy.allow_by_site:
            keys.discard("by_site")
        self._compare(intent.settings, keys - {key for key in _OPTIONAL if key not in intent.settings})
        self._admit_features(intent.columns, intent.analysis)
        if not self._memory.has_room(self._study, intent.run):
            raise self._refusal("runs", "they have all been used")

    def _count(self, request: Request, run: str) -> None:
        """A run counts from its first sum. So does another training under the name of a finished one."""
        study, switches = self._whole, self._study.switches
        again = isinstance(request, ColumnPass | Propose) and self._study.part in self._delivered
        if again := again and not (switches.report or switches.leave_site_out):
            self._delivered.clear()
        if again or run != self._counted:
            if study.parts and not again and (found := overlap(self._site.source, study, self._policy)):
                raise PolicyError(found)
            if not self._memory.count(self._study, run, again=again):
                raise self._refusal("runs", "they have all been used")
            self._counted = run

    def _admit_kind(self, request: Request, analysis: Analysis) -> None:
        study, entry = self._study, declaration_of(request)
        if analysis not in entry.serves:
            raise self._refusal("analyses", f"a run to {analysis} does not ask for {entry.name}")
        for part in entry.parts_of(request):
            # If the study asks for the grant, it is the site's own policy that refuses: the guard says so.
            if not (_granted(part, self._policy) or (study.needs | study.rules).get(part.grant or "")):
                raise self._refusal(part.grant, f"this run asks for what that rule covers ({entry.name})")

    def _admit_content(self, request: Request, analysis: Analysis) -> None:
        study, facts, training = self._study, self._site.facts, self._study.training
        use = declaration_of(request).uses(request)
        if use.schema:
            self._admit_schema(use.schema, analysis)
        if isinstance(request, Describe | s.ChooseRows | s.SplitByTime):
            self._admit_options(request.columns, _MEANING[analysis])
        if training.where and not (facts.chosen or isinstance(request, Peers | s.ChooseRows)):
            raise self._refusal("where", "this run has not applied it")
        if analysis not in TRAINING:
            for model in vars(request).values():
                if isinstance(model, Model):
                    self._admit_model(model.fingerprint)
        match request:
            case Peers():
                self._admit_partners(request, analysis)
            case s.ChooseRows(conditions=conditions):
                if conditions != tuple(map(read_condition, training.where)):
                    raise self._refusal("where", f"this run has {listing(list(map(str, conditions)))}")
                facts.cohort = study.terms.version > 1
            case s.SplitByTime(later=later):
                if not training.holdout_after or later != read_cut(training.holdout_after):
                    raise self._refusal("holdout_after", f"this run has {str(later)!r}")
            case ColumnPass(holdout=holdout):
                self._admit_holdout(holdout)
            case CountScores(holdout=None, labelled=False):
                pass  # An explanation covers all the rows, and reads no outcome.
            case Scoring(holdout=holdout) | CountPairs(holdout=holdout) | OnGrid(holdout=float(holdout)):
                if analysis == "evaluate" and holdout is not None:
                    raise self._refusal("analyses", "this run would score only some of the rows")
                if analysis == "train" and not (facts.alone and holdout is None):
                    self._admit_holdout(holdout)
            case AddRows():
                self._admit_holdout(request.holdout)
                for name in "forget", "window":
                    if getattr(request, name) != getattr(study.following, name):
                        raise self._refusal(name, f"this run has {getattr(request, name)}")
            case Prepare():
                self._admit_problem(request)
            case Propose(planned=planned) if terms := study.privacy:
                if planned > rho_of(terms.epsilon, terms.delta) * ROUNDING:
                    raise self._refusal("epsilon", f"this run has {epsilon_of(planned, terms.delta):.3g}")
            case Deliver():
                self._delivered.add(study.part)

    def _admit_holdout(self, holdout: float | None) -> None:
        training = self._study.training
        if holdout != training.holdout:
            raise self._refusal(
                "holdout", f"this run has {'all rows scored' if holdout is None else holdout}"
            )
        if training.holdout_after and not self._site.facts.timed:
            raise self._refusal("holdout_after", "this run has not applied it")

    def _admit_problem(self, request: Prepare) -> None:
        training, switches, layer = self._study.training, self._study.switches, request.layer
        kind = "grown" if layer.rules is not None else "linear" if layer.is_linear else "random"
        if kind == "linear" and (switches.report or switches.leave_site_out):
            return  # The ordinary regression that these compare with.
        # A grown layer gives way to a random one where a site refuses growth.
        if kind not in {"random": ["random"], "linear": ["linear"]}.get(training.layer, ["grown", "random"]):
            raise self._refusal("layer", f"this run has a {kind} layer")
        if training.loss not in ("auto", request.loss):
            raise self._refusal("loss", f"this run has {request.loss}")
        if kind == "random" and layer.neurons > training.neurons:
            raise self._refusal("neurons", f"this run has {layer.neurons:,}")

    def _admit_partners(self, peers: Peers, analysis: Analysis) -> None:
        switches, here = self._study.switches, set(peers.everyone)
        lone = len(here) == 1 and self._policy.allow_by_site and analysis == "evaluate"
        most = switches.sites
        least = 1 if lone else switches.min_sites or most or 1
        if (switches.site and not here <= {*switches.site}) or not least <= len(here) <= (most or len(here)):
            raise self._refusal("site" if switches.site else "sites", f"this run has {listing(sorted(here))}")

    def _admit_schema(self, schema: Schema, analysis: Analysis) -> None:
        """A schema names its targets beside its options, and the site reads by both."""
        keys = _MEANING[analysis] if schema.targets else _READING
        self._admit_options(schema.options, keys)
        if schema.targets:
            self._admit_options(replace(schema.options, target=schema.targets, task=schema.task), keys)
        elif schema.options.weight and analysis != "describe":
            self._admit_options(schema.options, {"weight"})
        self._admit_features([feature.name for feature in schema.features], analysis)

    def _admit_options(self, options: ColumnOptions, keys: Iterable[str]) -> None:
        """Without a line for the task, a run infers it."""
        self._compare(settings_of(options), {*keys} - (set() if self._study.columns.task else {"task"}))

    def _admit_features(self, names: Iterable[str], analysis: Analysis) -> None:
        study = self._study
        ignored = set(map(canonical, study.columns.ignore))
        listed = study.rules.get("columns") and {
            *map(canonical, (*study.rules["columns"], *study.named_columns))
        }
        for name in names:
            if canonical(name) in ignored:
                raise self._refusal("ignore", f"this run uses {name!r}")
            if study.columns.why_unread(name) and analysis in (*TRAINING, "describe"):
                raise self._refusal("columns", f"this run uses {name!r}")
            if listed and canonical(name) not in listed:
                raise self._refusal("columns", f"this run uses {name!r}")

    def _compare(self, settings: dict[str, str], keys: set[str]) -> None:
        differing = [key for key in {**self._settings, **settings} if key in keys]
        differing = [key for key in differing if settings.get(key) != self._settings.get(key)]
        # A layer or a loss that nobody named follows from the other options, so those come first.
        differing.sort(key=lambda key: key in ("layer", "loss"))
        if differing:
            found = {
                key: f"this run has {settings.get(key, 'the default')[:300]}" for key in differing[:_SHOWN]
            }
            raise self._refused(" ".join(self._difference(key, text) for key, text in found.items()))

    def _refusal(self, key: str | None, found: str) -> PolicyError:
        return self._refused(self._difference(key, found) if key else f"But {found}.")

    def _difference(self, key: str, found: str) -> str:
        line = self._study.line(key)
        return f"Its {line}, and {found}." if line else f"It has no line for `{key[:40]}`, and {found}."

    def _refused(self, differences: str) -> PolicyError:
        return PolicyError(
            f"The site serves only the study {self._study.file}. {differences} "
            "Keep to that file, or have the site approve a new one."
        )
