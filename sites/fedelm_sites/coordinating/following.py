"""Keeping a model up to date with sites whose data grows, on any engine."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from fedelm.errors import InputError, StorageError, require
from fedelm.events import Notice, Observer
from fedelm.federation.coordinator.checkpoint import Checkpoint
from fedelm.federation.coordinator.stream import Stream
from fedelm.formats.storage import own
from fedelm.model.network import Model
from fedelm.options import StreamOptions
from fedelm.options.reading import from_keywords
from fedelm.threads import share_one_heap
from fedelm_sites import engines
from fedelm_sites.coordinating.connecting import connected
from fedelm_sites.coordinating.membership import Membership
from fedelm_sites.coordinating.session import Session
from fedelm_sites.deployment import Location
from fedelm_sites.hosting.adapting import with_own_models
from fedelm_sites.hosting.config import Data, lasting_sites, paths_among
from fedelm_sites.hosting.site_log import warn
from fedelm_sites.overwriting import check_apart, check_model_path
from fedelm_sites.privacy import check_private
from fedelm_sites.settings import training_settings

POLL_SECONDS = 1.0
RETRY_SECONDS = 2.0


def follow(
    data: Data = (),
    *,
    target: str | Sequence[str],
    out: Location,
    every: int | None = None,
    forget: float | None = None,
    window: int | None = None,
    state: Location | None = None,
    resume: bool = False,
    refit: bool = False,
    observer: Observer | None = None,
    **options: Any,
) -> Generator[Model, None, None]:
    """Yield a first model, and then one for each update, as `fedelm coordinate --follow` does.

        for model in follow(["north/", "south.csv"], target="y", out="model.parquet", every=1000):
            print(model.summary.update)

    Each step waits for enough new rows, and saves its model to `out`. If the update is held back, that is the
    last good one: see `model.summary.history[-1]`. Closing the generator ends the run.
    `resume` goes on from the file `OUT.stream`, and `refit` starts over on all rows. Local sites store their
    statistics in the folder `state`, by default `OUT.sites`. See `train` and `StreamOptions` for the rest.
    """
    observer = observer or warn
    engines.divert_site_ranks(options.get("engine"))
    settings = training_settings({"target": target, **options})
    if settings.privacy:
        check_private({"follow": True})
    following = from_keywords(StreamOptions, {"every": every, "forget": forget, "window": window})
    sites, destination, deployment = lasting_sites(data), Path(out).expanduser(), settings.deployment
    path = Path(f"{destination}.stream")
    folder = Path(state or f"{destination}.sites").expanduser().absolute()
    check_model_path(destination, paths_among(sites))
    check_apart(folder, paths_among(sites), "give another --state")
    require(sites or deployment.node_data or not state, "A remote site takes --state at its own serve-site.")
    require(
        state or not deployment.node_data, "Say with --state where the nodes are to store their statistics."
    )
    require(not (resume and refit), "--resume goes on and --refit starts over: give one of them.")

    def listed(model: Model) -> Model:
        return with_own_models(model, destination) if sites else model

    began = time.monotonic()
    share_one_heap()
    with ExitStack() as stack:
        stack.enter_context(own(path, f"Another run is writing {path}: stop it, or give another --out."))
        checkpoint = Checkpoint(settings.columns, settings.training, path, following=following)
        checkpoint.open_stream(resume=resume, refit=refit)
        if resume and not checkpoint.progress.stream:
            observer(Notice(f"There is no stream in {path} yet, so one begins."))
        session = stack.enter_context(connected(sites, settings, observer, destination, folder))
        membership = Membership(session)
        membership.gather(checkpoint.progress.sites, began)
        stream = Stream(
            session.connection,
            checkpoint,
            masked=deployment.masking,
            observer=observer,
            publish=lambda model: listed(model).save(destination),
            changing=deployment.min_sites is not None,
            own=bool(sites) and deployment.engine != "mpi",
        )
        with suppress(GeneratorExit):
            yield from map(listed, _updates(stream, session, membership))


def _updates(stream: Stream, session: Session, membership: Membership) -> Iterator[Model]:
    remedy = "The stream has stopped. Bring the site back and repeat the command with --resume"
    remedy += "." if session.deployment.min_sites else "; add --min-sites K to go on without it."
    trouble = ""
    while True:
        model = None
        try:
            if stream.begun:
                membership.admit()
            model = membership.persist(lambda: session.persist(stream.update, remedy), remedy, stream.convene)
            trouble = ""
        except InputError as error:
            if membership.turn_away(error):
                continue
            if not (isinstance(error, StorageError) and stream.begun):
                raise
            if trouble != (trouble := error.message):
                session.observer(
                    Notice(f"{trouble} The update is tried again until it can be.", warning=True)
                )
            time.sleep(RETRY_SECONDS)
        if model:
            membership.settle()
            yield model
        else:
            time.sleep(POLL_SECONDS)
