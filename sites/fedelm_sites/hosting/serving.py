"""Hosting one site for a coordinator elsewhere."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

from fedelm.errors import require
from fedelm.events import Notice, Observer
from fedelm.federation.site.snapshot import open_snapshot
from fedelm.optim.backend import Backend
from fedelm.options.commands import ServeOptions
from fedelm.options.definition import filled
from fedelm.options.reading import given
from fedelm.tables.locations import Server
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm.tables.readers.sources import check_exists, open_source
from fedelm_sites import engines
from fedelm_sites.deployment import Deployment, Location
from fedelm_sites.hosting.briefing import preview
from fedelm_sites.hosting.budget import check_budget
from fedelm_sites.hosting.config import SiteConfig, check_name, lasting_sites, paths_among, resources_of
from fedelm_sites.hosting.lots import withdraw
from fedelm_sites.hosting.memory import Memory
from fedelm_sites.hosting.preflight import check_config, check_rows, conflicts
from fedelm_sites.hosting.site_log import logging_to, warn
from fedelm_sites.hosting.state import (
    default_state,
    keep_sample,
    migrate,
    named_folder,
    sample_of,
    site_folder,
)
from fedelm_sites.hosting.study import read_study
from fedelm_sites.overwriting import check_apart
from fedelm_sites.settings import deployment_of


def serve(data: Location | Server, *, observer: Observer | None = None, **options: Any) -> None:
    """Serve a file, a folder or a database as one site, run after run, as `fedelm serve-site` does.

        serve("ward.csv", address="10.0.0.1:6379", token_file="token", once=True)

    The options are named as the flags are: see `ServeOptions`, `FileOptions` and `Deployment`. With
    `dry_run`, the observer hears what the site would announce, with the classes of any `target`. A
    `dictionary` is checked before anything connects.
    """
    observer = observer or warn
    connecting = not (options.get("dry_run") or options.get("withdraw"))
    with engines.reporting_failure(options.get("engine") if connecting else None, observer):
        own = ColumnOptions.only("target", "positive", "dictionary", "accept")
        values = given(options, ServeOptions, own, FileOptions, Deployment)
        asked, deployment = filled(ServeOptions, values), deployment_of(values, "site")
        columns = filled(ColumnOptions, values)
        _check_options(asked, deployment, columns, connecting)
        (site,) = lasting_sites([data])
        config = replace(
            site,
            name=check_name(_name(site.name if asked.name is None else asked.name, deployment)),
            files=filled(FileOptions, values),
            resources=resources_of(deployment),
            served=True,
            policy=asked.policy and asked.policy.absolute(),
            study=read_study(asked.study.absolute()) if asked.study else None,
            coordinator=deployment.address,
            audit=asked.audit and asked.audit.absolute(),
            models=asked.models.absolute(),
        )
        config = _started(config, asked, deployment, columns, observer)
        if connecting:
            with logging_to(observer):
                engines.named(deployment.engine).serve(config, deployment, observer)


def _name(otherwise: str, deployment: Deployment) -> str:
    if deployment.enrolment:
        from fedelm_sites.engines.flight.enrolment import Credentials

        return Credentials.read(deployment.enrolment, "enrolment").name
    return otherwise


def _started(
    config: SiteConfig,
    asked: ServeOptions,
    deployment: Deployment,
    columns: ColumnOptions,
    observer: Observer,
) -> SiteConfig:
    """All that a site does before it connects, on one reading of its data. A dry run writes nothing."""
    one_pass = asked.follow and not (asked.dry_run or asked.withdraw)
    opened = cache(partial(open_source if one_pass else open_snapshot, config.table, config.files))
    state = (asked.state or default_state()).absolute()
    check_exists(*paths_among([config]))
    check_apart(state, paths_among([config]), "give another --state")
    if not (asked.state or asked.dry_run) and (old := migrate(state, config.name)):
        observer(Notice(f"Moved {old} into {state}, where this user's sites keep their state."))
    sample = sample_of(opened)
    folder = site_folder(state, config.name, sample)
    if folder != named_folder(state, config.name):
        text = f"These rows have been served under another name, so the site goes on with {folder}."
        observer(Notice(f"{text} If they are other people's, give another --state."))
    config = replace(config, memory=folder)
    distrust = _distrust(config, asked, deployment)
    if asked.dry_run:
        preview(replace(config, audit=None), opened(), deployment, observer, columns, asked.write_dictionary)
    else:
        keep_sample(folder, sample)
        if asked.withdraw:
            observer(Notice(withdraw(Memory(folder), opened())))
            return config
        require(not distrust, distrust)
        check_config(config := replace(config, state=state if asked.follow else None))
        if not asked.follow:  # Such a site may have no rows yet, and sets bad files aside.
            check_rows(config, opened(), observer, columns)
            check_budget(config, opened(), observer, opening=True)
        if config.study:
            observer(Notice(f"This site serves only the study {config.study.name}."))
    for text in filter(None, (*conflicts(config), distrust)):
        observer(Notice(text, warning=True))
    return config


def _distrust(config: SiteConfig, asked: ServeOptions, deployment: Deployment) -> str:
    policy, engine = config.rules(), {"ray": "Ray", "mpi": "MPI"}.get(deployment.engine)
    promise = "a study" if config.study else "a privacy budget" if policy and policy.total_epsilon else None
    if asked.trust_members or not (engine and promise):
        return ""
    return (
        f"On {engine} every member can read this site's files, so {promise} cannot be enforced. "
        "Use --engine flight or, if the site trusts them all, add --trust-members."
    )


def _check_options(
    asked: ServeOptions, deployment: Deployment, columns: ColumnOptions, connecting: bool
) -> None:
    Backend(deployment.device)
    require(not (asked.dry_run and asked.withdraw), "--dry-run changes nothing: give --withdraw alone.")
    if connecting:
        require(
            deployment.engine != "inline", "--engine inline has no remote sites: choose ray, flight or mpi."
        )
        require(
            deployment.address or deployment.engine != "ray",
            "Give the coordinator's address, with --address HOST:PORT.",
        )
    require(
        not asked.study or columns == ColumnOptions(),
        "The study gives the target, its labels and the dictionary: leave those options out.",
    )
    require(columns.target or not columns.positive, "--positive names labels of the target: add --target.")
    if not asked.dry_run:
        require(not columns.target, "The coordinator chooses the target: here --target needs --dry-run.")
        require(not asked.write_dictionary, "--write-dictionary needs --dry-run.")
        require(
            not (asked.follow and columns.dictionary), "With --follow, the coordinator gives --dictionary."
        )
