"""Checking, before any work, that what a command writes will harm nothing that it reads."""

from collections.abc import Iterable
from itertools import combinations
from pathlib import Path

from fedelm.errors import require
from fedelm.formats.storage import check_writable
from fedelm_sites.overwriting import check_apart, check_not_a_table


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[object], *, tables: bool = False) -> None:
    """Of the inputs, only paths count, so a command can pass all the values that it was given.

    An output may replace a table only if the command writes `tables`.
    """
    written = [path for path in outputs if path]
    read = [path for path in inputs if isinstance(path, Path) and path.exists()]
    for path in written:
        check_writable(path)
        require(path.is_file() or not path.exists(), f"{path} is a device or a pipe: name a file.")
        check_apart(path, read)
        if not tables:
            check_not_a_table(path)
    for first, second in combinations(written, 2):
        require(first.resolve() != second.resolve(), f"Two outputs would both be {first}: rename one.")
