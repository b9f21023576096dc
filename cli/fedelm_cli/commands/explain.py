"""`fedelm explain`."""

from typing import Any

from fedelm.options.commands import RunOptions
from fedelm.tables.options import FileOptions
from fedelm_cli.flags import WHERE, ConfigPath, ModelPath, SitePaths, taking
from fedelm_sites.deployment import AT_COORDINATOR
from fedelm_sites.engines import divert_site_ranks


@taking(RunOptions.only("json"), WHERE, AT_COORDINATOR, FileOptions)
def explain(
    model_path: ModelPath,
    data: SitePaths = None,
    config: ConfigPath = None,
    *,
    json: bool = False,
    **options: Any,
) -> None:
    """Show each column's importance, and its effect on the predictions.

    The rows need no target. Local files are read in this process, unless --engine says otherwise.
    """
    divert_site_ranks(options.get("engine"))

    import fedelm_sites
    from fedelm_cli.display import explanation_of, show, show_json
    from fedelm_cli.records import finding_record
    from fedelm_cli.terminal import watching

    with watching() as terminal:
        explanation = fedelm_sites.explain(model_path, data or [], observer=terminal, **options)
    if json:
        show_json(finding_record(explanation))
    else:
        show(*explanation_of(explanation))
