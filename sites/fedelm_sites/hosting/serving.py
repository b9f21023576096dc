"""Hosting one site for a coordinator elsewhere."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fedelm.errors import require
from fedelm.events import Notice, Observer
from fedelm.optim.backend import Backend
from fedelm.options.commands import ServeOptions
from fedelm.options.definition import filled
from fedelm.options.reading import given
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_sites import engines
from fedelm_sites.deployment import Deployment, Location
from fedelm_sites.hosting import preflight
from fedelm_sites.hosting.budget import check_budget
from fedelm_sites.hosting.config import SiteConfig, check_name, paths_of, resources_of, stem
from fedelm_sites.hosting.site_log import logging_to, warn
from fedelm_sites.hosting.study import read_study
from fedelm_sites.overwriting import holds
from fedelm_sites.settings import deployment_of


def serve(data: Location, *, observer: Observer | None = None, **options: Any) -> None:
    """Serve a file or folder as one site, run after run, as `fedelm serve-site` does.

        serve("ward.csv", address="10.0.0.1:6379", token_file="token", once=True)

    The options are named as the flags are: see `ServeOptions`, `FileOptions` and `Deployment`. With
    `dry_run`, the observer hears what the site would announce, with the classes of any `target`. A
    `dictionary` is checked before anything connects.
    """
    observer = observer or warn
    with engines.reporting_failure(None if options.get("dry_run") else options.get("engine"), observer):
        own = ColumnOptions.only("target", "positive", "dictionary")
        values = given(options, ServeOptions, own, FileOptions, Deployment)
        asked, deployment = filled(ServeOptions, values), deployment_of(values, "site")
        (path,) = paths_of([data])
        state = (asked.state or Path("fedelm-state")).absolute()
        config = SiteConfig(
            name=stem(path) if asked.name is None else asked.name,
            data=path,
            files=filled(FileOptions, values),
            resources=resources_of(deployment),
            served=True,
            policy=asked.policy and asked.policy.absolute(),
            study=read_study(asked.study.absolute()) if asked.study else None,
            coordinator=deployment.address,
            memory=state,
            audit=asked.audit and asked.audit.absolute(),
            models=asked.models.absolute(),
            state=state if asked.follow else None,
        )
        check_name(config.name)
        if not (asked.study or asked.state or asked.follow) and holds(path, state):
            text = (
                "fedelm-state would lie among the data, so earlier runs are not remembered: give a --state."
            )
            observer(Notice(text, warning=True))
            config = replace(config, memory=None)
        Backend(deployment.device)
        columns = filled(ColumnOptions, values)
        _check_columns(asked, columns)
        columns = config.study.columns if config.study else columns
        if asked.dry_run:
            preflight.preview(config, deployment, observer, columns, asked.write_dictionary)
            return
        require(
            deployment.engine != "inline", "--engine inline has no remote sites: choose ray, flight or mpi."
        )
        require(
            deployment.address or deployment.engine != "ray",
            "Give the coordinator's address, with --address HOST:PORT.",
        )
        if asked.follow:
            preflight.check_config(config)
        else:
            source = preflight.check_site(config, observer, columns).source
            check_budget(config, source, observer, opening=True)
        preflight.announce_study(config.on(deployment.engine), observer)
        with logging_to(observer):
            engines.named(deployment.engine).serve(config, deployment, observer)


def _check_columns(asked: ServeOptions, columns: ColumnOptions) -> None:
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
