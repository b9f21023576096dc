"""Training and scoring across sites, on any engine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from fedelm.errors import InputError, require
from fedelm.events import Observer
from fedelm.federation.coordinator import training
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.site.row_pass import Resources
from fedelm.model.network import Model, load
from fedelm.model.summary import Metrics
from fedelm.optim.backend import Backend
from fedelm.tables.options import FileOptions
from fedelm.tables.readers.sources import check_exists
from fedelm_sites import engines
from fedelm_sites.coordinating.rejoining import Rejoining
from fedelm_sites.deployment import Deployment, Location
from fedelm_sites.hosting.config import Data, Frame, local_sites, paths_among, resources_of, sites_of
from fedelm_sites.hosting.site_log import warn, with_detail
from fedelm_sites.overwriting import check_model_path
from fedelm_sites.settings import Settings, files_and_deployment, training_settings


def train(
    data: Data | Frame = (),
    *,
    target: str | Sequence[str],
    out: Location | None = None,
    resume: bool = False,
    observer: Observer | None = None,
    **options: Any,
) -> Model:
    """Train one model across sites, as `fedelm coordinate` does.

        model = train(["a.csv", "b.csv"], target="y", neurons=500, out="model.parquet")
        model = train(address="10.0.0.1:6379", sites=3, target="y")

    Each path or frame in `data` is one site. The options are named as the flags are: see `ColumnOptions`,
    `FileOptions`, `TrainingOptions`, `SolverOptions` and `Deployment`. Given `out`, the model is saved there,
    and a run that fails leaves a checkpoint beside it for `resume`. The observer hears `fedelm.events`;
    without one, warnings are issued as `FitWarning`.
    """
    observer = observer or warn
    engines.divert_site_ranks(options.get("engine"))
    sites, destination = sites_of(data), None if out is None else Path(out).expanduser()
    paths = paths_among(sites)
    if len(paths) < len(sites):
        options["engine"] = options.get("engine") or "inline"
    settings = training_settings({"target": target, **options})
    checkpoint = _checkpoint(settings, paths, destination, resume)
    with connected(sites, settings.files, settings.deployment, observer) as connection:
        model = _fit(connection, settings, checkpoint, observer, keep=resume)
        if destination:
            model.save(destination)
        checkpoint.remove()
    return model


def evaluate(
    model: Model | Location, data: Data | Frame = (), *, observer: Observer | None = None, **options: Any
) -> Metrics:
    """Score a model on all the rows of files and frames or, with `address` and `sites`, remote sites."""
    observer = observer or warn
    engines.divert_site_ranks(options.get("engine"))
    engine = options.get("engine") or ("ray" if options.get("address") else "inline")
    files, deployment = files_and_deployment(options | {"engine": engine}, "coordinator")
    model = model if isinstance(model, Model) else load(model)
    with connected(sites_of(data), files, deployment, observer) as connection:
        federation = Federation(connection, masked=deployment.masking)
        return Rejoining(connection, deployment, observer).persist(
            lambda: training.evaluate(federation, model),
            "Bring it back and evaluate again, or evaluate without it.",
        )


def _checkpoint(settings: Settings, paths: list[Path], out: Path | None, resume: bool) -> Checkpoint:
    if out is None:
        require(not resume, "--resume reads the checkpoint beside the model: give the same --out as before.")
        return Checkpoint(settings.columns, settings.training)
    check_model_path(out, paths)
    path = out.with_name(f"{out.name}.checkpoint")
    return Checkpoint(settings.columns, settings.training, path, resume=resume)


@contextmanager
def connected(
    paths: list[Path | Frame],
    files: FileOptions,
    deployment: Deployment,
    observer: Observer,
    state: Path | None = None,
) -> Iterator[engines.Connection]:
    _check_sites(paths, files, deployment)
    engine = engines.named(deployment.engine)
    configs = local_sites([deployment.node_data] if deployment.node_data else paths, files, deployment)
    configs = [replace(config, state=state) for config in configs]
    with with_detail(observer) as sorted_out, engine.connect(configs, deployment, sorted_out) as connection:
        yield connection


def _check_sites(paths: list[Path | Frame], files: FileOptions, deployment: Deployment) -> None:
    require(
        deployment.engine != "mpi" or len(paths_among(paths)) == len(paths),
        "--engine mpi would send a frame's rows to another rank: give files, or use --engine inline.",
    )
    if deployment.address:
        require(
            not paths, "With --address the sites are remote: leave out the files, or leave out --address."
        )
        require(deployment.sites or deployment.node_data, "Say how many sites to wait for, with --sites N.")
        require(
            deployment.node_data or (files, resources_of(deployment)) == (FileOptions(), Resources()),
            "A remote site reads its own files on its own hardware: give such options to its serve-site.",
        )
    elif deployment.engine != "mpi":
        require(
            deployment.engine != "flight", "--engine flight is for remote sites: add --address and --sites."
        )
        require(
            not deployment.sites, "--sites counts remote sites: add --address HOST:PORT, or leave it out."
        )
        require(paths, "Give one data file for each site, or --address and --sites for remote sites.")
        for path in paths_among(paths):
            check_exists(path)
        Backend(deployment.device)


def _fit(
    connection: engines.Connection, settings: Settings, checkpoint: Checkpoint, observer: Observer, keep: bool
) -> Model:
    """Train to the end, through any loss of a site that comes back."""
    federation = Federation(connection, masked=settings.deployment.masking)
    progress = checkpoint.progress
    again = "repeat the command with --resume" if checkpoint.path else "train again"

    def save() -> object:
        nonlocal keep
        keep = True
        checkpoint.save(now=True)
        return len(progress.candidates), progress.Z is None or progress.Z.tobytes()

    try:
        return Rejoining(connection, settings.deployment, observer).persist(
            lambda: training.fit(
                federation, settings.columns, settings.training, observer=observer, checkpoint=checkpoint
            ),
            f"The run has stopped. Bring the site back and {again}; "
            "or start a new run without that site, with one file fewer or a lower --sites.",
            on_loss=save,
        )
    except InputError:
        # `data` is set with this run's first save. Until then, any checkpoint is an earlier run's.
        if progress.data and not keep:
            checkpoint.remove()
        raise
