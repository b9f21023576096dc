"""The flags for `FileOptions`."""

from fedelm.tables.options import DateOrder, DecimalMark, FileOptions
from fedelm_cli.flags import Flag, Group

FILES = Group(
    "How the files are written",
    Flag(
        "encoding",
        str,
        "The encoding of text files, such as cp1252 or utf-16.",
        "NAME",
        default=FileOptions.encoding,
    ),
    Flag("decimal", DecimalMark, "The decimal mark, where a file leaves it in doubt."),
    Flag("date_order", DateOrder, "How to read 01/02/2024, where a file leaves it in doubt."),
    Flag("last_year", int, "The latest year that two digits may stand for.", "YEAR", default=2068),
    Flag(
        "header",
        bool,
        "Without a header, the columns are called column1, column2, ...",
        spelling="--header/--no-header",
    ),
    Flag("sheet", str, "The sheet to read from a workbook.", "NAME"),
    Flag(
        "skip_rows",
        list[str],
        "Leave out these lines, as in 2 or 1,3-4. Repeatable.",
        "[FILE:]LINES",
        convert=tuple,
    ),
    Flag(
        "rename", list[str], "Read a column under another name. Repeatable.", "[FILE:]OLD=NEW", convert=tuple
    ),
    Flag(
        "recode", list[str], "Read a cell as another value. Repeatable.", "[FILE:]COL:OLD=NEW", convert=tuple
    ),
)
