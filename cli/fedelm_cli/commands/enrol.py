"""`fedelm enrol`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from fedelm.errors import require
from fedelm.options.commands import EnrolOptions
from fedelm_cli.flags import taking
from fedelm_cli.text import printable
from fedelm_sites.deployment import Deployment


@taking(Deployment.only("authority"), EnrolOptions)
def enrol(
    name: Annotated[str, Argument(metavar="NAME", help="The site to admit.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The file to give the site.", show_default="NAME.enrolment")
    ] = None,
    *,
    authority: Path = Deployment.authority,
    days: int = EnrolOptions.days,
    replace: bool = False,
    revoke: bool = False,
) -> None:
    """Issue the file that lets a site join over Flight."""
    from fedelm_sites.engines.flight.enrolment import Authority

    if revoke:
        require(not out and not replace, "--revoke issues no file: leave out --out and --replace.")
        Authority(authority).revoke(name)
        echo(printable(f"Site {name} is revoked, and can join no further run."))
        return
    out = out or Path(f"{name}.enrolment")
    issued = Authority(authority, create=True).enrol(name, out, days=days, replace=replace)
    until = issued.certificate.not_valid_after_utc
    echo(printable(f"Enrolled site {name} until {until:%Y-%m-%d}. Send it {out} privately; there, run:"))
    options = f"--engine flight --address HOST:PORT --enrolment {shlex.quote(out.name)}"
    echo(printable(f"  fedelm serve-site DATA {options}"))
