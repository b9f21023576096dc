"""`fedelm serve-site`."""

from typing import Any

from fedelm.options.commands import ServeOptions
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_cli.flags import Data, taking
from fedelm_sites.deployment import AT_SITE


@taking(ServeOptions, ColumnOptions.only("target", "positive", "dictionary", "accept"), AT_SITE, FileOptions)
def serve_site(
    data: Data,
    **options: Any,
) -> None:
    """Offer this host's data to a coordinator.

    --dictionary checks the data first, and lists every breach. With --dry-run, --target shows its classes.
    """
    from fedelm_cli.terminal import watching
    from fedelm_sites import serve

    with watching(timed=not options.get("dry_run")) as terminal:
        serve(data, observer=terminal, **options)
