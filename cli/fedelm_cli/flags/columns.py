"""The flags for `ColumnOptions`."""

import csv
from pathlib import Path

from fedelm.tables.options import Task
from fedelm_cli.flags import Flag, Group


def split_at_commas(values: list[str]) -> tuple[str, ...]:
    """`a,b` is two items. One that holds a comma itself goes in double quotes, as in a CSV file."""
    return tuple(item.strip() for row in csv.reader(values, skipinitialspace=True) for item in row)


_TITLE = "What the columns mean"

COLUMNS = Group(
    _TITLE,
    Flag("target", list[str], "The column to predict. Repeat it for several.", "COL", convert=tuple),
    Flag("task", Task, "By default it is inferred from the target, and printed."),
    Flag("ignore", list[str], "Leave this column out. Repeatable.", "COL", convert=tuple),
    Flag("categorical", list[str], "Read this column as labels. Repeatable.", "COL", convert=tuple),
    Flag(
        "missing",
        list[str],
        "A code for a missing cell, in one column or in all. Repeatable.",
        "[COL=]VALUE",
        convert=tuple,
    ),
    Flag(
        "positive",
        list[str],
        "Make two classes: these labels become 1, and all others 0.",
        "LABEL,...",
        convert=split_at_commas,
    ),
    Flag("weight", str, "The column that holds each row's weight.", "COL"),
    Flag(
        "group",
        list[str],
        "Keep rows that agree in these columns on one side of the holdout and of each fold.",
        "COL,...",
        convert=split_at_commas,
    ),
    Flag("dictionary", Path, "A Frictionless Table Schema in JSON, which every site must meet.", "FILE"),
)

GAPS = Group(
    _TITLE,
    Flag(
        "missing_flags",
        bool,
        "Let the model see which cells were missing, beside the values that fill them.",
        default="on",
        spelling="--missing-flags/--no-missing-flags",
    ),
)

WHERE = Group(
    "The cohort",
    Flag(
        "where",
        list[str],
        "Take only the rows that meet this, like 'age>=50' or 'ward=east,west'. Repeatable.",
        "CONDITION",
        convert=tuple,
    ),
)
