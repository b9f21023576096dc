"""`fedelm enrol`."""

import shlex
from pathlib import Path
from typing import Any

from typer import echo

from fedelm.errors import require
from fedelm.options.commands import EnrolOptions
from fedelm_cli.text import printable
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines.flight.enrolment import Authority


def enrol(name: str, authority: Path = Deployment.authority, **options: Any) -> None:
    asked = EnrolOptions(**options)
    if asked.revoke:
        require(
            not asked.out and not asked.replace, "--revoke issues no file: leave out --out and --replace."
        )
        Authority(authority).revoke(name)
        echo(printable(f"Site {name} is revoked, and can join no further run."))
        return
    out = asked.out or Path(f"{name}.enrolment")
    issued = Authority(authority, create=True).enrol(name, out, days=asked.days, replace=asked.replace)
    until = issued.certificate.not_valid_after_utc
    echo(printable(f"Enrolled site {name} until {until:%Y-%m-%d}. Send it {out} privately; there, run:"))
    flags = f"--engine flight --address HOST:PORT --enrolment {shlex.quote(out.name)}"
    echo(printable(f"  fedelm serve-site DATA {flags}"))
