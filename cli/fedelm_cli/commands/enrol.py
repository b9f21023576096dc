"""`fedelm enrol`."""

from typing import Annotated

from typer import Argument

from fedelm.errors import RunError


def enrol(name: Annotated[str, Argument(metavar="NAME", help="The site to admit.")]) -> None:
    """Issue the file that lets a site join over Flight."""
    raise RunError("This version has no Flight engine.")
