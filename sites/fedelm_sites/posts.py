"""One site for each local file or folder."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from fedelm.errors import InputError, require
from fedelm.federation.row_pass import Resources
from fedelm.tables.options import FileOptions
from fedelm_sites.deployment import Deployment
from fedelm_sites.host import Post
from fedelm_sites.overwriting import holds

Location = str | os.PathLike[str]
Data = Location | Iterable[Location]

MAX_NAME_LENGTH = 100


def paths_of(data: Data) -> list[Path]:
    several = isinstance(data, Iterable) and not isinstance(data, str) and not hasattr(data, "columns")
    items = list(data) if several and isinstance(data, Iterable) else [data]
    paths = [Path(item).expanduser() for item in items if isinstance(item, str | os.PathLike)]
    require(
        len(paths) == len(items),
        "A site's data is the path of a file or folder. "
        "For a table in memory, use fedelm.ELMClassifier or fedelm.ELMRegressor.",
    )
    return paths


def local_posts(paths: Sequence[Path], files: FileOptions, deployment: Deployment) -> list[Post]:
    for index, path in enumerate(paths):
        for other in paths[:index]:
            if holds(other, path) or holds(path, other):
                raise InputError(f"{other} and {path} would count the same rows twice: leave one out.")
    return [
        Post(name=name, data=path, files=files, resources=resources_of(deployment))
        for name, path in zip(_names(paths), paths, strict=True)
    ]


def resources_of(deployment: Deployment) -> Resources:
    return Resources(device=deployment.device, cache_bytes=deployment.cache_mb * 2**20)


def stem(path: Path) -> str:
    whole = Path(os.path.normpath(path.absolute()))
    return (whole.name if whole.is_dir() else Path(whole.name.removesuffix(".gz")).stem) or "site"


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
