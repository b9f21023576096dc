"""`--skip-rows`, `--rename` and `--recode`: changes that are made to a table as it is read.

Each value may begin with `FILE:`, and then applies only to that file or folder.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from fedelm.errors import InputError, require
from fedelm.tables.names import canonical, find_column, splits, suggest, tidy
from fedelm.tables.options import FileOptions
from fedelm.tables.table import Table

_OF_A_FILE = re.compile(r".*[^\d\s,:-].*:")


def for_file(options: FileOptions, path: str) -> FileOptions:
    """The options with this file's name taken off their values, and no lines of other files."""

    def own(values: tuple[str, ...], mark: str) -> Iterator[str]:
        for value in values:
            scoped = (rest for scope, rest in splits(value, ":") if _names(scope, path))
            yield next((rest for rest in scoped if mark in rest), value)

    return replace(
        options,
        skip_rows=tuple(value for value in own(options.skip_rows, "") if not _OF_A_FILE.match(value)),
        rename=tuple(own(options.rename, "=")),
        recode=tuple(own(options.recode, ":")),
    )


def _names(scope: str, path: str) -> bool:
    """A file also answers to its site's name, which lacks its suffixes."""
    return f"/{scope.strip('/')}/" in f"/{path}/" or path.rpartition("/")[2].startswith(f"{scope}.")


def skipped_lines(options: FileOptions) -> list[range]:
    found = []
    for part in (part for value in options.skip_rows for part in value.split(",")):
        match = re.fullmatch(r"\s*([1-9]\d{0,17})(?:\s*-\s*(\d{1,18}))?\s*", part)
        if not (match and (span := range(int(match[1]), int(match[2] or match[1]) + 1))):
            problem = "--skip-rows takes the numbers of lines, from 1, as in 2 or 1,3-4."
            raise InputError(f"{problem} {part!r} is not one.")
        found.append(span)
    return found


def edited(table: Table, options: FileOptions) -> Table:
    """The table under its new names, with the recoding that its cells will apply."""

    def unmatched(option: str, value: str, column: str, scoped: bool) -> None:
        if not scoped:
            hint = suggest(column, table.columns)
            table.account.notes[value] = f"{table.name} has no column that {option} {value!r} names. {hint}"

    renamed = dict(zip(table.columns, table.columns, strict=True))
    for value in options.rename:
        require("=" in value.strip("="), f"--rename takes OLD=NEW, and {value!r} is not that.")
        pairs = ((find_column(old, table.columns), new) for old, new in splits(value, "="))
        if pair := next(((old, new) for old, new in pairs if old), None):
            renamed[pair[0]] = pair[1]
        else:
            unmatched("--rename", value, value.partition("=")[0], ":" in value)
    require(
        len(set(map(canonical, renamed.values()))) == len(renamed),
        f"{table.name}: --rename would give two columns one name. Rename the other too.",
    )
    columns = tidy(list(renamed.values()), table.name)
    if columns == table.columns and not (options.recode or table.notations or table.value_labels):
        return table if table.options is options else replace(table, options=options)
    renamed = dict(zip(table.columns, columns, strict=True))

    recodes: dict[str, dict[str, str]] = {}
    known = {canonical(name): canonical(new) for name, new in renamed.items()}
    known |= {canonical(new): canonical(new) for new in columns}
    for value in options.recode:
        cell, equals, new = value.rpartition("=")
        require(equals and ":" in cell, f"--recode takes COL:OLD=NEW, and {value!r} is not that.")
        if found := next((pair for pair in splits(cell, ":") if canonical(pair[0]) in known), None):
            recodes.setdefault(known[canonical(found[0])], {})[found[1]] = new
        else:
            unmatched("--recode", value, cell.partition(":")[0], cell.count(":") > 1)

    notations = {canonical(renamed[old]): mark for old, mark in table.notations.items()}
    labels = {canonical(renamed[old]): own for old, own in table.value_labels.items() if own}
    table = replace(table, options=options, recodes=recodes, notations=notations, value_labels=labels)
    return table.with_columns(columns, range(len(columns)))
