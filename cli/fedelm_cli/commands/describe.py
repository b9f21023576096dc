"""`fedelm describe`."""

from pathlib import Path
from typing import Any

from fedelm.model.private import PrivacyOptions
from fedelm.options.commands import RunOptions
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_cli.flags import WHERE, ConfigPath, SitePaths, taking
from fedelm_sites.deployment import AT_COORDINATOR
from fedelm_sites.engines import divert_site_ranks


@taking(
    RunOptions.only("table", "json"),
    ColumnOptions.without("missing_flags"),
    WHERE,
    PrivacyOptions,
    AT_COORDINATOR,
    FileOptions,
)
def describe(
    data: SitePaths = None,
    config: ConfigPath = None,
    *,
    table: Path | None = None,
    json: bool = False,
    **options: Any,
) -> None:
    """Tabulate a cohort: overall, by outcome and by site.

    Counts from 1 to 4 are hidden, with any that would give them away. --target is optional.
    """
    divert_site_ranks(options.get("engine"))

    import fedelm_sites
    from fedelm_cli.display import show, show_json
    from fedelm_cli.findings import cohort_notes, cohort_tables
    from fedelm_cli.records import finding_record
    from fedelm_cli.sheets import check_table, save_cohort
    from fedelm_cli.terminal import watching

    check_table(table, [config, *(data or ()), *options.values()])
    with watching() as terminal:
        cohort = fedelm_sites.describe(data or [], observer=terminal, **options)
    if table:
        save_cohort(cohort, table)
    if json:
        show_json(finding_record(cohort))
    else:
        show(*cohort_tables(cohort), *cohort_notes(cohort), *[f"Wrote {table}"] * bool(table))
