"""What a site does with the model that a run leaves it: keep it, and fit and score a model of its own."""

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from fedelm.errors import FedelmError, ProtocolError
from fedelm.events import Notice, Observer
from fedelm.federation.protocol.catalogue import Request
from fedelm.federation.protocol.columns import SumColumns
from fedelm.federation.protocol.opening import Hello
from fedelm.federation.protocol.private.requests import Propose
from fedelm.federation.protocol.replies import Done
from fedelm.federation.protocol.scoring import Deliver
from fedelm.federation.protocol.streaming import AddRows
from fedelm.federation.site.own_model import Sample, sample
from fedelm.federation.site.responder import Exchange, Gate
from fedelm.federation.site.rounds import Problem
from fedelm.federation.site.site import Site, after
from fedelm.federation.site.statistics import Training
from fedelm.federation.site.stream.following import Stored
from fedelm.model.network import Model
from fedelm.tables.schema import Rows
from fedelm_sites.hosting.adapting import Adapting, own_path
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.overwriting import check_not_a_table


class Delivery(Gate):
    """`reopen` gives the site's rows afresh, so that scoring shares nothing with the next run."""

    def __init__(
        self, config: SiteConfig, site: Site, reopen: Callable[..., Site] | None, observer: Observer
    ) -> None:
        self._config, self._site, self._reopen, self._observer = config, site, reopen, observer
        self._failure = f"Site {config.name}: it could fit no model of its own."
        self._rows: Sample | None = None
        self._trained: SumColumns | None = None
        self._scoring: threading.Thread | None = None
        self.final = False
        """Whether the last request brought a finished model. A stream's is never the last."""

    def admit(self, request: Request) -> None:
        match request:
            case Hello():
                self._trained = None
            case SumColumns():
                self._trained = request
            case Propose(schema):
                self._trained = SumColumns(schema, 0.0)
            case AddRows():
                self._trained = SumColumns(request.prepare.encoding.schema, request.holdout)
            case Deliver(model):
                schema = model.schema
                if self._trained and model.summary.update and schema.options == self._trained.schema.options:
                    schema = self._trained.schema  # A stream's classes and columns change.
                if self._trained != SumColumns(schema, model.summary.options.holdout):
                    raise ProtocolError("The delivered model is not the one that this run trained.")
                with self._warning(self._failure):
                    self._rows = self._to_fit_on(model)

    def record(self, exchange: Exchange) -> None:
        self.final = False
        if isinstance(exchange.request, Deliver) and isinstance(exchange.reply, Done):
            model = exchange.request.model
            self.final = not model.summary.update
            rows, self._rows = self._rows, None
            reopen = self._reopen and partial(self._reopen, moves=self._site.moves)
            adapting = Adapting(self._config.name, model, model.summary.options, reopen)
            if self._config.served:
                arguments = adapting, rows, self._keep(model), self._scoring
                self._scoring = threading.Thread(target=self._adapt, args=arguments, daemon=True)
                self._scoring.start()
            elif self._config.out:  # The coordinator then looks for the file.
                self._adapt(adapting, rows, own_path(self._config.out, self._config.name))

    def wait(self) -> None:
        if self._scoring:
            self._scoring.join()

    def _to_fit_on(self, model: Model) -> Sample | None:
        """They are taken before the conversation ends. An update has only the sample that a stream keeps."""
        summary, site = model.summary, self._site
        if summary.privacy or not (self._config.served or summary.site_names[1:]):
            return None
        holdout, setup = summary.options.holdout, site[Problem].setup
        if summary.update and summary.update.number:
            state = site[Stored].state
            kept = Rows.joined(state.schema, vars(after(state.samples)).values())
            return sample(model, lambda: [state.seen_by(model.schema, kept)], holdout, setup)
        return sample(model, site[Training].rows, holdout, setup)

    def _keep(self, model: Model) -> Path | None:
        """Returns the place for the site's own model."""
        if not (folder := self._config.models):
            return None
        name = re.sub(r"[^\w-]+", "-", self._config.name)
        edition = "latest" if model.summary.update else f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
        path = folder / f"{name}-{edition}.parquet"
        with self._warning("The model was not kept; ask the coordinator for it."):
            _save(model, path)
            self._observer(Notice(f"Kept the model as {path}."))
        return folder / "own" / path.name

    def _adapt(
        self,
        adapting: Adapting,
        rows: Sample | None,
        path: Path | None,
        earlier: threading.Thread | None = None,
    ) -> None:
        if earlier:
            earlier.join()
        config, model, options = self._config, adapting.shared, adapting.options
        with self._warning(self._failure):
            if path and path.exists() and not config.served:
                check_not_a_table(path)
                path.unlink()  # It came from an earlier shared model.
            if rows is None:
                return
            own, lines = adapting.own(rows)
            # A service may read a stream's file, so that stays, with whichever model is better now.
            if path and (own or path.exists()):
                _save(own or model, path)
                lines += [f"Use {path} here."] * config.served
            if config.served and self._reopen and not (options.holdout or options.holdout_after):
                lines.append(
                    "The run held back no rows: with --holdout 0.2, it also shows how it does alone."
                )
            if own or lines[1:] or config.served:
                self._observer(Notice(f"Site {config.name}: " + "\n".join(lines)))

    @contextmanager
    def _warning(self, text: str) -> Iterator[None]:
        """The run has succeeded for everyone else."""
        try:
            yield
        except Exception as error:
            cause = error.message if isinstance(error, FedelmError) else repr(error)
            self._observer(Notice(f"{text} {cause}", warning=True))


def _save(model: Model, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    model.save(path)
