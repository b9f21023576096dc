"""The coordinator's actors: which have arrived, which are alive, and one exchange with them."""

import queue
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import ray
from ray.exceptions import RayError

from fedelm.errors import RunError, SiteLostError
from fedelm.events import Notice, Observer
from fedelm_sites.engines import PULSE_SECONDS
from fedelm_sites.engines.ray.actor import aside
from fedelm_sites.engines.reporter import Reporter
from fedelm_sites.engines.silence import Silence, gone_silent, have

POLL_SECONDS = 0.05


@dataclass(eq=False)
class Member:
    """An actor that offers a site. A site that restarts comes back as another member with the same name."""

    name: str
    actor: Any
    placed: bool
    """Whether the coordinator made the actor, and so has to look after it."""
    others: Sequence[str] = ()
    """More local sites in the same actor. They come and go with the first."""
    silence: Silence = field(default_factory=Silence)
    rows_read: int = 0
    pulse: Any = None
    asked: float = 0.0
    """When the last pulse was asked for."""
    alive: float = 0.0
    """A time at which the actor was certainly alive."""
    arrived: float = 0.0
    """When it first answered."""

    @property
    def sites(self) -> list[str]:
        return [self.name, *self.others]


class Roster:
    def __init__(self, observer: Observer) -> None:
        self.newcomers: queue.SimpleQueue[Member] = queue.SimpleQueue()
        self.seated: list[Member] = []
        self._members: list[Member] = []
        self._observer, self._reporter = observer, Reporter(observer)
        self.head_lost = False

    def present(self, since: float) -> dict[str, Member]:
        """For each name, the first member that has shown life since then and still does."""
        members = [member for member in self._members if member.alive > since]
        return {member.name: member for member in reversed(members) if not member.silence.too_long()}

    def wait_for(self, enough: Callable[[dict[str, Member]], Sequence[Member]], seconds: float) -> bool:
        """Seat the members that `enough` picks from those present, as soon as it picks any."""
        began = time.monotonic()
        while not (chosen := enough(self.present(began))):
            if time.monotonic() - began > seconds:
                return False
            time.sleep(POLL_SECONDS)
            self.listen()
        self.seated = list(chosen)
        return True

    def exchange(self, request: bytes) -> list[bytes]:
        calls = {member.actor.respond.remote(request): member for member in self.seated}
        replies: dict[Any, list[bytes]] = {}
        while pending := [call for call in calls if call not in replies]:
            for call in ray.wait(pending, num_returns=len(pending), timeout=PULSE_SECONDS / 2)[0]:
                try:
                    replies[call] = ray.get(call)
                except RayError:
                    raise SiteLostError(f"{have(calls[call].sites)} stopped, or lost the link.") from None
            self.listen()
            waiting = [calls[call] for call in pending if call not in replies]
            if silent := [site for member in waiting if member.silence.too_long() for site in member.sites]:
                raise gone_silent(silent)
        return [reply for call in calls for reply in replies[call]]

    def listen(self) -> None:
        """Take in newcomers and pulses. It never blocks."""
        if self.head_lost:
            raise RunError("The Ray head has stopped answering: bring it back, and run again with --resume.")
        while not self.newcomers.empty():
            self._members.append(self.newcomers.get())
        for member in list(self._members):
            if time.monotonic() - member.asked >= (PULSE_SECONDS if member.arrived else POLL_SECONDS):
                self._take_pulse(member)
        self._reporter.rows_read(sum(member.rows_read for member in self.seated))

    def restart_silent(self) -> None:
        for member in self.seated:
            if member.placed and member.silence.too_long():
                ray.kill(member.actor, no_restart=False)

    def _take_pulse(self, member: Member) -> None:
        if member.pulse is not None:
            if not ray.wait([member.pulse], timeout=0)[0]:
                member.silence.too_long()
                return
            try:
                member.rows_read = ray.get(member.pulse)
            except ray.exceptions.ActorDiedError as error:
                if member.placed and not member.arrived:
                    remedy = "check that its host has the same fedelm, and memory to spare"
                    cause = str(error).strip().splitlines()[-1]
                    raise RunError(f"Site {member.name} could not start: {remedy}.", cause) from None
                self._members.remove(member)
                return
            except RayError:
                member.alive = 0.0
            else:
                member.alive, member.arrived = member.asked, member.arrived or time.monotonic()
                member.silence.end()
                self._dismiss_namesakes(member)
        member.pulse, member.asked = aside(member.actor.pulse), time.monotonic()

    def _dismiss_namesakes(self, member: Member) -> None:
        """A name is taken only if its holder is still alive after the other has arrived."""
        namesakes = [other for other in self._members if other.name == member.name and other.arrived]
        holder = next((other for other in self.seated if other in namesakes), namesakes[0])
        if member is not holder and min(holder.alive, member.alive) > max(holder.arrived, member.arrived):
            aside(member.actor.dismiss)
            self._members.remove(member)
            text = f"A second site called {member.name} was turned away: start it with another --name."
            self._observer(Notice(text, warning=True))
