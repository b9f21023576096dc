"""`fedelm coordinate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fedelm.errors import require
from fedelm_cli.flags import taking
from fedelm_cli.flags.columns import COLUMNS, GAPS, WHERE
from fedelm_cli.flags.common import AsJson, ReportPath, SitePaths
from fedelm_cli.flags.config import ConfigPath
from fedelm_cli.flags.deployment import COORDINATOR
from fedelm_cli.flags.files import FILES
from fedelm_cli.flags.privacy import PRIVACY
from fedelm_cli.flags.streaming import FOLLOWING
from fedelm_cli.flags.training import MODEL, RUN
from fedelm_sites.engines import divert_site_ranks


@taking(COLUMNS, GAPS, WHERE, MODEL, RUN, PRIVACY, FOLLOWING, COORDINATOR, FILES)
def coordinate(
    data: SitePaths = None,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the model.")] = Path("model.parquet"),
    report: ReportPath = None,
    json: AsJson = False,
    config: ConfigPath = None,
    resume: Annotated[bool, Option("--resume", help="Go on from the checkpoint of a stopped run.")] = False,
    **options: Any,
) -> None:
    """Train one model across sites."""
    divert_site_ranks(options.get("engine"))
    require(options.get("target"), "Name the column to predict with --target COL.")

    from fedelm_cli.display import show, show_json, summary_of
    from fedelm_cli.outputs import check_outputs
    from fedelm_cli.records import model_record
    from fedelm_cli.report import write_report
    from fedelm_cli.terminal import watching
    from fedelm_cli.updates import show_updates
    from fedelm_sites import follow, train

    data = data or []
    following = options.pop("follow", False)
    stream = {flag.name: options.pop(flag.name) for flag in FOLLOWING.flags if flag.name in options}
    for name in stream:
        require(following, f"--{name} is for a stream: add --follow, or leave it out.")
    leaving = options.pop("leave_site_out", False)
    require(not (following and leaving), "--leave-site-out is for one training: leave out --follow.")
    check_outputs([out, report], [*data, config, *options.values()])
    with watching() as terminal:
        if following:
            models = follow(data, out=out, resume=resume, observer=terminal, **stream, **options)
            show_updates(models, terminal, out, report, json)
            return
        model = train(
            data,
            out=out,
            resume=resume,
            leave_site_out=leaving,
            findings=bool(report),
            observer=terminal,
            **options,
        )
    if report:
        write_report(model, report)
    if json:
        show_json(model_record(model))
    else:
        show(*summary_of(model), f"Wrote {out} and {report}" if report else f"Wrote {out}")
