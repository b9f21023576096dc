"""Who holds each place in a run, and the request under way. The server's threads and the run's meet here."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from fedelm.errors import ProtocolError, SiteLostError
from fedelm.events import Observer
from fedelm_sites.engines import PULSE_SECONDS, SILENCE_SECONDS
from fedelm_sites.engines.flight import calls
from fedelm_sites.engines.flight.calls import POLL_SECONDS, Answer, Assembly, Part, Ticket
from fedelm_sites.engines.reporter import Reporter
from fedelm_sites.engines.silence import Silence, gone_silent

GRACE_SECONDS = 3 * POLL_SECONDS
"""Long enough for any site that is alive to call again."""
HELD_BYTES = 2**27
"""Large replies are let in while those not yet added take under this much, and always one at least."""


@dataclass
class Seat:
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


class Roster:
    """The engine's `Connection`. Its first methods are the run's, and the rest answer the sites' calls."""

    def __init__(self, places: int, observer: Observer, wanted: tuple[str, ...] = ()) -> None:
        self.sites: list[str] = []
        self._wanted = wanted
        self._places, self._reporter = places, Reporter(observer)
        self._seats: dict[str, Seat] = {}
        self._lobby: dict[str, Seat] | None = None
        """Under `--min-sites`, the sites that are there and take no part."""
        self._ticket = Ticket(secrets.token_bytes(calls.TOKEN_BYTES), 0)
        self._request: bytes | None = None
        self._end: calls.End | None = None
        # Several conditions, so that one site's reply does not wake every other site's calls.
        self._lock = threading.Lock()
        self._posted, self._heard = threading.Condition(self._lock), threading.Condition(self._lock)
        self._ended, self._freed = threading.Condition(self._lock), threading.Condition(self._lock)

    def fill(self, least: int | None = None, wait: float = 0) -> None:
        """Wait for all the sites or, after `wait`, the `least`. From then on, the places are their names'."""
        deadline, places = time.monotonic() + wait, self._places
        while not self.sites:
            with self._lock:
                self._heard.wait(PULSE_SECONDS)
                self._seats = {name: seat for name, seat in self._seats.items() if not seat.lost}
                now = set(self._seats)
                if len(now) >= (least if least and time.monotonic() >= deadline else self._places):
                    self.sites, self._places, self._lobby = sorted(now), len(now), {} if least else None
            self._reporter.present(now, places)

    def present(self) -> list[str]:
        with self._lock:
            return [name for name, seat in self._everyone().items() if not seat.lost]

    def seat(self, names: Sequence[str]) -> None:
        self._config(None)
        with self._lock:
            self._lobby = self._everyone()
            self._seats = {name: self._lobby.pop(name) for name in names}
            self.sites, self._places = list(names), len(names)

    def _everyone(self) -> dict[str, Seat]:
        return (self._lobby or {}) | self._seats

    def exchange(self, request: bytes) -> list[bytes]:
        return [reply for _, reply in sorted(self.arrivals(request))]

    def arrivals(self, request: bytes) -> Iterator[tuple[int, bytes]]:
        self._config(request)
        awaited = dict(enumerate(self.sites))
        while awaited:
            with self._lock:
                self._heard.wait_for(self._settled, PULSE_SECONDS)
                if not self._all_answered():
                    self._check_seats()
                ready = [(at, seat) for at, name in awaited.items() if (seat := self._seats[name]).answered]
                rows = sum(seat.rows_read for seat in self._seats.values())
            for place, seat in ready:
                assert seat.reply
                yield place, bytes(seat.reply.data)
                del awaited[place]
                with self._lock:
                    seat.reply, seat.passed_on = None, True
                    self._freed.notify()
            if not ready:
                self._reporter.rows_read(rows)
        with self._lock:
            self._request = None

    def rejoin(self, seconds: float) -> bool:
        self._config(None)
        return self._wait(lambda seat: not seat.lost, seconds)

    def dismiss(self, complete: bool) -> None:
        """Tell the sites that the run is over."""
        with self._lock:
            self._end = calls.End(complete)
            self._posted.notify_all()
            self._ended.notify_all()
        self._wait(lambda seat: seat.told_end or seat.lost, SILENCE_SECONDS if complete else POLL_SECONDS)

    def _config(self, request: bytes | None) -> None:
        with self._lock:
            self._ticket, self._request = Ticket(self._ticket.coordinator, self._ticket.number + 1), request
            for seat in self._seats.values():
                seat.reply, seat.passed_on, seat.garbled = None, False, False
            self._posted.notify_all()

    def _all_answered(self) -> bool:
        return all(seat.answered for seat in self._seats.values())

    def _settled(self) -> bool:
        return self._all_answered() or any(
            seat.hung_up or seat.garbled or (seat.held and seat.answered) for seat in self._seats.values()
        )

    def _check_seats(self) -> None:
        for name, seat in self._seats.items():
            if seat.garbled:
                raise ProtocolError(f"Site {name} sent a malformed or oversized reply: check its fedelm.")
            if seat.hung_up:
                raise SiteLostError(f"Site {name} has closed its connection.")
        if silent := [name for name in self.sites if self._seats[name].lost]:
            raise gone_silent(silent)

    def _wait(self, ready: Callable[[Seat], bool], seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        with self._lock:
            # Every seat is asked each time, since its silence counts only while someone listens.
            while False in [ready(seat) for seat in self._seats.values()]:
                if time.monotonic() >= deadline:
                    return False
                self._heard.wait(min(PULSE_SECONDS, deadline - time.monotonic()))
        return True

    def seat_of(self, identity: bytes, process: bytes | None = None) -> Seat | None:
        with self._lock:
            seats = (seat for seat in self._everyone().values() if seat.identity == identity)
            return next((seat for seat in seats if process in (None, seat.process)), None)

    def admit(self, name: str, seat: Seat) -> Answer:
        """Give a newcomer a free place, or its own if the process that held it is lost."""
        arrived = time.monotonic()
        with self._lock:
            before = self._seats[name].heard if name in self._seats else 0
            # A holder that calls again is alive. One that does not may be dead, and only time can tell.
            while (holder := self._seats.get(name)) and not holder.lost and not self._end:
                if holder.heard != before:
                    return calls.Refusal("duplicate")
                if time.monotonic() - arrived > GRACE_SECONDS:
                    return calls.Nothing(seated=False)
                self._posted.wait(PULSE_SECONDS)
            unwanted = self._wanted and name not in self._wanted
            if self._lobby is not None and not (holder or unwanted or self._end):
                self._lobby[name] = seat
                return calls.Nothing(seated=True)
            if self._end or unwanted or (not holder and len(self._seats) == self._places):
                self._posted.wait_for(lambda: self._end, POLL_SECONDS)
                return calls.Nothing(seated=False)
            self._seats[name] = seat
            self._heard.notify()
            return calls.Nothing(seated=True)

    def answer(self, seat: Seat, body: calls.Body, hung_up: Callable[[], bool]) -> Answer:
        with self._lock:
            seat.silence.end()
            seat.heard, seat.hung_up = seat.heard + 1, False
            if isinstance(body, calls.Poll):
                return self._poll(seat, body)
            if isinstance(body, calls.Pulse):
                return self._pulse(seat, hung_up)
            if self._request is not None and body.ticket == self._ticket:
                if isinstance(body, calls.Fetch):
                    return Part.of(self._ticket, self._request, body.offset, body.room)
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
            asked = any(seat is other for other in self._seats.values())
            return self._request if asked and poll.taken != self._ticket else None

        self._posted.wait_for(lambda: self._end or due() is not None, POLL_SECONDS)
        if self._end:
            seat.told_end = True
            self._heard.notify()
            return self._end
        request = due()
        return calls.Nothing(seated=True) if request is None else Part.of(self._ticket, request, 0, poll.room)
