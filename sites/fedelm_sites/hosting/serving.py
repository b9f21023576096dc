"""Hosting one site for a coordinator elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedelm.errors import require
from fedelm.events import Observer
from fedelm.keywords import from_keywords
from fedelm.optim.backend import Backend
from fedelm.tables.dictionary import read_dictionary
from fedelm.tables.options import ColumnOptions
from fedelm_sites import engines
from fedelm_sites.deployment import Location
from fedelm_sites.hosting import preflight
from fedelm_sites.hosting.budget import check_budget
from fedelm_sites.hosting.config import SiteConfig, check_name, paths_of, resources_of, stem
from fedelm_sites.hosting.site_log import logging_to, warn
from fedelm_sites.settings import files_and_deployment


def serve(
    data: Location,
    *,
    name: str | None = None,
    policy: Location | None = None,
    audit: Location | None = None,
    models: Location = "fedelm-models",
    follow: bool = False,
    state: Location | None = None,
    dry_run: bool = False,
    target: str | Sequence[str] = (),
    positive: Sequence[object] = (),
    dictionary: Location | Mapping[str, Any] | None = None,
    write_dictionary: Location | None = None,
    observer: Observer | None = None,
    **options: Any,
) -> None:
    """Serve a file or folder as one site, run after run, as `fedelm serve-site` does.

        serve("ward.csv", address="10.0.0.1:6379", token_file="token", once=True)

    The options are named as the flags are: see `FileOptions` and `Deployment`. The site keeps each finished
    model in the folder `models`. With `dry_run`, the observer hears what the site would announce, with the
    classes of a `target` if one is given, and nothing is sent. With `follow`, the site takes in new files and
    appended rows, and stores a stream's statistics in the folder `state`, by default `fedelm-state`.
    A `dictionary` is checked before anything connects, and a dry run can `write_dictionary`.
    """
    observer = observer or warn
    with engines.reporting_failure(None if dry_run else options.get("engine"), observer):
        files, deployment = files_and_deployment(options, "site")
        (path,) = paths_of([data])
        config = SiteConfig(
            name=stem(path) if name is None else name,
            data=path,
            files=files,
            resources=resources_of(deployment),
            served=True,
            policy=None if policy is None else _absolute(policy),
            audit=None if audit is None else _absolute(audit),
            models=_absolute(models),
            state=_absolute(state or "fedelm-state") if follow else None,
        )
        check_name(config.name)
        require(follow or state is None, "--state is for a stream: add --follow, or leave it out.")
        require(dry_run or not target, "The coordinator chooses the target: here --target needs --dry-run.")
        require(target or not positive, "--positive names labels of the target: add --target.")
        Backend(deployment.device)
        require(dry_run or not write_dictionary, "--write-dictionary needs --dry-run.")
        require(dry_run or not (follow and dictionary), "With --follow, the coordinator gives --dictionary.")
        columns = from_keywords(ColumnOptions, {"target": target, "positive": positive})
        columns = replace(columns, dictionary=read_dictionary(dictionary) if dictionary else None)
        if dry_run:
            draft = Path(write_dictionary).expanduser() if write_dictionary else None
            preflight.preview(config, deployment, observer, columns, draft)
            return
        require(
            deployment.engine != "inline", "--engine inline has no remote sites: choose ray, flight or mpi."
        )
        require(
            deployment.address or deployment.engine != "ray",
            "Give the coordinator's address, with --address HOST:PORT.",
        )
        if follow:
            preflight.check_config(config)
        else:
            check_budget(
                config, preflight.check_site(config, observer, columns).source, observer, opening=True
            )
        with logging_to(observer):
            engines.named(deployment.engine).serve(config, deployment, observer)


def _absolute(path: Location) -> Path:
    return Path(path).expanduser().absolute()
