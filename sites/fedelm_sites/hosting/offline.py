"""Adapting a finished model to a site that took no part in its training."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fedelm.errors import require
from fedelm.events import Notice, Observer, Stage
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study import inquiries
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.inline import InlineEngine
from fedelm.federation.site.own_model import sample, setup_of
from fedelm.federation.site.responder import Responder
from fedelm.federation.site.site import Site
from fedelm.federation.site.snapshot import open_snapshot
from fedelm.model.network import Model, load
from fedelm.options.reading import from_keywords
from fedelm.tables.options import ColumnOptions, FileOptions
from fedelm_sites.deployment import Deployment, Location
from fedelm_sites.hosting.adapting import Adapting
from fedelm_sites.hosting.config import Frame, local_sites, paths_among, sites_of
from fedelm_sites.hosting.site_log import logging_to, warn, with_detail
from fedelm_sites.overwriting import check_model_path


def adapt(
    model: Model | Location,
    data: Location | Frame,
    *,
    out: Location | None = None,
    holdout: float = 0.0,
    accept: str | Sequence[str] = (),
    observer: Observer | None = None,
    **options: Any,
) -> Model:
    """A site's own model, as `fedelm adapt` gives it. If none is clearly better, that is the model itself.

    `data` is one file, folder or frame, and the options are `FileOptions`. With a `holdout`, the observer
    hears how three models do on those rows: the site's alone, the shared one and its own.
    """
    observer, sites = observer or warn, sites_of(data)
    require(len(sites) == 1, "A model is adapted to one site: give one file, or a folder of its files.")
    if destination := None if out is None else Path(out).expanduser():
        check_model_path(destination, paths_among(sites))
    shared = model if isinstance(model, Model) else load(model)
    training = replace(shared.summary.options, where=(), holdout=holdout, holdout_after=None)
    (config,) = local_sites(sites, from_keywords(FileOptions, options), Deployment())
    reopen = partial(Site, open_snapshot(config.table, config.files))
    site = reopen(notify=lambda text: observer(Notice(text, warning=True)))
    with with_detail(observer) as sorted_out, logging_to(sorted_out):
        observer(Stage("Adapting the model"))
        # Rows that cannot be scored cannot be learnt from, and scoring says why.
        federation = Federation(InlineEngine([Responder(config.name, site)]))
        accepting = shared.accepting(from_keywords(ColumnOptions, {"accept": accept}).accept)
        if trained := inquiries.evaluate(federation, accepting, Scope(shared.schema.options)).training_sites:
            # The site took part after all, so only that run's holdout and folds are unseen.
            training = replace(training, holdout=shared.summary.options.holdout)
        rows = sample(
            shared, partial(site.rows, shared.schema), training.holdout, setup_of(shared) if trained else None
        )
        own, lines = Adapting(config.name, shared, training, reopen).own(rows)
    observer(Notice("\n".join(lines)))
    if destination:
        (own or shared).save(destination)
    return own or shared
