"""`fedelm predict`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_cli.flags import Data, Horizon, ModelPath, taking


@taking(ColumnOptions.only("accept"), FileOptions)
def predict(
    model_path: ModelPath,
    data: Data,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A .csv, .tsv or .parquet file. By default, CSV on standard output."),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COL,...", help="Copy these columns to the output. Repeatable.")
    ] = None,
    proba: Annotated[bool, Option("--proba", help="Add the probability of each class.")] = False,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Call a row positive from this probability on, like 0.2.")
    ] = None,
    horizon: Horizon = None,
    interval: Annotated[
        float | None,
        Option(metavar="SHARE", help="Add the range that holds this share of true values, like 0.9."),
    ] = None,
    residuals: Annotated[
        bool, Option("--residuals", help="Add each row's errors and outlier score. DATA needs the targets.")
    ] = False,
    reasons: Annotated[
        int | None, Option(metavar="K", help="Add the K columns that moved each row's prediction most.")
    ] = None,
    **options: Any,
) -> None:
    """Predict every row of a table, in order."""
    from fedelm.events import Stage
    from fedelm.model.network import load
    from fedelm.options.reading import from_keywords
    from fedelm.tables.readers.sources import open_source
    from fedelm_cli.outputs import check_outputs
    from fedelm_cli.pipes import results
    from fedelm_cli.predictions import predictions
    from fedelm_cli.terminal import watching
    from fedelm_cli.writers import write_csv, write_file

    accept = tuple(options.pop("accept", ()))
    model, source = load(model_path), open_source(data, from_keywords(FileOptions, options))
    out = None if out == Path("-") else out
    check_outputs([out], [model_path, data], tables=True)
    with watching(progress=out is not None) as terminal:
        table = predictions(
            model,
            source,
            keep=keep or (),
            proba=proba,
            residuals=residuals,
            threshold=threshold,
            horizon=horizon,
            interval=interval,
            reasons=reasons,
            accept=accept,
            observer=terminal,
        )
        if out:
            terminal(Stage("Predicting"))
            write_file(table, out)
        else:
            with results():
                write_csv(table, sys.stdout)
