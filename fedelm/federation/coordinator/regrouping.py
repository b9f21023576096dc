"""Going on with other sites. Totals from before and after show the figures of those that left or joined.

So all must have granted it: those that are there by answering `Regroup`, and those that are gone by what they
announced while they were there.
"""

from fedelm.errors import PolicyError
from fedelm.federation.coordinator.checkpoint import Progress
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.protocol.catalogue import CATALOGUE
from fedelm.federation.protocol.streaming import AddRows, Regroup

RULE = CATALOGUE[Regroup].grant


def regroup(
    federation: Federation, progress: Progress, opening: AddRows | None, *, own: bool = False
) -> None:
    """Open a conversation, and announce any change. The user's `own` files need no grant."""
    before, now = set(progress.sites or federation.sites), set(federation.sites)
    for site in () if own else sorted(before - now - set(progress.granting)):
        raise PolicyError(
            f"Site {site} has not granted that the others go on without it, which would show its own "
            f"figures: that takes `{RULE} = true` in its --policy file or its study."
        )
    federation.begin()
    if changed := tuple(sorted(before ^ now | set(progress.changed))):
        federation.total(Regroup(changed, opening))
    progress.sites, progress.changed = tuple(sorted(now)), changed
    progress.granting = federation.granting(Regroup)
