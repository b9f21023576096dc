"""`fedelm evaluate`."""

from pathlib import Path
from typing import Any

from fedelm.model.private import PrivacyOptions
from fedelm.options.commands import EvaluateOptions, RunOptions
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_cli.flags import WHERE, ConfigPath, ModelPath, SitePaths, taking
from fedelm_sites.deployment import AT_COORDINATOR
from fedelm_sites.engines import divert_site_ranks


@taking(
    EvaluateOptions,
    RunOptions.only("report", "json"),
    WHERE,
    PrivacyOptions,
    ColumnOptions.only("group", "accept"),
    AT_COORDINATOR,
    FileOptions,
)
def evaluate(
    model_path: ModelPath,
    data: SitePaths = None,
    config: ConfigPath = None,
    *,
    report: Path | None = None,
    json: bool = False,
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
        evaluation = fedelm_sites.evaluate(model, data, findings=bool(report), observer=terminal, **options)
    if report:
        write_report(model, report, evaluation)
    if json:
        show_json(evaluation_record(evaluation, model))
    else:
        show(*evaluation_of(evaluation), *[f"Wrote {report}"] * bool(report))
