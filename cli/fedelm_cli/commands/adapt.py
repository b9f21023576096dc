"""`fedelm adapt`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fedelm.options import TrainingOptions
from fedelm.options.commands import RunOptions
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_cli.flags import Data, ModelPath, taking


@taking(TrainingOptions.only("holdout"), RunOptions.only("json"), ColumnOptions.only("accept"), FileOptions)
def adapt(
    model_path: ModelPath,
    data: Data,
    out: Annotated[Path, Option(metavar="FILE", help="Where to write the site's model.")] = Path(
        "own.parquet"
    ),
    *,
    json: bool = False,
    **options: Any,
) -> None:
    """Fit a model to one more site's rows, offline."""
    import fedelm_sites
    from fedelm_cli.display import show, show_json
    from fedelm_cli.outputs import check_outputs
    from fedelm_cli.records import model_record
    from fedelm_cli.terminal import watching

    check_outputs([out], [model_path, data])
    with watching() as terminal:
        model = fedelm_sites.adapt(model_path, data, out=out, observer=terminal, **options)
    if json:
        show_json(model_record(model))
    else:
        show(f"Wrote {out}")
