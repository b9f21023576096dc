"""Flat options, named as the flags are, sorted into the dataclasses that carry them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fedelm.errors import flag, require
from fedelm.keywords import filled, given
from fedelm.losses import check_loss
from fedelm.model.private import PrivacyOptions
from fedelm.options import SolverOptions, TrainingOptions, with_defaults
from fedelm.tables.dictionary import read_dictionary
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_sites.deployment import Deployment
from fedelm_sites.privacy import check_private, take_privacy

End = Literal["coordinator", "site"]

_ONLY_FOR: dict[End, tuple[str, ...]] = {
    "coordinator": ("sites", "site", "min_sites", "wait", "masking", "node_data", "authority"),
    "site": ("once", "enrolment"),
}


@dataclass(frozen=True)
class Settings:
    columns: ColumnOptions
    training: TrainingOptions
    files: FileOptions
    deployment: Deployment
    privacy: PrivacyOptions | None = None


def training_settings(options: Mapping[str, object]) -> Settings:
    """From keywords or a TOML file's keys. An option that is None keeps its default."""
    values = given(
        options, ColumnOptions, TrainingOptions, SolverOptions, FileOptions, Deployment, PrivacyOptions
    )
    if privacy := take_privacy(values):
        check_private(values)
    require(values.get("target"), "Name the column to predict, with --target.")
    if "dictionary" in values:
        values["dictionary"] = read_dictionary(values["dictionary"])
    values["solver"] = filled(SolverOptions, values)
    training = filled(TrainingOptions, with_defaults(values))
    check_loss(training)
    return Settings(
        filled(ColumnOptions, values),
        training,
        filled(FileOptions, values),
        _deployment(values, "coordinator"),
        privacy,
    )


def files_and_deployment(options: Mapping[str, object], end: End) -> tuple[FileOptions, Deployment]:
    """The options that remain when nothing is trained."""
    values = given(options, FileOptions, Deployment)
    return filled(FileOptions, values), _deployment(values, end)


def _deployment(values: dict[str, Any], end: End) -> Deployment:
    for owner, names in _ONLY_FOR.items():
        for name in names:
            require(
                owner == end or name not in values, f"{flag(name)} is the {owner}'s option: give it there."
            )
    deployment: Deployment = filled(Deployment, values)
    return deployment
