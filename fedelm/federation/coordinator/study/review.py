"""What follows a training: scoring each site by a model that never saw it, and the rest of a report."""

import time
from dataclasses import dataclass, field, replace

from fedelm.errors import InputError, PolicyError, require
from fedelm.events import Event, Notice, Observer, Round, Stage, Tried
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.study.inquiries import at_site, described, optional
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.training import fit
from fedelm.federation.protocol.opening import Alone, Without
from fedelm.model.findings import FEWEST
from fedelm.model.network import Model
from fedelm.model.summary import Findings, Metrics
from fedelm.options import TrainingOptions, training_options
from fedelm.tables.options import ColumnOptions

MOST_COEFFICIENTS = 500
"""Beyond this, an ordinary regression is too slow to train for the sake of a comparison."""
SLIGHT_RIDGE = 0.1
"""The C that gives scikit-learn's default penalty. With none, a rare level can ruin the scores."""


def check_leaving_out(federation: Federation) -> None:
    """Before the training, so that nobody waits for a refusal."""
    require(len(federation.sites) > 1, "--leave-site-out needs two sites or more: add one, or use --holdout.")
    federation.begin()
    for kind in Without, Alone:
        federation.insist(kind, "--leave-site-out")
    federation.without(federation.sites[0]).begin()


@dataclass
class Review:
    """After a `SiteLostError`, `finish` goes on from the last model that it scored."""

    federation: Federation
    model: Model
    asked: TrainingOptions
    """The options as they were given, so that each training makes its own choices."""
    observer: Observer
    leave_site_out: bool
    findings: bool
    scores: dict[tuple[str, bool], Metrics | str] = field(default_factory=dict)
    """By the site left out and whether the model is the linear one. A text says why there are none."""
    unfinished: bool = False
    began: float = field(default_factory=time.monotonic)

    def finish(self) -> Model:
        model, federation, linear = self.model, self.federation, self._linear()
        found = described(federation, model, self._scope, self.observer) if self.findings else Findings()
        if self.findings and linear and model.summary.holdout:
            self.observer(Stage("Training an ordinary regression, for comparison"))
            other = optional("ordinary regression", lambda: self._fit(federation, linear), self.observer)
            found = replace(found, linear_holdout=other.summary.holdout if other else None)
        if self.leave_site_out:
            own = self._left_out(self.asked, False)
            compared = self._left_out(linear, True) if linear else {}
            # A mean over other sites would be no comparison.
            compared = {site: compared[site] for site in own} if compared.keys() >= own.keys() else {}
            found = replace(found, site_validation=own, linear_site_validation=compared or None)
        failures = [text for (_, linear), text in self.scores.items() if isinstance(text, str) and not linear]
        if self.unfinished and model.summary.converged:
            failures.append(
                "A model that was trained only to be scored stopped short of its tolerance, so the scores at "
                "unseen sites or those of the ordinary regression may be off."
            )
        for text in failures:
            self.observer(Notice(text, warning=True))
        summary = replace(
            model.summary,
            findings=found,
            warnings=(*model.summary.warnings, *failures),
            rounds=federation.exchanges,
            seconds=model.summary.seconds + time.monotonic() - self.began,
            bytes_by_request=federation.traffic,
            revealed=tuple(sorted(federation.revealed)),
        )
        return replace(model, summary=summary)

    @property
    def _columns(self) -> ColumnOptions:
        return self.model.schema.options

    @property
    def _scope(self) -> Scope:
        return Scope(self._columns, self.asked.where, self.asked.holdout_after)

    def _left_out(self, options: TrainingOptions, linear: bool) -> dict[str, Metrics]:
        for site in self.federation.sites:
            if (site, linear) in self.scores:
                continue
            self.observer(Stage(f"Training {'an ordinary regression ' * linear}without {site}"))
            lacking = f"Site {site} has no score by a model that never saw it."
            try:
                model = self._fit(self.federation.without(site), options)
                if model.baseline and self.model.horizon:
                    model = model.at(min(self.model.horizon, model.baseline.times[-1]))
                metrics = at_site(self.federation, site, model, self._scope)
                self.scores[site, linear] = metrics or f"{lacking} It has under {FEWEST} people to score."
            except InputError as error:
                remedy = "" if isinstance(error, PolicyError) else "Without it: "
                self.scores[site, linear] = f"{lacking} {remedy}{error.message}"
        return {
            site: own
            for (site, kind), own in self.scores.items()
            if kind == linear and not isinstance(own, str)
        }

    def _fit(self, federation: Federation, options: TrainingOptions) -> Model:
        def progress(event: Event) -> None:
            """The first training has said all the rest."""
            if isinstance(event, Tried | Round):
                self.observer(event)

        model = fit(federation, self._columns, options, observer=progress, deliver=False)
        self.unfinished |= not model.summary.converged
        return model

    def _linear(self) -> TrainingOptions | None:
        """The options of an ordinary regression on the same rows, if there is one to compare with."""
        asked, inputs = self.asked, len(self.model.encoding.inputs)
        wide = inputs * self.model.schema.outputs > MOST_COEFFICIENTS
        if self.model.summary.coefficients is not None or asked.curvature == "none" or wide:
            return None
        same = ("exposure", "class_weight", "holdout", "holdout_after", "where")
        given = {name: getattr(asked, name) for name in same}
        loss = asked.loss if self.model.link == "log" else "auto"
        return training_options(
            given | {"layer": "linear", "loss": loss, "C": SLIGHT_RIDGE, "fill_gaps": True}
        )
