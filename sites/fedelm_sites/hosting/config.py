"""What it takes to open a site, and one such `SiteConfig` for each local file or folder."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from fedelm.errors import InputError, require
from fedelm.federation.site.row_pass import Resources
from fedelm.tables.locations import Server, is_database, located
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.edits import for_file
from fedelm.tables.readers.sources import name_of
from fedelm.tables.readers.typed import arrow_table
from fedelm_sites.deployment import Deployment, Location
from fedelm_sites.hosting.policy import Policy, read_policy
from fedelm_sites.hosting.state import BUDGET_FILE
from fedelm_sites.hosting.study import Study
from fedelm_sites.overwriting import overlapping

Data = Location | Server | Iterable[Location | Server]
Frame = Any
"""An Arrow table, or a pandas or Polars frame."""

MAX_NAME_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class SiteConfig:
    """All that it takes to open one site. It is plain data, so an engine can hand it to another process."""

    name: str
    data: Path
    frame: Frame = None
    """For a site that has no file, its rows as an Arrow table, or its `Server`. `data` then only names it."""
    files: FileOptions = field(default_factory=FileOptions)
    resources: Resources = field(default_factory=Resources)
    served: bool = False
    """Whether `serve-site` hosts it. Files handed to `coordinate` are the user's own, and have no rules."""
    policy: Path | None = None
    study: Study | None = None
    """The only one that the site serves."""
    audit: Path | None = None
    coordinator: str | None = None
    """Its address, for the audit log."""
    memory: Path | None = None
    """A served site's own folder, in which it remembers its earlier runs and its budget."""
    models: Path | None = None
    """The folder in which the site keeps each model that it receives."""
    out: Path | None = None
    """For a local file, where the shared model will be written. The site's own goes beside it."""
    state: Path | None = None
    """Given this folder, the site follows its data as it grows, and stores a stream's statistics there."""
    defaults: Policy = field(default_factory=Policy)
    """A served site's rules, where its policy file is silent."""

    @property
    def table(self) -> object:
        return self.data if self.frame is None else self.frame

    def rules(self) -> Policy | None:
        """A budget that the site has once been under holds until a policy sets another."""
        defaults = self.defaults
        if self.memory and (self.memory / BUDGET_FILE).exists():
            defaults = read_policy(self.memory / BUDGET_FILE, defaults)
        if self.study:
            return self.study.policy(self.policy, defaults)
        if self.policy:
            return read_policy(self.policy, defaults)
        return defaults if self.served else None


def sites_of(data: Any) -> list[SiteConfig]:
    """One for each path, URL or frame. A dictionary of them names the sites."""
    named = isinstance(data, dict) and data and all(map(_is_whole_table, data.values()))
    single = isinstance(data, str | dict) or hasattr(data, "columns") or not isinstance(data, Iterable)
    tables = list(map(_table, data.values() if named else [data] if single else data))
    labels = [label_of(table, number) for number, table in enumerate(tables, 1)]
    names = [check_name(str(name)) for name in data] if named else _names(labels)
    return [
        SiteConfig(name=name, data=label, frame=None if table is label else table)
        for name, label, table in zip(names, labels, tables, strict=True)
    ]


def _is_whole_table(value: object) -> bool:
    return isinstance(value, str | os.PathLike | dict | Server) or hasattr(value, "columns")


def _table(item: object) -> Path | Frame:
    if isinstance(item, Server):
        return item
    return located(item) if isinstance(item, str | os.PathLike) else arrow_table(item)


def paths_among(sites: Iterable[SiteConfig]) -> list[Path]:
    return [site.data for site in sites if site.frame is None]


def lasting_sites(data: Data) -> list[SiteConfig]:
    sites = sites_of(data)
    require(
        all(isinstance(site.table, Path | Server) for site in sites),
        "Here a site's data is a path or a database. Only train and evaluate take a table in memory.",
    )
    return sites


def local_sites(sites: Sequence[SiteConfig], files: FileOptions, deployment: Deployment) -> list[SiteConfig]:
    """The sites with their options, once it is clear that no rows would count twice."""
    if pair := overlapping(paths_among(sites)):
        raise InputError(f"{pair[0]} and {pair[1]} would count the same rows twice: leave one out.")
    servers = [site.table for site in sites if isinstance(site.table, Server)]
    require(len(set(servers)) == len(servers), "A URL is given twice, and would count the same rows twice.")
    # Beside a database, a file does not take its query.
    plain = replace(files, query=None) if any(is_database(site.table) for site in sites) else files

    def options(site: SiteConfig) -> FileOptions:
        own = files if is_database(site.table) else plain
        return own if site.frame is None else for_file(own, site.name)

    return [replace(site, files=options(site), resources=resources_of(deployment)) for site in sites]


def label_of(table: Path | Frame, number: int = 1) -> Path:
    if isinstance(table, Path):
        return table
    return Path(table.name if isinstance(table, Server) else f"table{number}")


def resources_of(deployment: Deployment) -> Resources:
    return Resources(device=deployment.device, cache_bytes=deployment.cache_mb * 2**20)


def _stem(path: Path) -> str:
    name = name_of(path)
    return (name if path.is_dir() else Path(name.removesuffix(".gz").removesuffix(".zip")).stem) or "site"


def check_name(name: str) -> str:
    require(
        name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH,
        f"A site's name is 1 to {MAX_NAME_LENGTH} printable characters: give another --name.",
    )
    return name


def _names(paths: Sequence[Path]) -> list[str]:
    """The stem where that is unique, then with the folder or the suffix, and at last with a number."""
    choices = [
        (_stem(path), f"{path.absolute().parent.name}/{_stem(path)}", path.name, f"{_stem(path)} ({number})")
        for number, path in enumerate(paths, 1)
    ]
    uses = Counter(name for names in choices for name in set(names))
    return [next((name for name in names if uses[name] == 1), names[-1]) for names in choices]
