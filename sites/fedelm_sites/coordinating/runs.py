"""Describing, training, scoring and explaining across sites, on any engine."""

import tomllib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fedelm.errors import require
from fedelm.events import Notice, Observer
from fedelm.federation.coordinator import training
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.private import cohort as private_cohort
from fedelm.federation.coordinator.private import scores as private_scores
from fedelm.federation.coordinator.private import training as private_training
from fedelm.federation.coordinator.private.spending import Spender
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.review import Review, check_leaving_out
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.protocol.intent import Analysis, Intent, new_run, settings_of
from fedelm.model.findings import Cohort, Explanation
from fedelm.model.network import Model, load
from fedelm.model.private import PrivacyOptions
from fedelm.model.summary import Evaluation
from fedelm.options import TrainingOptions
from fedelm.options.definition import by_name, filled
from fedelm.options.reading import from_keywords, given
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm.tables.private.declared import declared_schema
from fedelm.tables.schema import Schema
from fedelm_sites import engines
from fedelm_sites.coordinating.connecting import connected
from fedelm_sites.coordinating.membership import Membership
from fedelm_sites.coordinating.rejoining import Rejoining
from fedelm_sites.deployment import Deployment, Location
from fedelm_sites.hosting.adapting import with_own_models
from fedelm_sites.hosting.config import Data, Frame, SiteConfig, paths_among, sites_of
from fedelm_sites.hosting.site_log import warn
from fedelm_sites.hosting.study import read_study
from fedelm_sites.overwriting import check_model_path
from fedelm_sites.privacy import check_private, take_privacy
from fedelm_sites.settings import Settings, data_in, deployment_of, training_settings

T = TypeVar("T")
Where = str | Sequence[str] | None

_ASK_AGAIN = "Bring it back and try again, or do without it."
_PAID = "What the sites have answered stays spent. Bring it back and start again, or do without it."


def train(
    data: Data | Frame = (),
    *,
    target: str | Sequence[str],
    out: Location | None = None,
    resume: bool = False,
    leave_site_out: bool = False,
    findings: bool = False,
    observer: Observer | None = None,
    **options: Any,
) -> Model:
    """Train one model across sites, as `fedelm coordinate` does.

        model = train(["a.csv", "b.csv"], target="y", neurons=500, out="model.parquet")
        model = train(address="10.0.0.1:6379", sites=3, target="y")

    Each path or frame in `data` is one site. The options are named as the flags are: see `ColumnOptions`,
    `FileOptions`, `TrainingOptions`, `SolverOptions` and `Deployment`. Given `out`, the model is saved there,
    and a run that fails leaves a checkpoint beside it for `resume`. The observer hears `fedelm.events`;
    without one, warnings are issued as `FitWarning`. A site that does clearly better with a model of its own
    writes that beside `out`: see `summary.own_models`.

    `leave_site_out` fills `summary.site_validation`. `findings` gathers what `--report` does into
    `summary.findings`: the cohort, the explanation, and the scores of an ordinary regression.

    With `epsilon` and a `dictionary`, the run is differentially private (see `PrivacyOptions`), and has no
    findings.
    """
    observer = observer or warn
    engines.divert_site_ranks(options.get("engine"))
    sites, destination = sites_of(data), None if out is None else Path(out).expanduser()
    paths = paths_among(sites)
    if len(paths) < len(sites):
        options["engine"] = options.get("engine") or "inline"
    settings = training_settings({"target": target, **options})
    if settings.privacy:
        check_private({"resume": resume, "leave_site_out": leave_site_out})
        return _train_privately(sites, settings, settings.privacy, destination, observer)
    Scope(settings.columns, settings.training.where, settings.training.holdout_after)  # It checks their form.
    checkpoint = _checkpoint(settings, paths, destination, resume)
    asked = checkpoint.progress.options
    intent = Intent("train", settings_of(settings.columns, asked, leave_site_out=leave_site_out))
    with connected(sites, settings.files, settings.deployment, observer, out=destination) as connection:
        rejoining = Rejoining(connection, settings.deployment, observer)
        model = _trained(rejoining, checkpoint, intent, leave_site_out, findings)
        model = with_own_models(model, destination) if sites else model
        if destination:
            model.save(destination)
        checkpoint.remove()
    return model


def _trained(
    rejoining: Rejoining, checkpoint: Checkpoint, intent: Intent, leave_site_out: bool, findings: bool
) -> Model:
    asked = checkpoint.progress.options

    def run(federation: Federation) -> Model:
        if leave_site_out:
            rejoining.persist(lambda: check_leaving_out(federation), _ASK_AGAIN)
        model = _fit(federation, rejoining, checkpoint)
        if not (leave_site_out or findings):
            return model
        checkpoint.save(now=True)
        review = Review(federation, model, asked, rejoining.observer, leave_site_out, findings)
        return rejoining.persist(review.finish, _stopped(checkpoint), on_loss=lambda: len(review.scores))

    return Membership(rejoining).train(run, checkpoint, intent)


def _train_privately(
    sites: list[SiteConfig],
    settings: Settings,
    privacy: PrivacyOptions,
    out: Path | None,
    observer: Observer,
) -> Model:
    schema = declared_schema(settings.columns)
    if out:
        check_model_path(out, paths_among(sites))
    with connected(sites, settings.files, settings.deployment, observer) as connection:
        intent = Intent("train", settings_of(settings.columns, settings.training, privacy))
        unit = schema.options.group
        spender = _spender(connection, settings.deployment, observer, intent, schema, unit, privacy)
        model = private_training.fit(spender, observer, balanced=bool(settings.training.class_weight))
        if out:
            model.save(out)
    return model


def _spender(
    connection: engines.Connection,
    deployment: Deployment,
    observer: Observer,
    intent: Intent,
    schema: Schema,
    unit: tuple[str, ...],
    privacy: PrivacyOptions,
) -> Spender:
    """It repeats only the request that a lost site missed: starting over would spend the budget twice."""
    persist = partial(Rejoining(connection, deployment, observer).persist, remedy=_PAID)
    federation = Federation(connection, masked=deployment.masking, intent=intent)
    return Spender(federation, schema, unit, privacy, persist)


def describe(
    data: Data | Frame = (), *, where: Where = None, observer: Observer | None = None, **options: Any
) -> Cohort:
    """The table of a cohort, as `fedelm describe` gives it. A `target` of classes divides it by outcome."""
    named = {name: options.pop(name, None) for name in ColumnOptions.OPTIONS}
    sites, columns = _Sites(data, observer or warn, options), from_keywords(ColumnOptions, named)
    if sites.privacy:
        check_private(named | {"where": where})
        intent = Intent("describe", settings_of(columns, sites.privacy))
        return sites.spend(intent, private_cohort.describe, declared_schema(columns), columns.group)
    scope = _scope(columns, where)
    return sites.ask(_intent("describe", scope), inquiries.describe, scope)


def evaluate(
    model: Model | Location,
    data: Data | Frame = (),
    *,
    where: Where = None,
    threshold: float | None = None,
    horizon: float | None = None,
    by_site: bool = False,
    by: str | None = None,
    against: str | None = None,
    group: str | Sequence[str] | None = None,
    accept: str | Sequence[str] = (),
    findings: bool = False,
    observer: Observer | None = None,
    **options: Any,
) -> Evaluation:
    """Score a model on the rows of files and frames or, with `address` and `sites`, remote sites.

    `findings` also gathers these rows' cohort and the model's explanation on them, as `--report` does.
    With `epsilon` the scores are private, and there are no findings. They protect each `group`, by default
    that of the model's training.
    """
    sites = _Sites(data, observer or warn, options)
    model = model if isinstance(model, Model) else load(model)
    model = model.at(horizon)
    model.check_threshold(threshold)
    model = model.accepting(from_keywords(ColumnOptions, {"accept": accept}).accept)
    if sites.privacy:
        check_private(
            {
                "where": where,
                "by_site": by_site,
                "by": by,
                "against": against,
                "derive": model.schema.options.derive,
                "duration": model.schema.options.duration,
            }
        )
        private_scores.check_model(model)
        named = from_keywords(ColumnOptions, {"group": group}).group
        unit = model.schema.options.group if group is None else named
        intent = _intent("evaluate", Scope(model.schema.options), model, sites.privacy)
        return sites.spend(intent, private_scores.evaluate, model.schema, unit, model, threshold)
    require(group is None, "Here --group says whom --epsilon protects: add that, or leave it out.")
    scores = partial(
        inquiries.evaluate, threshold=threshold, by_site=by_site, by=by, against=against, findings=findings
    )
    scope = _scope(model.schema.options, where)
    return sites.ask(_intent("evaluate", scope, model, by_site=by_site), scores, model, scope)


def explain(
    model: Model | Location,
    data: Data | Frame = (),
    *,
    where: Where = None,
    observer: Observer | None = None,
    **options: Any,
) -> Explanation:
    """Each column's importance and effect on these rows, which need no target."""
    sites = _Sites(data, observer or warn, options)
    require(not sites.privacy, "An explanation cannot be private: leave out --epsilon, and give public rows.")
    model = model if isinstance(model, Model) else load(model)
    scope = _scope(model.schema.options, where)
    return sites.ask(_intent("explain", scope, model), inquiries.explain, model, scope)


def run_study(
    config: Location, data: Data | Frame = (), *, observer: Observer = warn, **options: Any
) -> Iterator[tuple[str, Any]]:
    """Yield each `[analysis.NAME]` of the file by its name: a `Model`, a `Cohort` or an `Evaluation`.

    They are one run, on one connection. The options say only where the sites are, and how to read files.
    """
    study, run, models = read_study(Path(config)), new_run(), dict[str, Model]()
    require(study.parts, f"{config} has no table [analysis.NAME]: add one.")
    for name in options.keys() - by_name(FileOptions, Deployment):
        require(options.pop(name) == study.options.get(name), f"Set `{name}` in {config} instead.")
    values = study.options | given(options, FileOptions, Deployment)
    deployment = deployment_of(values, "coordinator")
    sites = sites_of(data) or sites_of(data_in(Path(config), tomllib.loads(study.text)))
    with connected(sites, filled(FileOptions, values), deployment, observer) as connection:
        rejoining = Rejoining(connection, deployment, observer)
        for part in study.parts:
            observer(Notice(f"Analysis {part.part}:"))
            intent, own = Intent(part.terms.analyses[0], part.settings, (), run, part.part), part.switches
            if part.trains:
                checkpoint = Checkpoint(part.columns, part.training)
                model = _trained(rejoining, checkpoint, intent, own.leave_site_out, bool(own.report))
                yield part.part, models.setdefault(part.part, model)
                continue
            federation = Federation(connection, masked=deployment.masking, intent=intent)
            ask: partial[Any] = partial(inquiries.describe, federation)
            if own.model:
                observer(Notice(f"Any of these rows that trained {own.model} flatter it.", warning=True))
                model = models[own.model].at(own.horizon)
                model.check_threshold(own.threshold)
                ask = partial(inquiries.evaluate, federation, model, threshold=own.threshold)
            ask = partial(ask, Scope(part.columns, part.training.where), observer=observer)
            yield part.part, rejoining.persist(ask, _ASK_AGAIN)


def _intent(
    analysis: Analysis, scope: Scope, model: Model | None = None, *options: object, **switches: bool
) -> Intent:
    features = tuple(feature.name for feature in model.schema.features) if model else ()
    return Intent(analysis, settings_of(scope.columns, *options, where=scope.where, **switches), features)


def _scope(columns: ColumnOptions, where: Where) -> Scope:
    return Scope(columns, from_keywords(TrainingOptions, {"where": where}).where)


class _Sites:
    """Those of a call that trains nothing. Local ones stay in this process, unless an engine is named."""

    def __init__(self, data: Data | Frame, observer: Observer, options: dict[str, Any]) -> None:
        engines.divert_site_ranks(options.get("engine"))
        engine = options.get("engine") or ("ray" if options.get("address") else "inline")
        self.privacy = take_privacy(options)
        values = given(options | {"engine": engine}, FileOptions, Deployment)
        self._files, self._deployment = filled(FileOptions, values), deployment_of(values, "coordinator")
        self._data, self._observer = data, observer

    def ask(self, intent: Intent, inquiry: Callable[..., T], *arguments: object) -> T:
        with connected(sites_of(self._data), self._files, self._deployment, self._observer) as connection:
            federation = Federation(connection, masked=self._deployment.masking, intent=intent)
            return Rejoining(connection, self._deployment, self._observer).persist(
                lambda: inquiry(federation, *arguments, observer=self._observer), _ASK_AGAIN
            )

    def spend(
        self,
        intent: Intent,
        inquiry: Callable[..., T],
        schema: Schema,
        unit: tuple[str, ...],
        *arguments: object,
    ) -> T:
        assert self.privacy
        with connected(sites_of(self._data), self._files, self._deployment, self._observer) as connection:
            spender = _spender(
                connection, self._deployment, self._observer, intent, schema, unit, self.privacy
            )
            return inquiry(spender, *arguments, observer=self._observer)


def _checkpoint(settings: Settings, paths: list[Path], out: Path | None, resume: bool) -> Checkpoint:
    if out is None:
        require(not resume, "--resume reads the checkpoint beside the model: give the same --out as before.")
        return Checkpoint(settings.columns, settings.training)
    check_model_path(out, paths)
    path = out.with_name(f"{out.name}.checkpoint")
    return Checkpoint(settings.columns, settings.training, path, resume=resume)


def _stopped(checkpoint: Checkpoint) -> str:
    again = "repeat the command with --resume" if checkpoint.path else "train again"
    return (
        f"The run has stopped. Bring the site back and {again}; "
        "or start a new run without that site, with one file fewer or a lower --sites."
    )


def _fit(federation: Federation, rejoining: Rejoining, checkpoint: Checkpoint) -> Model:
    """Train to the end, through any loss of a site that comes back."""
    progress, observer = checkpoint.progress, rejoining.observer

    def save() -> object:
        checkpoint.save(now=True)
        return len(progress.candidates), progress.settled is None

    return rejoining.persist(
        lambda: training.fit(
            federation, progress.columns, progress.options, observer=observer, checkpoint=checkpoint
        ),
        _stopped(checkpoint),
        on_loss=save,
    )
