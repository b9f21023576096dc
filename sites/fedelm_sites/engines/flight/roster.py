"""Who holds each place in a run, and the request under way. The server's threads and the run's meet here."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from fedelm.errors import ProtocolError, SiteLostError
from fedelm.events import Observer
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import PULSE_SECONDS, SILENCE_SECONDS
from fedelm_sites.engines.flight import calls
from fedelm_sites.engines.flight.calls import POLL_SECONDS, Answer, Assembly, Part, Ticket
from fedelm_sites.engines.flight.enrolment import name_in
from fedelm_sites.engines.reporter import Reporter
from fedelm_sites.engines.roster import Roster, within
from fedelm_sites.engines.silence import Silence, gone_silent

GRACE_SECONDS = 3 * POLL_SECONDS
"""Long enough for any site that is alive to call again."""
HELD_BYTES = 2**27
"""Large replies are let in while those not yet added take under this much, and always one at least."""


@dataclass
class Seat:
    name: str
    identity: bytes
    process: bytes
    silence: Silence = field(default_factory=Silence)
    heard: int = 0
    """How many calls it has made."""
    pulses: int = 0
    hung_up: bool = False
    told_end: bool = False
    rows_read: int = 0
    reply: Assembly | None = None
    passed_on: bool = False
    """Whether the run has taken the reply, which is then dropped."""
    garbled: bool = False

    @property
    def lost(self) -> bool:
        return self.hung_up or self.silence.too_long()

    @property
    def answered(self) -> bool:
        return self.passed_on or (self.reply is not None and self.reply.whole)

    @property
    def held(self) -> int:
        """The bytes of a large reply that has been let in."""
        return self.reply.size if self.reply and self.reply.size > calls.FIRST_PART_BYTES else 0


class FlightRoster(Roster):
    """Its first methods are the run's, and the rest answer the sites' calls."""

    def __init__(self, deployment: Deployment, observer: Observer) -> None:
        super().__init__(deployment, observer)
        self._reporter, self._seats, self._asked = Reporter(observer), dict[str, Seat](), frozenset[str]()
        self._ticket = Ticket(secrets.token_bytes(calls.TOKEN_BYTES), 0)
        self._request: bytes | None = None
        self._end: calls.End | None = None
        # Several conditions, so that one site's reply does not wake every other site's calls.
        self._lock = threading.Lock()
        self._posted, self._heard = threading.Condition(self._lock), threading.Condition(self._lock)
        self._ended, self._freed = threading.Condition(self._lock), threading.Condition(self._lock)

    def alive(self) -> list[str]:
        with self._lock:
            return [name for name, seat in self._seats.items() if not seat.lost]

    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        with self._lock:
            self._ticket, self._request = Ticket(self._ticket.coordinator, self._ticket.number + 1), request
            self._asked, awaited = frozenset(self.sites), dict(enumerate(self.sites))
            for seat in self._seats.values():
                seat.reply, seat.passed_on, seat.garbled = None, False, False
            self._posted.notify_all()
        try:
            while awaited:
                with self._lock:
                    self._heard.wait_for(self._settled, PULSE_SECONDS)
                    if not self._all_answered():
                        self._check_seats()
                    ready = [
                        (at, seat) for at, name in awaited.items() if (seat := self._seats[name]).answered
                    ]
                    rows = sum(seat.rows_read for seat in self._taking_part())
                for place, seat in ready:
                    assert seat.reply
                    yield place, bytes(seat.reply.data)
                    del awaited[place]
                    with self._lock:
                        seat.reply, seat.passed_on = None, True
                        self._freed.notify()
                if not ready:
                    self._reporter.rows_read(rows)
        finally:
            with self._lock:
                self._request = None

    def dismiss(self, complete: bool) -> None:
        """Tell the sites that the run is over."""
        with self._lock:
            self._end = calls.End(complete)
            self._posted.notify_all()
            self._ended.notify_all()
        patience = SILENCE_SECONDS if complete else POLL_SECONDS
        within(patience, lambda: all(self._seats[name].told_end for name in {*self.alive()} & {*self.sites}))

    def _taking_part(self) -> Iterator[Seat]:
        return (self._seats[name] for name in self.sites)

    def _all_answered(self) -> bool:
        return all(seat.answered for seat in self._taking_part())

    def _settled(self) -> bool:
        return self._all_answered() or any(
            seat.hung_up or seat.garbled or (seat.held and seat.answered) for seat in self._taking_part()
        )

    def _check_seats(self) -> None:
        for seat in self._taking_part():
            if seat.garbled:
                raise ProtocolError(
                    f"Site {seat.name} sent a malformed or oversized reply: check its fedelm."
                )
            if seat.hung_up:
                raise SiteLostError(f"Site {seat.name} has closed its connection.")
        if silent := [seat.name for seat in self._taking_part() if seat.lost]:
            raise gone_silent(silent)

    def _has_place(self, name: str) -> bool:
        """Under `--min-sites`, one that takes no part stays at hand."""
        return self.wants(name) and bool(not self.sites or self._deployment.min_sites or name in self.sites)

    def seat_of(self, identity: bytes, process: bytes | None = None) -> Seat | None:
        seat = self._seats.get(name := name_in(identity))
        same = seat and seat.identity == identity and process in (None, seat.process)
        return seat if same and self._has_place(name) else None

    def admit(self, seat: Seat) -> Answer:
        """Give a newcomer a place, or its own if the process that held it is lost."""
        arrived, name = time.monotonic(), seat.name
        with self._lock:
            before = self._seats[name].heard if name in self._seats else 0
            while self._has_place(name) and not self._end and time.monotonic() - arrived <= GRACE_SECONDS:
                if not (holder := self._seats.get(name)) or holder.lost:
                    self._seats[name] = seat
                    return calls.Nothing(seated=True)
                # A holder that calls again is alive. One that does not may be dead, and only time can tell.
                if holder.heard != before:
                    return calls.Refusal("duplicate")
                self._posted.wait(PULSE_SECONDS)
            return calls.Nothing(seated=False)

    def answer(self, seat: Seat, body: calls.Body, hung_up: Callable[[], bool]) -> Answer:
        with self._lock:
            seat.silence.end()
            seat.heard, seat.hung_up = seat.heard + 1, False
            if isinstance(body, calls.Poll):
                return self._poll(seat, body)
            if isinstance(body, calls.Pulse):
                return self._pulse(seat, hung_up)
            if self._request is not None and body.ticket == self._ticket and seat.name in self._asked:
                return self._take(seat, body)
            return calls.Nothing(seated=True)

    def _take(self, seat: Seat, part: Part) -> Answer:
        def fits() -> bool:
            if seat.reply or seat.passed_on or part.size <= calls.FIRST_PART_BYTES:
                return True
            held = sum(other.held for other in self._seats.values())
            return not held or held + part.size <= HELD_BYTES

        if not self._freed.wait_for(fits, POLL_SECONDS):
            return calls.Later()
        if part.ticket == self._ticket and not seat.passed_on:
            seat.reply = seat.reply or Assembly(part)
            seat.reply.add(part)
            if seat.answered and (seat.held or self._all_answered()):
                self._heard.notify()
        return calls.Nothing(seated=True)

    def garble(self, seat: Seat) -> None:
        """A reply that was refused will never be whole, and the run must not wait for it."""
        with self._lock:
            seat.garbled = self._request is not None and not seat.answered
            self._heard.notify()

    def _pulse(self, seat: Seat, hung_up: Callable[[], bool]) -> Answer:
        """It is held, so that a dead site is missed at once. A live one may hang up on any other call."""
        seat.pulses = latest = seat.pulses + 1
        self._ended.wait_for(lambda: self._end, POLL_SECONDS)
        seat.hung_up = seat.pulses == latest and hung_up()
        return self._end or calls.Nothing(seated=True)

    def _poll(self, seat: Seat, poll: calls.Poll) -> Answer:
        seat.rows_read = poll.rows_read

        def due() -> bytes | None:
            asked = seat.name in self._asked and self._seats[seat.name] is seat
            return self._request if asked and poll.taken != self._ticket else None

        self._posted.wait_for(lambda: self._end or due() is not None, POLL_SECONDS)
        if self._end:
            seat.told_end = True
            return self._end
        request, offset = due(), poll.offset if poll.arriving == self._ticket else 0
        return (
            calls.Nothing(seated=True)
            if request is None
            else Part.of(self._ticket, request, offset, poll.room)
        )
