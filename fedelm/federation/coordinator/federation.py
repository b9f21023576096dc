"""The one primitive: broadcast a request, and get back the sum of the sites' replies."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from copy import copy
from functools import partial
from itertools import repeat
from typing import Protocol, TypeVar

from fedelm.errors import FedelmError, PolicyError, ProtocolError, require
from fedelm.federation.coordinator.lanes import Lane
from fedelm.federation.protocol import wire
from fedelm.federation.protocol.catalogue import CATALOGUE, PROTOCOL, Request, declaration_of
from fedelm.federation.protocol.intent import Intent
from fedelm.federation.protocol.opening import Alone, Hello, Peers, Subset, Without
from fedelm.federation.protocol.replies import FAULTS, Bundle, Done, Fault, Greeting, Joined, Share
from fedelm.optim.rounds import S, SumRequest
from fedelm.options import MAX_SITES

R = TypeVar("R")

_JOINED, _DONE = wire.encode(Joined()), wire.encode(Done())


class Engine(Protocol):
    """Carries bytes to a fixed set of sites and back. It holds no mathematics."""

    @property
    def sites(self) -> Sequence[str]:
        """The sites' names."""

    def arrivals(self, request: bytes) -> Iterable[tuple[int, bytes]]:
        """Hand the request to every site's `Responder`. Yield each reply as it comes, with its site's place.

        Raises `SiteLostError` when a site dies, hangs or loses its link.
        """


class Federation:
    """The coordinator's view of the sites. `begin` opens a conversation; the counts run on across them."""

    def __init__(self, engine: Engine, *, masked: bool = True, intent: Intent | None = None) -> None:
        self._engine, self._masking, self._intent = engine, masked, intent
        self.sites = self.everyone = tuple(engine.sites)
        require(1 <= len(self.sites) <= MAX_SITES, f"A run takes between 1 and {MAX_SITES} sites.")
        self.bytes_received: Counter[str] = Counter()
        self.revealed: set[str] = set()
        self._asked: Counter[str] = Counter()
        self._refusals: dict[str, str] = {}
        self._greetings: dict[str, Greeting] = {}
        self._part: type[Subset] | None = None
        self.reliance: dict[str, int] = {}
        """The sites that are under a privacy budget, each with the honest sites that it will count on."""

    @property
    def masked(self) -> bool:
        return self._masking and len(self.sites) > 1

    @property
    def guarded(self) -> bool:
        """Whether small cells are kept out of the sums. A lone site's rows are the user's own."""
        return len(self.everyone) > 1

    @property
    def exchanges(self) -> int:
        return self._asked.total()

    @property
    def traffic(self) -> tuple[tuple[str, int], ...]:
        """The bytes that one site has sent on average, by the request that it answered."""
        return tuple((name, size // len(self.everyone)) for name, size in self.bytes_received.items())

    def alone(self, site: str) -> "Federation":
        """The view of one site. Like `without`, it shares these counts and needs its own `begin`."""
        return self._among(Alone, (site,))

    def without(self, *sites: str) -> "Federation":
        return self._among(Without, tuple(name for name in self.sites if name not in sites))

    def in_step(self, works: Sequence[Callable[["Federation"], object]]) -> None:
        """Do each piece of work on a view of its own. One exchange carries the next request of each."""
        with ExitStack() as stack:
            lanes = [Lane(self.everyone, partial(self._in_lane, work)) for work in works]
            for lane in lanes:
                stack.callback(lane.abandon)
            requests = [lane.resume() for lane in lanes]
            while any(requests):
                for place, reply in self._engine.arrivals(wire.encode(Bundle(tuple(requests)))):
                    for lane, request, own in zip(lanes, requests, _unbundled(reply), strict=False):
                        if request:
                            lane.hand(place, own)
                self._asked[Bundle.__name__] += 1
                requests = [request and lane.resume() for lane, request in zip(lanes, requests, strict=True)]

    def _in_lane(self, work: Callable[["Federation"], object], lane: Lane) -> None:
        view = copy(self)
        view._engine, view._asked = lane, Counter()
        work(view)

    def _among(self, part: type[Subset], sites: tuple[str, ...]) -> "Federation":
        view = copy(self)
        view.sites, view._part = sites, None if sites == self.everyone else part
        return view

    @property
    def following(self) -> bool:
        return bool(self._intent and self._intent.analysis == "follow")

    def begin(self) -> None:
        """Have every site drop its state and make new keys."""
        greetings = self._greetings = self.ask(Hello(PROTOCOL, self._intent), Greeting)
        self._refusals = {rule: site for site, greeting in greetings.items() for rule in greeting.refuses}
        self.reliance = {site: hello.relies_on for site, hello in greetings.items() if hello.relies_on}
        keys = tuple(greeting.public_key for greeting in greetings.values() if self.masked)
        resting = tuple(site for site in self.everyone if site not in greetings)
        self.ask(self._part(self.sites, keys, resting) if self._part else Peers(self.sites, keys), Done)

    def refusal(self, kind: type) -> str | None:
        """If a site has said that it will refuse this kind of request, which site and by which rule."""
        rule = CATALOGUE[kind].grant
        return (
            f"The rule `{rule}` of site {self._refusals[rule]} is not set to true"
            if rule in self._refusals
            else None
        )

    def insist(self, kind: type, option: str) -> None:
        if refusal := self.refusal(kind):
            raise PolicyError(
                f"{refusal}, and {option} needs it. Ask the site to set it in its policy or study."
            )

    def granting(self, kind: type) -> tuple[str, ...]:
        """The sites that have said that they admit this kind of request."""
        rule = CATALOGUE[kind].grant
        return tuple(sorted(site for site, said in self._greetings.items() if rule not in said.refuses))

    def total(self, request: SumRequest[S]) -> S:
        running, entry = wire.RunningTotal(request), declaration_of(request)

        def add(site: str, share: Share) -> None:
            if not running.fits(share):
                raise ProtocolError(f"Site {site} sent a reply of the wrong shape: check its fedelm version.")
            running.add(share)

        self._gather(request, Share, add)
        self.revealed |= {f"{entry.name}.{name}" for name in entry.extras_of(request)}
        return running.sums(len(self.sites))

    def ask(self, request: Request, expected: type[R]) -> dict[str, R]:
        """Each site's own reply, by name."""
        replies: dict[str, R] = {}
        self._gather(request, expected, replies.__setitem__)
        return {site: replies[site] for site in self.sites}

    def _gather(self, request: Request, expected: type[R], take: Callable[[str, R], None]) -> None:
        """Hand over each reply as it arrives. Every site is heard before a fault is raised."""
        name, data, taking = wire.name_of(request), wire.encode(request), set(self.sites)
        faults: dict[tuple[bool, int], FedelmError] = {}
        unheard, sizes, joined = set(range(len(self.everyone))), [0], 0
        for place, reply in self._engine.arrivals(data):
            unheard.remove(place)
            site = self.everyone[place]
            if expected is Share and reply == _JOINED:
                joined += 1
                continue
            sizes.append(len(reply))
            try:
                if site in taking:
                    take(site, _opened(site, reply, expected))
                elif reply != _DONE:
                    _opened(site, reply, object)
            except FedelmError as fault:
                # The same one is raised in any order of arrival: a resting site's, and then the first's.
                faults[site in taking, place] = fault.with_traceback(None)
        self._asked[name] += 1
        self.bytes_received[name] += sum(sizes) + joined * max(sizes)  # As if each had sent its own share.
        if faults:
            raise faults[min(faults)]
        if unheard:
            raise ProtocolError(f"The engine brought no reply from site {self.everyone[min(unheard)]}.")


def _unbundled(data: bytes) -> Iterable[bytes]:
    """Anything but a bundle goes to every lane, which raises its fault once all sites are heard."""
    with suppress(ProtocolError):
        if isinstance(reply := wire.decode(data), Bundle):
            return reply.lanes
    return repeat(data)


def _opened(site: str, data: bytes, expected: type[R]) -> R:
    try:
        reply = wire.decode(data)
    except ProtocolError as error:
        raise ProtocolError(f"Site {site}: {error.message}") from None
    if isinstance(reply, Fault):
        fault = FAULTS[reply.kind](f"Site {site}: {reply.message}")
        fault.site = site
        raise fault
    if not isinstance(reply, expected):
        raise ProtocolError(f"Site {site} sent {type(reply).__name__} where {expected.__name__} was due.")
    return reply
