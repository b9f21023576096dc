"""`fedelm describe`."""

from typing import Any

from fedelm_cli.flags import taking
from fedelm_cli.flags.columns import COLUMNS, WHERE
from fedelm_cli.flags.common import AsJson, SitePaths
from fedelm_cli.flags.config import ConfigPath
from fedelm_cli.flags.deployment import COORDINATOR
from fedelm_cli.flags.files import FILES
from fedelm_cli.flags.privacy import PRIVACY
from fedelm_sites.engines import divert_site_ranks


@taking(COLUMNS, WHERE, PRIVACY, COORDINATOR, FILES)
def describe(data: SitePaths = None, json: AsJson = False, config: ConfigPath = None, **options: Any) -> None:
    """Tabulate a cohort: overall, by outcome and by site.

    Counts from 1 to 4 are hidden, with any that would give them away. --target is optional.
    """
    divert_site_ranks(options.get("engine"))

    import fedelm_sites
    from fedelm_cli.display import show, show_json
    from fedelm_cli.findings import cohort_notes, cohort_tables
    from fedelm_cli.records import finding_record
    from fedelm_cli.terminal import watching

    with watching() as terminal:
        cohort = fedelm_sites.describe(data or [], observer=terminal, **options)
    if json:
        show_json(finding_record(cohort))
    else:
        show(*cohort_tables(cohort), *cohort_notes(cohort))
