"""Flat options, from keywords or a study's file, sorted into the dataclasses that carry them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedelm.errors import require
from fedelm.losses import check_loss
from fedelm.model.private import PrivacyOptions
from fedelm.options import SolverOptions, StreamOptions, TrainingOptions, training_options
from fedelm.options.commands import EvaluateOptions, FollowOptions, RunOptions
from fedelm.options.definition import filled
from fedelm.options.migration import migrated
from fedelm.options.reading import from_toml, given
from fedelm.spelling import flag
from fedelm.tables.locations import Server, located
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_sites.deployment import ONLY_FOR, Deployment, End
from fedelm_sites.privacy import check_private, take_privacy

STUDY_VERSION = 2

_TRAINING = (ColumnOptions, TrainingOptions, SolverOptions, FileOptions, Deployment, PrivacyOptions)


@dataclass(frozen=True)
class Settings:
    columns: ColumnOptions
    training: TrainingOptions
    files: FileOptions
    deployment: Deployment
    privacy: PrivacyOptions | None = None


def settings_from(values: dict[str, Any]) -> Settings:
    if privacy := take_privacy(values):
        check_private(values)
    files, deployment = filled(FileOptions, values), deployment_of(values, "coordinator")
    return Settings(filled(ColumnOptions, values), training_options(values), files, deployment, privacy)


def training_settings(options: Mapping[str, object]) -> Settings:
    """An option that is None keeps its default."""
    settings = settings_from(given(options, *_TRAINING))
    require(settings.columns.target, "Name the column to predict, with --target.")
    check_loss(settings.training)
    return settings


def deployment_of(values: Mapping[str, Any], end: End) -> Deployment:
    other: End = "site" if end == "coordinator" else "coordinator"
    for name in ONLY_FOR[other]:
        require(name not in values, f"{flag(name, values.get(name))} is the {other}'s option: give it there.")
    return filled(Deployment, values)


def study_options(path: Path, written: Mapping[str, Any], *, approved: bool = False) -> dict[str, Any]:
    """The options in a file for `--config` or `--study`, as keywords.

    A study that names no version has the first. Without a table [study], a file is a study only at a site
    that has `approved` it: to the coordinator it is a list of flags.
    """
    terms = written.get("study", {})
    require(
        isinstance(terms, dict),
        "`study` is a table: put the line [study] above its terms, after all the options.",
    )
    implied = 1 if approved or "study" in written else STUDY_VERSION
    version = terms.get("version", STUDY_VERSION if "analysis" in written else implied)
    require(
        version in range(1, STUDY_VERSION + 1),
        "It has a version that this fedelm does not know: correct it, or upgrade fedelm.",
    )
    keys = {key: value for key, value in written.items() if key not in ("study", "data", "analysis")}
    values = from_toml(
        keys, path.parent, *_TRAINING, StreamOptions, RunOptions, FollowOptions, EvaluateOptions
    )
    return migrated(values) if version == 1 else values


def data_in(path: Path, written: Mapping[str, Any]) -> list[Path | Server]:
    """The local sites that such a file names. A path starts at the file's folder."""
    data = written.get("data", [])
    texts = data if isinstance(data, list) else [data]
    require(
        all(isinstance(each, str) for each in texts), f"{path}: `data` lists a path or a URL for each site."
    )
    return [place if isinstance(place, Server) else path.parent / place for place in map(located, texts)]
