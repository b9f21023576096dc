"""The requests by which a stream judges an update, and by which a run changes its sites."""

from dataclasses import dataclass

import numpy as np

from fedelm.arrays import Array, zeros
from fedelm.federation.protocol.catalogue import Use, declare
from fedelm.federation.protocol.limits import check_network, check_texts
from fedelm.federation.protocol.messages import AddRows, Share
from fedelm.model.network import Model
from fedelm.options import MAX_SITES


@dataclass(frozen=True)
class Comparison:
    rows: Array
    """The sampled rows from before this update, and from this update."""
    losses: Array
    """Those two parts x models."""
    targets: Array
    """On the earlier rows, the totals of the first model's encoded targets and of their squares."""


@declare(
    reply=Share,
    reveals="The squared error of two models on a sample of the earlier rows and of the new ones, "
    "and the earlier sample's mean and variance of the targets.",
    rule="allow_monitoring",
    limits=lambda request: request.check(),
    uses=lambda request: Use(request.models[0].schema, max(model.neurons_kept for model in request.models)),
    serves=("follow",),
)
@dataclass(frozen=True)
class Compare:
    """After an update's solve, to learn whether its model is worse than the published one."""

    models: tuple[Model, Model]

    def blank(self) -> Comparison:
        return Comparison(*zeros(2, (2, 2), (2, self.models[0].schema.outputs)))

    def check(self) -> None:
        for model in self.models:
            check_network(model.encoding, model.layer)


@dataclass(frozen=True)
class Regrouped:
    sites: Array


@declare(
    reply=Share,
    reveals="Only that the site goes on after others have left or joined. Totals from before and after "
    "then show those sites' own figures.",
    rule="allow_site_changes",
    limits=lambda request: request.check(),
    uses=lambda request: Use(within=(request.opening.prepare,) if request.opening else ()),
)
@dataclass(frozen=True)
class Regroup:
    """Opens each epoch of a run that has been summed over other sites, until a model covers the new ones."""

    changed: tuple[str, ...]
    """The sites that have left or joined."""
    opening: AddRows | None = None
    """In a stream, its terms, from which a newcomer starts with no rows."""

    def blank(self) -> Regrouped:
        return Regrouped(np.zeros(1))

    def check(self) -> None:
        check_texts(self.changed, 2 * MAX_SITES, "sites")
        if self.opening:
            self.opening.check()
