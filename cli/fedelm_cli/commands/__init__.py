"""The commands and their flags. Each runs as the function of its name, in its own module or in `calls`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fedelm.model.private import PrivacyOptions
from fedelm.options import SolverOptions, StreamOptions, TrainingOptions
from fedelm.options.commands import (
    EnrolOptions,
    EvaluateOptions,
    FollowOptions,
    PredictOptions,
    RunOptions,
    ServeOptions,
)
from fedelm.tables.locations import located
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_cli.flags import Command, argument
from fedelm_sites.deployment import AT_COORDINATOR, AT_SITE, Deployment

MODEL = argument("model_path", "MODEL", "A model file, as written by coordinate.")
DATA = argument("data", "DATA", "A file, a folder, or a PostgreSQL URL.", Any, located)
SITES = argument("data", "DATA...", "A file, folder or database for each local site.", list[Any], located)

OUT = RunOptions.OPTIONS["out"]
READ = "Read these options from a TOML file. Flags override it."
CONFIG = [replace(OUT, name="config", default=None, help=READ)]
JSON, ACCEPT = RunOptions.only("json"), ColumnOptions.only("accept")
WHERE = [replace(TrainingOptions.OPTIONS["where"], section="The cohort")]
ACROSS_SITES = AT_COORDINATOR, FileOptions
FOLDER = "A new or empty folder for the files."
IN_THIS_PROCESS = "Local files are read in this process, unless --engine says otherwise."

COMMANDS = {
    "demo": Command(
        "Train on four sites that each hold a few handwritten digits.",
        [],
        [[replace(OUT, default=None, help=FOLDER, metavar="FOLDER", shown="fedelm-demo")]],
    ),
    "describe": Command(
        "Tabulate a cohort: overall, by outcome and by site.\n\n"
        "Counts from 1 to 4 are hidden, with any that would give them away. --target is optional.",
        [SITES],
        [
            *(CONFIG, RunOptions.only("table", "json"), ColumnOptions.without("missing_flags")),
            *(WHERE, PrivacyOptions, *ACROSS_SITES),
        ],
    ),
    "coordinate": Command(
        "Train one model across sites.",
        [SITES],
        [
            *(CONFIG, RunOptions, ColumnOptions, TrainingOptions, SolverOptions, PrivacyOptions),
            *(FollowOptions, StreamOptions, *ACROSS_SITES),
        ],
        first=(
            *("config", "target", "positive", "columns", "ignore", "missing", "group", "layer"),
            *("holdout", "leave_site_out", "out", "report", "address", "sites"),
        ),
    ),
    "serve-site": Command(
        "Offer this host's data to a coordinator.\n\n"
        "--dictionary checks the data first, and lists every breach. "
        "With --dry-run, --target shows its classes.",
        [DATA],
        [ServeOptions, ColumnOptions.only("target", "positive", "dictionary"), ACCEPT, AT_SITE, FileOptions],
    ),
    "enrol": Command(
        "Issue the file that lets a site join over Flight.",
        [argument("name", "NAME", "The site to admit.", str)],
        [EnrolOptions, Deployment.only("authority")],
    ),
    "audit": Command(
        "Tell what left a site, run by run, and check that no line of its log was removed or changed.",
        [argument("path", "FILE", "A log, as written by serve-site --audit.")],
        [JSON],
    ),
    "predict": Command(
        "Predict every row of a table, in order.", [MODEL, DATA], [PredictOptions, ACCEPT, FileOptions]
    ),
    "evaluate": Command(
        f"Score a model on labelled rows, here or at remote sites.\n\n{IN_THIS_PROCESS}",
        [MODEL, SITES],
        [
            *(CONFIG, EvaluateOptions, RunOptions.only("report", "json"), WHERE, PrivacyOptions),
            *(ColumnOptions.only("group"), ACCEPT, *ACROSS_SITES),
        ],
    ),
    "explain": Command(
        "Show each column's importance, and its effect on the predictions.\n\n"
        f"The rows need no target. {IN_THIS_PROCESS}",
        [MODEL, SITES],
        [CONFIG, JSON, WHERE, *ACROSS_SITES],
    ),
    "adapt": Command(
        "Fit a model to one more site's rows, offline.",
        [MODEL, DATA],
        [
            [replace(OUT, default=Path("own.parquet"), help="Where to write the site's model.")],
            *(TrainingOptions.only("holdout"), JSON, ACCEPT, FileOptions),
        ],
    ),
    "inspect": Command(
        "Show how a model was trained, and how it treats each column.",
        [MODEL],
        [RunOptions.only("report", "table", "json")],
    ),
    "export": Command(
        "Write a model as ONNX that takes the raw columns.",
        [MODEL],
        [
            [
                replace(OUT, default=Path("model.onnx"), help="Where to write it."),
                *PredictOptions.only("horizon"),
            ]
        ],
    ),
}
