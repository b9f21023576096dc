"""The site's end. One thread asks the coordinator for requests, one answers them, and one sends the pulse."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from fedelm.errors import InputError
from fedelm.events import Notice, Observer, Stage
from fedelm_sites.deployment import Deployment
from fedelm_sites.engines import PULSE_SECONDS, SILENCE_SECONDS
from fedelm_sites.engines.flight import calls
from fedelm_sites.engines.flight.calls import Assembly, Part, Ticket
from fedelm_sites.engines.flight.enrolment import Credentials
from fedelm_sites.engines.flight.link import GARBLED, Link, LinkError
from fedelm_sites.engines.lazy_host import LazyHost
from fedelm_sites.hosting.config import SiteConfig

_SEATED = calls.Nothing(seated=True)


def serve(config: SiteConfig, deployment: Deployment, observer: Observer) -> None:
    if not deployment.address or not deployment.enrolment:
        raise InputError(
            "--engine flight needs the coordinator's --address HOST:PORT, "
            "and as --enrolment the file that it issued with `fedelm enrol NAME`."
        )
    credentials = Credentials.read(deployment.enrolment, "enrolment")
    credentials.check_current()
    observer(Stage(f"Calling {deployment.address} as site {config.name}"))
    Caller(config, Link(deployment.address, credentials), observer, once=deployment.once).run()


class Caller:
    def __init__(self, config: SiteConfig, link: Link, observer: Observer, *, once: bool) -> None:
        self._config, self._link, self._observer, self._once = config, link, observer, once
        self._host = LazyHost(config, observer)
        self._taken: Ticket | None = None
        self._waiting: Assembly | None = None
        """The newest request, until work on it starts. The coordinator has given up any earlier one."""
        self._arriving: Assembly | None = None
        self._changed = threading.Condition()
        self._seated, self._over = threading.Event(), threading.Event()
        self._error: BaseException | None = None
        self._said = ""

    def run(self) -> None:
        """The calling thread only waits, because a call into gRPC would not heed Ctrl-C."""
        threads = [
            threading.Thread(target=self._guarded, args=(loop,), daemon=True)
            for loop in (self._keep_calling, self._keep_answering, self._keep_pulsing)
        ]
        try:
            for thread in threads:
                thread.start()
            reminded = None
            # A signal that reached another thread is handled only when this one wakes.
            while not self._over.is_set():
                if reminded != (reminded := self._link.reminder(datetime.now(UTC))) and reminded:
                    self._observer(Notice(reminded, warning=True))
                self._over.wait(PULSE_SECONDS)
        finally:
            self.stop()
            for thread in threads:
                thread.join(calls.POLL_SECONDS + PULSE_SECONDS)
        if self._error:
            raise self._error
        self._host.close()

    def stop(self) -> None:
        with self._changed:
            self._over.set()
            self._changed.notify()

    def _guarded(self, loop: Callable[[], None]) -> None:
        try:
            loop()
        except BaseException as error:
            self._error = self._error or error
        self.stop()

    def _keep_calling(self) -> None:
        heard, ended = time.monotonic(), False
        while not self._over.is_set():
            try:
                begun = (self._arriving.ticket, len(self._arriving.data)) if self._arriving else ()
                poll = calls.Poll(self._taken, self._host.rows_read, self._link.down.size, *begun)
                answer = self._link.call(poll)
                heard = time.monotonic()
                if isinstance(answer, Part) or answer == _SEATED:
                    self._seated.set()
                    ended = False
                if isinstance(answer, Part):
                    self._take(answer)
                    continue
            except LinkError as error:
                # A coordinator does not wait to tell a lost site of the end. Only a model shows that it came.
                unsure = self._once and self._taken is not None
                if unsure and self._host.has_final_model and time.monotonic() - heard > SILENCE_SECONDS:
                    self._say("The coordinator has gone, and this site has the run's model.")
                    return
                advice = ": stop it if the run is over" if unsure else ""
                trouble = f"The coordinator at {self._link.address} {error}. This site keeps trying{advice}."
                self._say("Waiting for the next run. Ctrl-C stops this site." if ended else trouble)
                self._over.wait(PULSE_SECONDS)
                continue
            if answer == _SEATED:
                self._say(f"Joined the coordinator at {self._link.address}.")
                continue
            if isinstance(answer, calls.Nothing):
                self._say("The coordinator has no place for this site yet. This site keeps trying.")
            elif isinstance(answer, calls.End) and self._taken:
                self._taken, ended = None, True
                self._say("The run is complete." if answer.complete else "The run has stopped unfinished.")
                if answer.complete and self._once:
                    return
            self._over.wait(PULSE_SECONDS)

    def _keep_pulsing(self) -> None:
        link = self._link.twin()
        while not self._over.is_set():
            if self._seated.wait(PULSE_SECONDS):
                with suppress(LinkError):
                    if link.call(calls.Pulse()) == _SEATED:
                        continue
                self._seated.clear()

    def _take(self, part: Part) -> None:
        """What arrived before a failed call is kept, or a long request might never be whole."""
        if not self._arriving or self._arriving.ticket != part.ticket:
            self._arriving = Assembly(part)
        request, self._arriving = self._arriving, None
        try:
            request.add(part)
        except ValueError:
            raise LinkError(GARBLED) from None
        if not request.whole:
            self._arriving = request
            return
        with self._changed:
            self._taken, self._waiting = request.ticket, request
            self._changed.notify()

    def _keep_answering(self) -> None:
        coordinator = None
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._over.is_set())
                request, self._waiting = self._waiting, None
            if request is None or self._over.is_set():
                return
            if request.ticket.coordinator != coordinator:
                # Each run sees the files and the policy as they are when it starts.
                self._host.close(wait=False)
                coordinator = request.ticket.coordinator
            self._reply(request.ticket, self._host.respond(bytes(request.data)))

    def _reply(self, ticket: Ticket, reply: bytes) -> None:
        offset, put_off = 0, False
        while offset < len(reply) and self._taken == ticket and not self._over.is_set():
            try:
                part = Part.of(
                    ticket, reply, offset, calls.LEAST_PART_BYTES if put_off else self._link.up.size
                )
                put_off = isinstance(self._link.call(part), calls.Later)
                offset += 0 if put_off else len(part.data)
            except LinkError:
                self._over.wait(PULSE_SECONDS)

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._observer(Notice(text))
