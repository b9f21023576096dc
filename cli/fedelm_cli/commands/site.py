"""The commands of a site's owner."""

from pathlib import Path
from typing import Any

import fedelm_sites
from fedelm.errors import RunError
from fedelm_cli.display import show, show_json
from fedelm_cli.logbook import paragraphs
from fedelm_cli.terminal import watching


def serve_site(data: Any, **options: Any) -> None:
    with watching(timed=not options.get("dry_run")) as terminal:
        fedelm_sites.serve(data, observer=terminal, **options)


def audit(path: Path, json: bool = False) -> None:
    book = fedelm_sites.audit(path)
    if json:
        show_json(vars(book))
    else:
        show(*paragraphs(book))
    if book.problems:
        raise RunError(f"{path} is not as the site wrote it. {book.problems[0]}")
