"""Which files are tables, and of what format, as their names tell."""

import os
from dataclasses import dataclass, field
from pathlib import Path, PurePath

_FORMATS = [
    ("delimited text", ".csv .tsv .tab .psv .txt .data .dat", "delimited:read_delimited"),
    ("Parquet", ".parquet .parq .pq", "typed:read_parquet"),
    ("Arrow", ".arrow .arrows .feather .ipc", "typed:read_arrow"),
    ("JSON Lines", ".jsonl .ndjson", "records:read_json_lines"),
    ("Excel", ".xlsx .xlsm .xlsb .xls .ods", "excel:read_excel"),
    ("ARFF", ".arff", "arff:read_arff"),
    ("LIBSVM", ".libsvm .svm .svmlight", "libsvm:read_libsvm"),
    ("SPSS", ".sav .zsav .por", "packages:read_package"),
    ("Stata", ".dta", "packages:read_package"),
    ("SAS", ".sas7bdat .xpt", "packages:read_package"),
    ("zip", ".zip", "sources:read_zip"),
]
FORMATS = {suffix: format for format, suffixes, _ in _FORMATS for suffix in suffixes.split()}
READERS = {format: reader for format, _, reader in _FORMATS}
"""By name, so that a reader's library is imported only for a file that needs it."""
FOREIGN = ".json .xml .bz2 .xz .zst .7z .tar .tgz .rds .mat .npy .npz .pkl .pdf"
_OFTEN_COPIES = ("JSON Lines", "SPSS", "Stata", "SAS", "zip")
"""Beside other tables, these tend to hold the same rows again."""


def is_gzipped(path: PurePath) -> bool:
    return path.suffix.lower() == ".gz"


def suffix_of(path: PurePath) -> str:
    return (PurePath(path.stem) if is_gzipped(path) else path).suffix.lower()


def format_of(path: PurePath) -> str | None:
    return FORMATS.get(suffix_of(path))


def is_aside(name: str) -> bool:
    """Whether a file or folder is hidden, a lock or a read-me."""
    return name.lower().startswith((".", "_", "~$", "readme"))


@dataclass
class Contents:
    """Everything in a folder and below it, in order of name."""

    tables: list[Path] = field(default_factory=list)
    aside: list[Path] = field(default_factory=list)
    unread: dict[str, list[Path]] = field(default_factory=dict)
    """What may hold rows and is not read, by the reason and its remedy."""


def contents(folder: Path) -> Contents:
    found = Contents()

    def leave(path: Path, reason: str) -> None:
        found.unread.setdefault(reason, []).append(path)

    def closed(error: OSError) -> None:
        if isinstance(error, PermissionError):
            leave(Path(error.filename), "a folder that may not be read. Check its permissions")

    for parent, folders, files in os.walk(folder, onerror=closed):
        for name in sorted([*folders, *files]):
            path = Path(parent, name)
            if is_aside(name):
                found.aside.append(path)
            elif not path.is_dir() and format_of(path):
                found.tables.append(path)
            elif not path.is_dir():
                leave(path, "no table has such a suffix. If it holds delimited text, name it .csv")
            elif path.is_symlink():
                leave(path, "a link to a folder is not followed. Link its files instead")
        folders[:] = sorted(name for name in folders if not is_aside(name))
    found.tables.sort()
    if usual := [path for path in found.tables if format_of(path) not in _OFTEN_COPIES]:
        for path in sorted(set(found.tables) - set(usual)):
            leave(path, "beside other tables, such a file may repeat their rows. Unpack it or save it as CSV")
        found.tables = usual
    return found
