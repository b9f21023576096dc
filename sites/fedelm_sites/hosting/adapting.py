"""What a shared model is worth to one site: its own model, and how both compare with training alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

from fedelm.errors import InputError
from fedelm.federation.coordinator.cells import NothingToScoreError
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.metrics import scored
from fedelm.federation.coordinator.study.scope import Scope
from fedelm.federation.coordinator.training import fit
from fedelm.federation.inline import InlineEngine
from fedelm.federation.site.own_model import Sample, own_model
from fedelm.federation.site.responder import Responder
from fedelm.federation.site.site import Site
from fedelm.layers import LAYERS
from fedelm.model.findings import FEWEST
from fedelm.model.network import Model
from fedelm.model.summary import Metrics
from fedelm.options import SolverOptions, TrainingOptions
from fedelm.threads import single_threaded_blas

FEW_ROWS = 100
"""Below this, the standard error of an accuracy can be over five points."""
AS_GOOD = "No model of this site's own is clearly better than the shared one."

_SCORES = {
    "c_index": "C-index",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "log_loss": "log loss",
    "rmse": "RMSE",
    "r2": "R2",
    "deviance": "deviance",
    "arrmse": "aRRMSE",
}


class _Guarded(Federation):
    """One site that counts first, as several do: its model and its scores may be shown to others."""

    @property
    def guarded(self) -> bool:
        return True


@dataclass
class Adapting:
    """All of it happens in the site's process, and its text is for the site alone.

    `reopen` gives the site's rows afresh. A stream has none, as it does not read old rows again.
    """

    name: str
    shared: Model
    options: TrainingOptions
    """They say which rows count, and which are held out."""
    reopen: Callable[[], Site] | None

    def own(self, sample: Sample) -> tuple[Model | None, list[str]]:
        """With the lines that tell of it."""
        options = self.options
        # Only a grown layer can find alone what the shared one lacks. Under a time, its folds would differ.
        rival = self.reopen and LAYERS[options.layer].grows and not options.holdout_after
        with single_threaded_blas():
            own = own_model(
                self.shared, sample, self.name, options.holdout, lambda: self.alone if rival else None
            )
        lines = [f"Its own model is {own.summary.origin}." if own else AS_GOOD]
        if self.reopen and (options.holdout or options.holdout_after):
            lines += self._compared(own, sample)
        return own, lines

    @cached_property
    def alone(self) -> Model | None:
        """None if the site's rows are too few."""
        summary, schema = self.shared.summary, self.shared.schema
        options = replace(self.options, solver=SolverOptions())
        if not LAYERS[options.layer].grows:
            fixed = {"scale": summary.scale, "C": summary.C, "lambda1": summary.lambda1}
            options = replace(options, max_neurons=None, curvature="gram", **cast(Any, fixed))
        try:  # The schema decides each row's draw, so with any other it would train on held-out rows.
            return fit(self._site(), schema.options, options, schema=schema, deliver=False)
        except InputError:
            return None

    def _site(self) -> Federation:
        assert self.reopen
        return _Guarded(InlineEngine([Responder(self.name, self.reopen())]))

    def _compared(self, own: Model | None, sample: Sample) -> list[str]:
        options = self.options
        site = Scope(self.shared.schema.options, options.where, options.holdout_after).opened(self._site())
        try:
            shared = scored(site, self.shared, options.holdout, appraised=False)
        except NothingToScoreError:
            return ["Too few of this site's people fell in the holdout to score the models on."]
        alone = self.alone if sample.count else None
        ours = scored(site, own, options.holdout, appraised=False) if own else shared
        lines = [f"Scores on this site's {shared.rows:,} held-out rows, which are not sent:"]
        theirs = alone.summary.holdout if alone else None
        if theirs and theirs.horizon != shared.horizon:
            theirs = replace(theirs, auc=None, log_loss=None)
        lines += _table({"alone": theirs, "shared": shared, "own": ours})
        if alone is None:
            lines.append("This site has too few training rows to train alone.")
        elif self.shared.schema.task == "classification" and len(set(sample.rows.targets[:, 0])) == 1:
            lines.append("This site's training rows hold one class, so alone it can predict no other.")
        elif not LAYERS[options.layer].grows:
            lines.append("Alone it had the shared model's settings, which were not tuned for this site.")
        return lines + ["With so few rows, a small difference may be chance."] * (shared.rows < FEW_ROWS)


def _table(models: dict[str, Metrics | None]) -> list[str]:
    """Two accuracies that are a few rows apart could give the outcomes of those on whom the models differ."""
    rows, shown, alike = [["", *models]], list[float](), set()
    for name in "shared", "alone", "own":
        if (metrics := models[name]) and metrics.accuracy is not None:
            right = metrics.accuracy * metrics.rows
            if metrics is not models["shared"] and any(abs(right - other) < FEWEST - 0.5 for other in shown):
                alike |= {(name, "accuracy"), (name, "balanced_accuracy")}
            else:
                shown.append(right)
    for key, label in _SCORES.items():
        if getattr(models["shared"], key) is not None:
            values = {name: getattr(metrics, key, None) for name, metrics in models.items()}
            texts = {name: "-" if value is None else f"{value:#.4g}" for name, value in values.items()}
            rows.append([label, *("alike" if (name, key) in alike else text for name, text in texts.items())])
    return [f"  {label:<17}" + "".join(f"{cell:>11}" for cell in cells) for label, *cells in rows]


def own_path(out: Path, site: str) -> Path:
    """Where a local site's own model lies, beside the shared one."""
    name = "".join(quote(char, "") if char in '%/\\:*?"<>|' else char for char in site)
    return Path(f"{out}.own", f"{name}.parquet")


def with_own_models(model: Model, out: Path | None) -> Model:
    """For local sites, which have by now written their own models beside `out`, or removed earlier ones."""
    summary = model.summary
    paths = {site: out and own_path(out, site) for site in summary.site_names}
    found = {site: str(path) if path and path.is_file() else None for site, path in paths.items()}
    return replace(model, summary=replace(summary, findings=replace(summary.findings, own_models=found)))
