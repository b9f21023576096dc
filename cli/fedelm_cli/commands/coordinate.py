"""`fedelm coordinate`."""

from pathlib import Path
from typing import Any

from fedelm.errors import require
from fedelm.model.private import PrivacyOptions
from fedelm.options import SolverOptions, StreamOptions, TrainingOptions
from fedelm.options.commands import FollowOptions, RunOptions
from fedelm.options.reading import read_toml
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_cli.flags import ConfigPath, SitePaths, taking
from fedelm_sites.deployment import AT_COORDINATOR
from fedelm_sites.engines import divert_site_ranks

_FIRST = (
    *("target", "positive", "columns", "ignore", "missing", "group", "layer"),
    *("holdout", "leave_site_out", "out", "report", "address", "sites"),
)
"""What a first study needs."""
_FOR_ONE = "With several analyses, leave out --table and --follow, and set leave_site_out in an analysis."


@taking(
    *(RunOptions, ColumnOptions, TrainingOptions, SolverOptions, PrivacyOptions),
    *(FollowOptions, StreamOptions, AT_COORDINATOR, FileOptions),
    first=_FIRST,
)
def coordinate(
    data: SitePaths = None,
    config: ConfigPath = None,
    *,
    out: Path = RunOptions.out,
    report: Path | None = None,
    table: Path | None = None,
    json: bool = False,
    follow: bool = False,
    leave_site_out: bool = False,
    **options: Any,
) -> None:
    """Train one model across sites."""
    divert_site_ranks(options.get("engine"))
    if config and "analysis" in read_toml(config, "--config")[1]:
        from fedelm_cli.analyses import run_analyses

        require(not (table or follow or leave_site_out), _FOR_ONE)
        run_analyses(config, data or [], out, report, json, **options)
        return
    require(options.get("target"), "Name the column to predict with --target COL.")

    import fedelm_sites
    from fedelm_cli.display import show, show_json, summary_of
    from fedelm_cli.listings import where_to_use
    from fedelm_cli.outputs import check_outputs
    from fedelm_cli.records import model_record
    from fedelm_cli.report import write_report
    from fedelm_cli.sheets import ONLY_LINEAR, check_table, save_coefficients
    from fedelm_cli.terminal import watching
    from fedelm_cli.updates import show_updates

    data = data or []
    for name in (*FollowOptions.OPTIONS, *StreamOptions.OPTIONS):
        require(follow or name not in options, f"--{name} is for a stream: add --follow, or leave it out.")
    require(not (follow and leave_site_out), "--leave-site-out is for one training: leave out --follow.")
    check_outputs([out, report], [*data, config, *options.values()])
    check_table(table, [*data, config, out, report, *options.values()])
    require(not table or (options.get("layer") == "linear" and not follow), ONLY_LINEAR)
    with watching() as terminal:
        if follow:
            models = fedelm_sites.follow(data, out=out, observer=terminal, **options)
            show_updates(models, terminal, out, report, json)
            return
        model = fedelm_sites.train(
            data, out=out, leave_site_out=leave_site_out, findings=bool(report), observer=terminal, **options
        )
    if report:
        write_report(model, report)
    if table:
        save_coefficients(model, table)
    if json:
        show_json(model_record(model))
    else:
        wrote = "Wrote " + " and ".join(str(path) for path in (out, report, table) if path)
        show(*summary_of(model), *where_to_use(model, out), wrote)
