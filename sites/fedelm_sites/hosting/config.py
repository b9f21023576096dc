"""What it takes to open a site, and one such `SiteConfig` for each local file or folder."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedelm.errors import InputError, require
from fedelm.federation.site.row_pass import Resources
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.edits import for_file
from fedelm.tables.readers.sources import name_of
from fedelm.tables.readers.typed import arrow_table
from fedelm_sites.deployment import Deployment, Location
from fedelm_sites.hosting.policy import Policy, read_policy
from fedelm_sites.hosting.state import BUDGET_FILE
from fedelm_sites.hosting.study import Study
from fedelm_sites.overwriting import overlapping

Data = Location | Iterable[Location]
Frame = Any
"""An Arrow table, or a pandas or Polars frame."""

MAX_NAME_LENGTH = 100


@dataclass(frozen=True, kw_only=True)
class SiteConfig:
    """All that it takes to open one site. It is plain data, so an engine can hand it to another process."""

    name: str
    data: Path
    frame: Frame = None
    """The rows themselves, as an Arrow table, for a site that has no file. `data` then only names it."""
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


def sites_of(data: Any) -> list[Path | Frame]:
    """Each site's path, or its rows as an Arrow table."""
    single = isinstance(data, str | dict) or hasattr(data, "columns") or not isinstance(data, Iterable)
    items = [data] if single else list(data)
    return [
        Path(item).expanduser() if isinstance(item, str | os.PathLike) else arrow_table(item)
        for item in items
    ]


def paths_among(sites: Iterable[Path | Frame]) -> list[Path]:
    return [site for site in sites if isinstance(site, Path)]


def paths_of(data: Data) -> list[Path]:
    paths = paths_among(sites := sites_of(data))
    require(
        len(paths) == len(sites),
        "Here a site's data is the path of a file or folder. Only train and evaluate take a table in memory.",
    )
    return paths


def local_sites(
    sites: Sequence[Path | Frame], files: FileOptions, deployment: Deployment
) -> list[SiteConfig]:
    if pair := overlapping(paths_among(sites)):
        raise InputError(f"{pair[0]} and {pair[1]} would count the same rows twice: leave one out.")
    labels = [site if isinstance(site, Path) else Path(f"table{n}") for n, site in enumerate(sites, 1)]
    return [
        SiteConfig(
            name=name,
            data=label,
            frame=None if site is label else site,
            files=files if site is label else for_file(files, label.name),
            resources=resources_of(deployment),
        )
        for name, label, site in zip(_names(labels), labels, sites, strict=True)
    ]


def resources_of(deployment: Deployment) -> Resources:
    return Resources(device=deployment.device, cache_bytes=deployment.cache_mb * 2**20)


def stem(path: Path) -> str:
    name = name_of(path)
    return (name if path.is_dir() else Path(name.removesuffix(".gz").removesuffix(".zip")).stem) or "site"


def check_name(name: str) -> None:
    require(
        name.strip() and name.isprintable() and len(name) <= MAX_NAME_LENGTH,
        f"A site's name is 1 to {MAX_NAME_LENGTH} printable characters: give another --name.",
    )


def _names(paths: Sequence[Path]) -> list[str]:
    """The stem where that is unique, then with the folder or the suffix, and at last with a number."""
    choices = [
        (stem(path), f"{path.absolute().parent.name}/{stem(path)}", path.name, f"{stem(path)} ({number})")
        for number, path in enumerate(paths, 1)
    ]
    uses = Counter(name for names in choices for name in set(names))
    return [next((name for name in names if uses[name] == 1), names[-1]) for names in choices]
