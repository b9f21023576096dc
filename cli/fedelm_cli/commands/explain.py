"""`fedelm explain`."""

from typing import Any

from fedelm_cli.flags import taking
from fedelm_cli.flags.columns import WHERE
from fedelm_cli.flags.common import AsJson, ModelPath, SitePaths
from fedelm_cli.flags.config import ConfigPath
from fedelm_cli.flags.deployment import COORDINATOR
from fedelm_cli.flags.files import FILES
from fedelm_sites.engines import divert_site_ranks


@taking(WHERE, COORDINATOR, FILES)
def explain(
    model_path: ModelPath,
    data: SitePaths = None,
    json: AsJson = False,
    config: ConfigPath = None,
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
