"""The flags for `FileOptions`."""

from typing import Literal

from fedelm_cli.flags import Flag, Group

FILES = Group(
    "How the files are written",
    Flag("encoding", str, "The encoding of text files, such as cp1252 or utf-16.", "NAME", default="utf-8"),
    Flag("decimal", Literal[".", ","], "The decimal mark, where a file leaves it in doubt."),
    Flag("date_order", Literal["dmy", "mdy"], "How to read 01/02/2024, where a file leaves it in doubt."),
    Flag(
        "header",
        bool,
        "Without a header, the columns are called column1, column2, ...",
        spelling="--header/--no-header",
    ),
    Flag("sheet", str, "The sheet to read from a workbook.", "NAME"),
)
