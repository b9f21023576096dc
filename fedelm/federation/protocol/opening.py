"""The requests that open a conversation: all that is asked under one set of keys."""

from dataclasses import dataclass
from functools import partial

from fedelm.federation.protocol.catalogue import declare
from fedelm.federation.protocol.checks import Case, Objection, enforces
from fedelm.federation.protocol.intent import ANY, Intent
from fedelm.federation.protocol.limits import MEDIUM, check_texts, sound
from fedelm.federation.protocol.replies import Done, Greeting
from fedelm.options import MAX_SITES


@declare(
    reply=Greeting,
    reveals="The site's name, its version of the protocol, a new public key, and which rules it has off.",
    max_bytes=MEDIUM,
    serves=ANY,
    release=(),
    alone=True,
)
@dataclass(frozen=True)
class Hello:
    """Begins a conversation: the site forgets all state and makes a new key."""

    protocol: int
    intent: Intent | None = None

    def check(self) -> None:
        sound(self.protocol > 0)
        if self.intent:
            self.intent.check()


@enforces("min_sites")
def _enough_sites(case: Case, least: int) -> Objection:
    peers = case.request
    sites = len(peers.everyone if isinstance(peers, Alone) else peers.names)
    if sites >= least or (case.facts.alone and not isinstance(peers, Alone)):
        return None
    also = " and require_masking = false" if sites == 1 and case.rules.require_masking else ""
    reason = f"asks for {least} sites in a run, and this one has {sites}"
    return reason, f"Add sites, or set min_sites = {sites}{also}"


@enforces("require_masking")
def _masked(case: Case, required: bool) -> Objection:
    if not required or case.facts.masked or case.facts.alone:
        return None
    remedy = "Leave out --no-masking" if len(case.request.names) > 1 else "Add a site, as masks need two"
    return "refuses a run whose sums are not masked", f"{remedy}, or set it to false"


_introduction = partial(
    declare, reply=Done, admit=(_enough_sites, _masked), release=(), alone=True, max_bytes=MEDIUM
)


@_introduction(reveals="Only that the site accepts these partners.", serves=ANY)
@dataclass(frozen=True)
class Peers:
    """All the sites of this conversation, with their public keys if replies are to be masked."""

    names: tuple[str, ...]
    keys: tuple[bytes, ...]

    @property
    def everyone(self) -> tuple[str, ...]:
        return self.names

    def check(self) -> None:
        check_texts(self.names, MAX_SITES, "sites")
        sound(len(set(self.names)) == len(self.names), len(self.keys) in (0, len(self.names)))


@dataclass(frozen=True)
class Subset(Peers):
    """In place of `Peers`. The resting sites answer each later request with `Done`, and no more."""

    resting: tuple[str, ...]

    @property
    def everyone(self) -> tuple[str, ...]:
        return self.names + self.resting

    def check(self) -> None:
        super().check()
        check_texts(self.resting, MAX_SITES, "sites")
        sound(len(set(self.everyone)) == len(self.everyone))


@_introduction(
    reveals="The scores and tables that follow are one site's own, unmasked.",
    grant="allow_by_site",
    admit=(_enough_sites,),
    serves=("train", "evaluate", "describe"),
)
@dataclass(frozen=True)
class Alone(Subset):
    """Every site must grant it, since the others' figures would give the last one's by subtraction."""

    def check(self) -> None:
        super().check()
        sound(len(self.names) == 1)


@_introduction(
    reveals="The totals that follow lack one site or a group, whose own they give by subtraction.",
    grant="allow_leave_out",
    serves=("train",),
)
@dataclass(frozen=True)
class Without(Subset):
    pass
