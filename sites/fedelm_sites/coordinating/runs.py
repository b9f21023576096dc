"""Describing, training, scoring and explaining across sites, on any engine."""

import tomllib
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fedelm.errors import require
from fedelm.events import Notice, Observer
from fedelm.federation.coordinator import training
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.private import cohort as private_cohort
from fedelm.federation.coordinator.private import scores as private_scores
from fedelm.federation.coordinator.private import training as private_training
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.review import Review, check_leaving_out
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.protocol.intent import Analysis, Intent, new_run, settings_of
from fedelm.model.findings import Cohort, Explanation
from fedelm.model.network import Model, load
from fedelm.model.private import PrivacyOptions
from fedelm.model.summary import Evaluation
from fedelm.options import TrainingOptions
from fedelm.options.definition import Group, by_name
from fedelm.options.reading import given
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm.tables.private.declared import declared_schema
from fedelm_sites import engines
from fedelm_sites.coordinating.connecting import connected
from fedelm_sites.coordinating.membership import Membership
from fedelm_sites.coordinating.session import Session
from fedelm_sites.deployment import Deployment, Location
from fedelm_sites.hosting.adapting import with_own_models
from fedelm_sites.hosting.config import Data, Frame, paths_among, sites_of
from fedelm_sites.hosting.site_log import warn
from fedelm_sites.hosting.study import read_study
from fedelm_sites.overwriting import check_model_path
from fedelm_sites.privacy import check_private
from fedelm_sites.settings import Settings, data_in, settings_from, training_settings

Where = str | Sequence[str] | None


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
    columns, asked, path = settings.columns, settings.training, None
    if destination:
        check_model_path(destination, paths)
        path = destination.with_name(f"{destination.name}.checkpoint")
    if privacy := settings.privacy:
        check_private({"resume": resume, "leave_site_out": leave_site_out})
        schema, intent = declared_schema(columns), Intent("train", settings_of(columns, asked, privacy))
        with connected(sites, settings, observer) as session:
            spender = session.spender(intent, schema, schema.options.group, privacy)
            model = private_training.fit(spender, observer, balanced=bool(asked.class_weight))
            if destination:
                model.save(destination)
        return model
    Scope(columns, asked.where, asked.holdout_after)  # It checks their form.
    require(
        path or not resume, "--resume reads the checkpoint beside the model: give the same --out as before."
    )
    checkpoint = Checkpoint(columns, asked, path, resume=resume)
    intent = Intent("train", settings_of(columns, checkpoint.progress.options, leave_site_out=leave_site_out))
    with connected(sites, settings, observer, destination) as session:
        model = _trained(session, checkpoint, intent, leave_site_out, findings)
        model = with_own_models(model, destination) if sites else model
        if destination:
            model.save(destination)
        checkpoint.remove()
    return model


def _trained(
    session: Session, checkpoint: Checkpoint, intent: Intent, leave_site_out: bool, findings: bool
) -> Model:
    """Train to the end, through any loss of a site that comes back."""
    progress, asked, observer = checkpoint.progress, checkpoint.progress.options, session.observer
    again = "repeat the command with --resume" if checkpoint.path else "train again"
    remedy = (
        f"The run has stopped. Bring the site back and {again}; "
        "or start a new run without that site, with one file fewer or a lower --sites."
    )

    def save() -> object:
        checkpoint.save(now=True)
        return len(progress.candidates), progress.settled is None

    def run(federation: Federation) -> Model:
        if leave_site_out:
            session.persist(lambda: check_leaving_out(federation))
        fit = partial(training.fit, federation, observer=observer, checkpoint=checkpoint)
        model = session.persist(lambda: fit(progress.columns, progress.options), remedy, on_loss=save)
        if not (leave_site_out or findings):
            return model
        checkpoint.save(now=True)
        review = Review(federation, model, asked, observer, leave_site_out, findings)
        return session.persist(review.finish, remedy, on_loss=lambda: len(review.scores))

    return Membership(session).train(run, checkpoint, intent)


def describe(
    data: Data | Frame = (), *, where: Where = None, observer: Observer | None = None, **options: Any
) -> Cohort:
    """The table of a cohort, as `fedelm describe` gives it. A `target` of classes divides it by outcome."""
    settings, observer = _inquiring(options, where, ColumnOptions), observer or warn
    columns, scope = settings.columns, Scope(settings.columns, settings.training.where)
    if privacy := settings.privacy:
        schema, intent = declared_schema(columns), Intent("describe", settings_of(columns, privacy))
        with connected(sites_of(data), settings, observer) as session:
            return private_cohort.describe(
                session.spender(intent, schema, columns.group, privacy), observer=observer
            )
    with connected(sites_of(data), settings, observer) as session:
        return session.ask(_intent("describe", scope), inquiries.describe, scope)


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
    own = options | {"group": group, "accept": accept}
    settings, observer = _inquiring(own, where, ColumnOptions.only("group", "accept")), observer or warn
    model = (model if isinstance(model, Model) else load(model)).at(horizon)
    model.check_threshold(threshold)
    model = model.accepting(settings.columns.accept)
    columns, parts = model.schema.options, {"by_site": by_site, "by": by, "against": against}
    scope = Scope(columns, settings.training.where)
    if privacy := settings.privacy:
        check_private(parts | {"derive": columns.derive, "duration": columns.duration})
        private_scores.check_model(model)
        unit = columns.group if group is None else settings.columns.group
        with connected(sites_of(data), settings, observer) as session:
            spender = session.spender(_intent("evaluate", scope, model, privacy), model.schema, unit, privacy)
            return private_scores.evaluate(spender, model, threshold, observer=observer)
    require(group is None, "Here --group says whom --epsilon protects: add that, or leave it out.")
    intent = _intent("evaluate", scope, model, by_site=by_site)
    with connected(sites_of(data), settings, observer) as session:
        return session.ask(
            intent, inquiries.evaluate, model, scope, threshold=threshold, findings=findings, **parts
        )


def explain(
    model: Model | Location,
    data: Data | Frame = (),
    *,
    where: Where = None,
    observer: Observer | None = None,
    **options: Any,
) -> Explanation:
    """Each column's importance and effect on these rows, which need no target."""
    settings = _inquiring(options, where)
    require(
        not settings.privacy, "An explanation cannot be private: leave out --epsilon, and give public rows."
    )
    model = model if isinstance(model, Model) else load(model)
    scope = Scope(model.schema.options, settings.training.where)
    with connected(sites_of(data), settings, observer or warn) as session:
        return session.ask(_intent("explain", scope, model), inquiries.explain, model, scope)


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
    settings = settings_from(study.options | given(options, FileOptions, Deployment))
    sites = sites_of(data) or sites_of(data_in(Path(config), tomllib.loads(study.text)))
    with connected(sites, settings, observer) as session:
        for part in study.parts:
            observer(Notice(f"Analysis {part.part}:"))
            intent, own = Intent(part.terms.analyses[0], part.settings, (), run, part.part), part.switches
            scope = Scope(part.columns, part.training.where)
            if part.trains:
                checkpoint = Checkpoint(part.columns, part.training)
                models[part.part] = _trained(
                    session, checkpoint, intent, own.leave_site_out, bool(own.report)
                )
                yield part.part, models[part.part]
            elif own.model:
                observer(Notice(f"Any of these rows that trained {own.model} flatter it.", warning=True))
                model = models[own.model].at(own.horizon)
                model.check_threshold(own.threshold)
                yield (
                    part.part,
                    session.ask(intent, inquiries.evaluate, model, scope, threshold=own.threshold),
                )
            else:
                yield part.part, session.ask(intent, inquiries.describe, scope)


def _intent(
    analysis: Analysis, scope: Scope, model: Model | None = None, *options: object, **switches: bool
) -> Intent:
    features = tuple(feature.name for feature in model.schema.features) if model else ()
    return Intent(analysis, settings_of(scope.columns, *options, where=scope.where, **switches), features)


def _inquiring(options: dict[str, Any], where: Where, *groups: Group) -> Settings:
    """For a call that trains nothing. Local sites stay in this process, unless an engine is named."""
    engines.divert_site_ranks(options.get("engine"))
    engine = options.get("engine") or ("ray" if options.get("address") else "inline")
    known = *groups, TrainingOptions.only("where"), FileOptions, Deployment, PrivacyOptions
    return settings_from(given(options | {"engine": engine, "where": where}, *known))
