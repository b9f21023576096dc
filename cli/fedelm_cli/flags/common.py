"""Parameters that several commands use themselves, and do not pass on."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file, as written by coordinate.")]
SitePaths = Annotated[
    list[Path] | None,
    Argument(metavar="DATA...", help="One file or folder per site. Leave them out for remote sites."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object instead of tables.")]
ReportPath = Annotated[
    Path | None, Option("--report", metavar="FILE", help="Also write a self-contained HTML report.")
]
