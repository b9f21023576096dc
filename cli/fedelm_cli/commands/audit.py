"""`fedelm audit`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from fedelm.errors import RunError
from fedelm.options.commands import RunOptions
from fedelm_cli.flags import taking


@taking(RunOptions.only("json"))
def audit(
    path: Annotated[Path, Argument(metavar="FILE", help="A log, as written by serve-site --audit.")],
    *,
    json: bool = False,
) -> None:
    """Tell what left a site, run by run, and check that no line of its log was removed or changed."""
    import msgspec

    import fedelm_sites
    from fedelm_cli.display import show_json
    from fedelm_cli.logbook import paragraphs
    from fedelm_cli.pipes import results

    book = fedelm_sites.audit(path)
    if json:
        show_json(msgspec.to_builtins(book))
    else:
        with results():
            print("\n\n".join(paragraphs(book)))
    if book.problems:
        raise RunError(f"{path} is not as the site wrote it. {book.problems[0]}")
