"""Hosting one site for a coordinator elsewhere."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedelm.errors import require
from fedelm.events import Notice, Observer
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
from fedelm_sites.hosting.study import read_study
from fedelm_sites.overwriting import holds
from fedelm_sites.settings import files_and_deployment


def serve(
    data: Location,
    *,
    name: str | None = None,
    policy: Location | None = None,
    study: Location | None = None,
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
    appended rows. It keeps a stream's statistics, and its memory of earlier runs, in the folder `state`, by
    default `fedelm-state`. Given the file of a `study`, it serves that study alone.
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
            study=None if study is None else read_study(_absolute(study)),
            coordinator=deployment.address,
            memory=_absolute(state or "fedelm-state"),
            audit=None if audit is None else _absolute(audit),
            models=_absolute(models),
            state=_absolute(state or "fedelm-state") if follow else None,
        )
        check_name(config.name)
        require(
            not (study and (target or positive or dictionary)),
            "The study gives the target, its labels and the dictionary: leave those options out.",
        )
        if not (study or state or follow) and holds(path, _absolute("fedelm-state")):
            text = (
                "fedelm-state would lie among the data, so earlier runs are not remembered: give a --state."
            )
            observer(Notice(text, warning=True))
            config = replace(config, memory=None)
        require(dry_run or not target, "The coordinator chooses the target: here --target needs --dry-run.")
        require(target or not positive, "--positive names labels of the target: add --target.")
        Backend(deployment.device)
        require(dry_run or not write_dictionary, "--write-dictionary needs --dry-run.")
        require(dry_run or not (follow and dictionary), "With --follow, the coordinator gives --dictionary.")
        columns = from_keywords(ColumnOptions, {"target": target, "positive": positive})
        columns = replace(columns, dictionary=read_dictionary(dictionary) if dictionary else None)
        columns = config.study.columns if config.study else columns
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
            source = preflight.check_site(config, observer, columns).source
            check_budget(config, source, observer, opening=True)
        preflight.announce_study(config.on(deployment.engine), observer)
        with logging_to(observer):
            engines.named(deployment.engine).serve(config, deployment, observer)


def _absolute(path: Location) -> Path:
    return Path(path).expanduser().absolute()
