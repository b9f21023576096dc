"""Checking, before any work, that what a command writes will harm nothing that it reads."""

from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from fedelm.errors import InputError, require
from fedelm.storage import check_writable
from fedelm.tables.sources import FORMATS, data_files, open_source


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[object]) -> None:
    """Of the inputs, only paths count, so a command can pass all the values that it was given."""
    written = [path for path in outputs if path]
    read = [path for path in inputs if isinstance(path, Path) and path.exists()]
    folders = [path for path in read if path.is_dir()]
    files = [*read, *(file for folder in folders for file in data_files(folder))]
    for path in written:
        check_writable(path)
        if path.exists():
            require(path.is_file(), f"{path} is a device or a pipe: name a file.")
            overwrites = any(file.exists() and path.samefile(file) for file in files)
            require(
                not overwrites, f"{path} is an input of this command, and would be lost: write elsewhere."
            )
        for folder in folders:
            require(
                path.suffix.lower() not in FORMATS or not path.resolve().is_relative_to(folder.resolve()),
                f"{path} lies in the data folder {folder}, and would be read as data: write elsewhere.",
            )
    for first, second in combinations(written, 2):
        require(first.resolve() != second.resolve(), f"Two outputs would both be {first}: rename one.")


def check_not_a_table(*outputs: Path | None) -> None:
    """`--out a.csv b.csv` and `--report *.csv` are easy slips, and would replace the first site's data."""
    for path in outputs:
        if path and path.is_file() and path.suffix.lower() in FORMATS:
            try:
                table = "output_weights" not in open_source(path).columns
            except InputError:
                table = FORMATS[path.suffix.lower()] != "Parquet"
            require(
                not table, f"{path} holds a table, which would be lost: write elsewhere, or delete it first."
            )
