"""What follows a training: scoring each site by a model that never saw it, and the rest of a report."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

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
from fedelm.optim.folds import SLICES
from fedelm.optim.memory import SOLVER_MATRICES
from fedelm.options import TrainingOptions, training_options
from fedelm.tables.options import ColumnOptions

MOST_COEFFICIENTS = 500
"""Beyond this, an ordinary regression is too slow to train for the sake of a comparison."""
SLIGHT_RIDGE = 0.1
"""The C that gives scikit-learn's default penalty. With none, a rare level can ruin the scores."""
MOST_SINGLY, GROUPS = 8, 5
"""Up to so many sites are left out one by one. More are dealt into groups, so that the trainings stay few."""
BYTES_AT_ONCE = 2**31
"""Trainings that run at once take about this much of all sites' memory at most. Larger ones take turns."""


def groups_of(sites: Sequence[str]) -> list[list[str]]:
    count = len(sites) if len(sites) <= MOST_SINGLY else GROUPS
    return [sorted(sites)[first::count] for first in range(count)]


def bytes_to_train(model: Model) -> float:
    """Roughly what its training held at all sites: the folds' matrices, and the rows' hidden outputs."""
    summary = model.summary
    tried = [model.neurons_kept, *(candidate.neurons for candidate in summary.candidates)]
    neurons = summary.options.neurons if summary.options.layer == "random" else 1 + max(tried)
    matrices = len(summary.site_names) * (SOLVER_MATRICES + 4 * max(SLICES, model.schema.outputs))
    # A site with fewer rows than neurons factors its rows' products instead.
    side = min(neurons, summary.rows.training / len(summary.site_names))
    return 8 * (matrices * side**2 + neurons * summary.rows.training)


def check_leaving_out(federation: Federation) -> None:
    """Before the training, so that nobody waits for a refusal."""
    require(len(federation.sites) > 1, "--leave-site-out needs two sites or more: add one, or use --holdout.")
    federation.begin()
    for kind in Without, Alone:
        federation.insist(kind, "--leave-site-out")
    federation.without(*groups_of(federation.sites)[0]).begin()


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
            other = optional("ordinary regression", partial(self._fit, federation, linear), self.observer)
            found = replace(found, linear_holdout=other.summary.holdout if other else None)
        if self.leave_site_out:
            groups = groups_of(federation.sites)
            self._leave_out(groups, linear)
            own, compared = self._scored(linear=False), self._scored(linear=True)
            # A mean over other sites would be no comparison.
            compared = {site: compared[site] for site in own} if compared.keys() >= own.keys() else {}
            found = replace(found, site_validation=own, linear_site_validation=compared or None)
            found = replace(found, site_groups=groups if groups[0][1:] else None)
        found_for = (self.scores.get((site, False)) for site in federation.sites)
        failures = [text for text in found_for if isinstance(text, str)]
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

    def _leave_out(self, groups: list[list[str]], linear: TrainingOptions | None) -> None:
        each = f"of {len(groups)} groups of sites" if groups[0][1:] else "site"
        self.observer(Stage(f"Training without each {each}"))
        at_once = max(1, int(BYTES_AT_ONCE / bytes_to_train(self.model)))
        for first in range(0, len(groups), at_once):
            self.federation.in_step(
                [
                    partial(self._score, group, options, options is linear)
                    for options in filter(None, [self.asked, linear])
                    for group in groups[first : first + at_once]
                    if (group[-1], options is linear) not in self.scores
                ]
            )

    def _score(self, group: list[str], options: TrainingOptions, linear: bool, view: Federation) -> None:
        """The group rests from the first request on, so it shapes neither the columns nor the tuning."""

        def lacks(site: str, why: str | InputError) -> None:
            if isinstance(why, InputError):
                cause = f"Without {'its group' if group[1:] else 'it'}: "
                why = cause * (not isinstance(why, PolicyError)) + why.message
            self.scores[site, linear] = f"Site {site} has no score by a model that never saw it. {why}"

        try:
            model = self._fit(view.without(*group), options)
        except InputError as error:
            for site in group:
                lacks(site, error)
            return
        if model.baseline and self.model.horizon:
            model = model.at(min(self.model.horizon, model.baseline.times[-1]))
        for site in group:
            try:
                if metrics := at_site(view, site, model, self._scope):
                    self.scores[site, linear] = metrics
                else:
                    lacks(site, f"It has under {FEWEST} people to score.")
            except InputError as error:
                lacks(site, error)

    def _scored(self, *, linear: bool) -> dict[str, Metrics]:
        found = {site: self.scores.get((site, linear)) for site in self.federation.sites}
        return {site: own for site, own in found.items() if isinstance(own, Metrics)}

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
