"""Checking, before any work, that what a run writes will harm no data."""

from collections.abc import Iterable
from pathlib import Path

from fedelm.errors import InputError, require
from fedelm.formats.storage import check_writable
from fedelm.tables.readers.formats import FORMATS
from fedelm.tables.readers.sources import listed, open_source


def holds(data: Path, path: Path) -> bool:
    """Whether the path is that file, or lies in that folder."""
    same = data.exists() and path.exists() and data.samefile(path)
    return same or path.resolve().is_relative_to(data.resolve())


def overlapping(paths: Iterable[Path]) -> tuple[Path, Path] | None:
    """The first two of which one `holds` the other. The time is linear in their number."""
    owners: dict[object, Path] = {}
    within: dict[Path, Path] = {}
    for path in paths:
        place = path.resolve()
        names: list[object] = [place]
        if path.exists():
            names.append((path.stat().st_dev, path.stat().st_ino))
        earlier = (*map(owners.get, (*names, *place.parents)), within.get(place))
        if other := next(filter(None, earlier), None):
            return other, path
        owners |= dict.fromkeys(names, path)
        within |= dict.fromkeys(place.parents, path)
    return None


def check_apart(written: Path, inputs: Iterable[Path], remedy: str = "write elsewhere") -> None:
    """Refuse a path that is an input under any name, or that lies in an input folder."""
    for path in inputs:
        if written.is_file():
            files = listed(path).tables
            require(
                not any(holds(file, written) for file in files),
                f"{written} is an input of this command, and would be lost: {remedy}.",
            )
        require(not holds(path, written), f"{written} lies in the data folder {path}: {remedy}.")


def check_not_a_table(path: Path) -> None:
    """`--out a.csv b.csv` and `--report *.csv` are easy slips, and would replace the first site's data."""
    if path.is_file() and path.suffix.lower() in FORMATS:
        try:
            table = "output_weights" not in open_source(path).columns
        except InputError:
            table = FORMATS[path.suffix.lower()] != "Parquet"
        require(not table, f"{path} holds a table, which would be lost: write elsewhere, or delete it first.")


def check_model_path(path: Path, data: Iterable[Path]) -> None:
    check_apart(path, data)
    check_writable(path)
    check_not_a_table(path)
