"""`fedelm inspect`."""

from pathlib import Path

from fedelm.options.commands import RunOptions
from fedelm_cli.flags import ModelPath, taking


@taking(RunOptions.only("report", "table", "json"))
def inspect(
    model_path: ModelPath, *, json: bool = False, report: Path | None = None, table: Path | None = None
) -> None:
    """Show how a model was trained, and how it treats each column."""
    from fedelm.model.network import load
    from fedelm_cli.display import show, show_json, summary_of
    from fedelm_cli.listings import columns
    from fedelm_cli.outputs import check_outputs
    from fedelm_cli.records import model_record
    from fedelm_cli.sheets import check_table, save_coefficients
    from fedelm_cli.terms import rules

    model = load(model_path)
    check_outputs([report], [model_path])
    check_table(table, [model_path])
    if table:
        save_coefficients(model, table)
    if report:
        from fedelm_cli.report import write_report

        write_report(model, report)
    if json:
        show_json(model_record(model))
    else:
        show(
            *summary_of(model),
            *rules(model),
            columns(model),
            *(f"Accepted as it is: {name}" for name in model.schema.options.accept),
            *(f"Warning: {text}" for text in model.summary.warnings),
        )
