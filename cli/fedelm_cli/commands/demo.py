"""`fedelm demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def demo(
    out: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="A new or empty folder for the files.  [default: fedelm-demo]"),
    ] = None,
) -> None:
    """Train on four sites that each hold a few handwritten digits."""
    from fedelm_cli.digits import run_demo

    run_demo(out)
