"""`fedelm evaluate`."""

from typing import Any

from fedelm_cli.flags import taking
from fedelm_cli.flags.common import AsJson, ModelPath, SitePaths
from fedelm_cli.flags.deployment import COORDINATOR
from fedelm_cli.flags.files import FILES
from fedelm_sites.engines import divert_site_ranks


@taking(COORDINATOR, FILES)
def evaluate(model_path: ModelPath, data: SitePaths = None, json: AsJson = False, **options: Any) -> None:
    """Score a model on labelled rows, here or at remote sites.

    Local files are read in this process, unless --engine says otherwise.
    """
    import fedelm_sites
    from fedelm.model.network import load
    from fedelm_cli.display import scores_of, show, show_json
    from fedelm_cli.records import metrics_record
    from fedelm_cli.terminal import watching

    divert_site_ranks(options.get("engine"))
    model = load(model_path)
    with watching() as terminal:
        metrics = fedelm_sites.evaluate(model, data or [], observer=terminal, **options)
    if json:
        show_json(metrics_record(metrics, model))
    else:
        show(*scores_of(metrics))
