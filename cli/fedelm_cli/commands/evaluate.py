"""`fedelm evaluate`."""

from typing import Annotated, Any

from typer import Option

from fedelm_cli.flags import taking
from fedelm_cli.flags.columns import WHERE
from fedelm_cli.flags.common import AsJson, ModelPath, ReportPath, SitePaths
from fedelm_cli.flags.config import ConfigPath
from fedelm_cli.flags.deployment import COORDINATOR
from fedelm_cli.flags.files import FILES
from fedelm_cli.flags.privacy import PRIVACY, UNIT
from fedelm_sites.engines import divert_site_ranks


@taking(WHERE, PRIVACY, UNIT, COORDINATOR, FILES)
def evaluate(
    model_path: ModelPath,
    data: SitePaths = None,
    by_site: Annotated[bool, Option("--by-site", help="Also give each site's own scores.")] = False,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Call a row positive from this probability on, like 0.2.")
    ] = None,
    report: ReportPath = None,
    json: AsJson = False,
    config: ConfigPath = None,
    **options: Any,
) -> None:
    """Score a model on labelled rows, here or at remote sites.

    Local files are read in this process, unless --engine says otherwise.
    """
    divert_site_ranks(options.get("engine"))

    import fedelm_sites
    from fedelm.model.network import load
    from fedelm_cli.display import evaluation_of, show, show_json
    from fedelm_cli.outputs import check_outputs
    from fedelm_cli.records import evaluation_record
    from fedelm_cli.report import write_report
    from fedelm_cli.terminal import watching

    model, data = load(model_path), data or []
    check_outputs([report], [model_path, config, *data, *options.values()])
    with watching() as terminal:
        evaluation = fedelm_sites.evaluate(
            model,
            data,
            by_site=by_site,
            threshold=threshold,
            findings=bool(report),
            observer=terminal,
            **options,
        )
    if report:
        write_report(model, report, evaluation)
    if json:
        show_json(evaluation_record(evaluation, model))
    else:
        show(*evaluation_of(evaluation), *[f"Wrote {report}"] * bool(report))
