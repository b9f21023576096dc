"""The options that say what one command does, and are no part of a model."""

from dataclasses import dataclass
from pathlib import Path

from fedelm.options.definition import Options, option


@dataclass(frozen=True, kw_only=True)
class RunOptions(Options, section="Options"):
    out: Path = option(Path("model.parquet"), "Where to write the model.", "FILE")
    report: Path | None = option(None, "Also write a self-contained HTML report.", "FILE")
    table: Path | None = option(None, "Also save the cohort or the coefficients, as .csv or .xlsx.", "FILE")
    json: bool = option(False, "Print one JSON object instead of tables.")
    resume: bool = option(False, "Go on from the checkpoint of a stopped run.")
    leave_site_out: bool = option(False, "Also score each site by a model that was trained without it.")


@dataclass(frozen=True, kw_only=True)
class FollowOptions(Options, section="Streaming"):
    follow: bool = option(False, "Keep running, and publish a new model as rows arrive.")
    refit: bool = option(False, "Start the stream over, on all rows.")
    state: Path | None = option(
        None, "Where local sites store their statistics.", "FOLDER", shown="OUT.sites"
    )


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(Options, section="Options"):
    by_site: bool = option(False, "Also give each site's own scores.")
    by: str | None = option(None, "Also give the scores in each level of this column.", "COL")
    against: str | None = option(None, "Compare with the score in this column, on the same rows.", "COL")
    horizon: float | None = option(
        None, "For a time to an event, judge the risk by this time.", "T", shown="near the median follow-up"
    )
    threshold: float | None = option(None, "Call a row positive from this probability on, like 0.2.", "P")


@dataclass(frozen=True, kw_only=True)
class PredictOptions(Options, section="Options"):
    out: Path | None = option(
        None, "A .csv, .tsv or .parquet file. By default, CSV on standard output.", "FILE"
    )
    keep: tuple[str, ...] = option((), "Copy these columns to the output.", "COL,...")
    proba: bool = option(False, "Add the probability of each class.")
    threshold: float | None = option(None, "Call a row positive from this probability on, like 0.2.", "P")
    horizon: float | None = option(None, "For a time to an event, give the risk of it by this time.", "T")
    interval: float | None = option(
        None, "Add the range that holds this share of true values, like 0.9.", "SHARE"
    )
    residuals: bool = option(False, "Add each row's errors and outlier score. DATA needs the targets.")
    reasons: int | None = option(None, "Add the K columns that moved each row's prediction most.", "K")


@dataclass(frozen=True, kw_only=True)
class ServeOptions(Options, section="Options"):
    name: str | None = option(None, "What to call this site.", "NAME")
    policy: Path | None = option(None, "This site's rules, in TOML.", "FILE")
    study: Path | None = option(None, "Serve only this study: the coordinator's --config file.", "FILE")
    audit: Path | None = option(None, "Log what leaves, as JSON Lines.", "FILE")
    models: Path = option(Path("fedelm-models"), "Where to keep finished models.", "FOLDER")
    follow: bool = option(False, "Take in new files, and rows appended to a file.")
    state: Path | None = option(
        None, "Where to keep earlier runs, a budget and a stream.", "FOLDER", shown="~/.fedelm/state"
    )
    trust_members: bool = option(False, "Accept that all on Ray or MPI can read this site's files.")
    withdraw: bool = option(False, "Accept that rows of earlier runs are gone or changed, and exit.")
    dry_run: bool = option(False, "Show what the site would announce, and send nothing.")
    write_dictionary: Path | None = option(None, "With --dry-run, write a first dictionary.", "FILE")


@dataclass(frozen=True, kw_only=True)
class EnrolOptions(Options, section="Options"):
    out: Path | None = option(None, "The file to give the site.", "FILE", shown="NAME.enrolment")
    days: int = option(365, "How long the file is valid.", "N")
    replace: bool = option(False, "Issue a new file, and refuse the site's present one.")
    revoke: bool = option(False, "Refuse the site from now on.")
