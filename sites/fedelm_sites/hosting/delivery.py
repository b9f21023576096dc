"""What a site does with the model that a run leaves it: keep it, and score it for itself."""

import re
import threading
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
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
from fedelm.federation.site.responder import Exchange, Gate
from fedelm.federation.site.site import Site
from fedelm.model.network import Model
from fedelm_sites.hosting.comparison import compare


class Delivery(Gate):
    """`reopen` gives the site's rows afresh, so that scoring shares nothing with the next run.

    A site that follows its data has none: it does not read old rows again, and so scores no model.
    """

    def __init__(
        self, name: str, folder: Path | None, reopen: Callable[[], Site] | None, observer: Observer
    ) -> None:
        self._name, self._folder, self._reopen, self._observer = name, folder, reopen, observer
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
                if self._trained and model.summary.update:  # A stream's classes and columns change.
                    now = self._trained.schema
                    schema = replace(
                        schema, classes=now.classes, features=now.features, left_out=now.left_out
                    )
                if self._trained != SumColumns(schema, model.summary.options.holdout):
                    raise ProtocolError("The delivered model is not the one that this run trained.")

    def record(self, exchange: Exchange) -> None:
        self.final = False
        if isinstance(exchange.request, Deliver) and isinstance(exchange.reply, Done):
            model = exchange.request.model
            self.final = not model.summary.update
            if self._folder:
                self._keep(model, self._folder)
            if self._reopen and not model.summary.privacy:
                arguments = model, self._reopen, self._scoring
                self._scoring = threading.Thread(target=self._score, args=arguments, daemon=True)
                self._scoring.start()

    def wait(self) -> None:
        if self._scoring:
            self._scoring.join()

    def _keep(self, model: Model, folder: Path) -> None:
        name = re.sub(r"[^\w-]+", "-", self._name)
        edition = "latest" if model.summary.update else f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}"
        path = folder / f"{name}-{edition}.parquet"
        try:
            folder.mkdir(parents=True, exist_ok=True)
            model.save(path)
        except (OSError, FedelmError) as error:
            # The run has succeeded for everyone else.
            cause = error.message if isinstance(error, FedelmError) else error
            self._observer(
                Notice(f"The model was not kept; ask the coordinator for it. {cause}", warning=True)
            )
        else:
            self._observer(Notice(f"Kept the model as {path}."))

    def _score(self, model: Model, reopen: Callable[[], Site], earlier: threading.Thread | None) -> None:
        if earlier:
            earlier.join()
        try:
            self._observer(Notice(compare(model, reopen())))
        except FedelmError as error:
            self._observer(Notice(f"The model could not be scored here. {error.message}", warning=True))
