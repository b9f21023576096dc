"""In a coordinator's driver: finding the sites' actors, taking their pulse, and one exchange with them."""

import queue
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError

from fedelm.errors import InputError, RunError, SiteLostError, require
from fedelm.events import Notice, Observer
from fedelm_sites.engines import PULSE_SECONDS, SILENCE_SECONDS
from fedelm_sites.engines.ray import node
from fedelm_sites.engines.ray.actor import aside, spawn
from fedelm_sites.engines.ray.process import SITE_LABEL
from fedelm_sites.engines.reporter import Reporter
from fedelm_sites.engines.silence import Silence, gone_silent, have

CLAIM_SECONDS = 20.0
"""A head takes about 15 s to notice that an earlier coordinator's host has died."""


@dataclass(eq=False)
class Member:
    """An actor with its sites. A served site that restarts comes back as another member."""

    sites: Sequence[str]
    actor: Any
    placed: bool
    """Whether the coordinator made the actor, and so has to look after it."""
    silence: Silence = field(default_factory=Silence)
    rows_read: int = 0
    pulse: Any = None
    asked: float = 0.0
    """When the last pulse was asked for."""
    heard: float = 0.0
    """A time at which the actor was certainly alive, or 0 if that is in doubt."""
    arrived: float = 0.0
    """When it first answered."""

    @property
    def alive(self) -> bool:
        return bool(self.heard) and not self.silence.too_long()


class Members:
    def __init__(self, observer: Observer) -> None:
        self._observer, self._reporter = observer, Reporter(observer)
        self._news: queue.SimpleQueue[Member | RunError] = queue.SimpleQueue()
        self._members: list[Member] = []
        self._holders: dict[str, Member] = {}
        """The member that answers to each site's name."""

    def embed(self, names: list[str], sites: Path) -> None:
        self._news.put(Member(names, spawn(sites), placed=True))

    def watch(self, config: bytes | None) -> int:
        """Take the sites that are served or, given a config, make each labelled node one, and count those."""
        self._claim = _claim_cluster()
        # On threads, since a call to the head may block.
        threading.Thread(target=self._scan, args=(config,), daemon=True).start()
        threading.Thread(target=self._mind_head, daemon=True).start()
        return len(_labelled()) if config else 0

    def alive(self) -> list[str]:
        return [name for name, member in self._holders.items() if member.alive]

    def exchange(self, names: list[str], request: bytes) -> list[bytes]:
        seated = dict.fromkeys(self._holders[name] for name in names)
        calls = {member.actor.respond.remote(request): member for member in seated}
        replies: dict[Any, list[bytes]] = {}
        while pending := [call for call in calls if call not in replies]:
            for call in ray.wait(pending, num_returns=len(pending), timeout=PULSE_SECONDS / 2)[0]:
                try:
                    replies[call] = ray.get(call)
                except RayError:
                    self._doubt(seated)
                    raise SiteLostError(f"{have(calls[call].sites)} stopped, or lost the link.") from None
            self.listen()
            self._reporter.rows_read(sum(member.rows_read for member in seated))
            waiting = [calls[call] for call in pending if call not in replies]
            if silent := [site for member in waiting if member.silence.too_long() for site in member.sites]:
                self._doubt(seated)
                raise gone_silent(silent)
        return [reply for call in calls for reply in replies[call]]

    def finish(self, names: list[str], complete: bool) -> None:
        calls = [self._holders[name].actor.finish.remote(complete) for name in names]
        ray.wait(calls, num_returns=len(calls), timeout=SILENCE_SECONDS)
        del self._claim

    def listen(self) -> None:
        """Take in newcomers and pulses. It never blocks."""
        while not self._news.empty():
            if isinstance(news := self._news.get(), RunError):
                raise news
            self._members.append(news)
        for member in list(self._members):
            if not member.heard or time.monotonic() - member.asked >= PULSE_SECONDS:
                self._take_pulse(member)

    def _scan(self, config: bytes | None) -> None:
        seen = set()
        while True:
            with suppress(ValueError, RayError):
                for key in _labelled() if config else sorted(ray.util.list_named_actors()):
                    if key not in seen and (config or key.startswith("site/")):
                        actor = (
                            spawn((key, config), label_selector={SITE_LABEL: key})
                            if config
                            else ray.get_actor(key)
                        )
                        self._news.put(Member([key.split("/", 2)[-1]], actor, placed=bool(config)))
                        seen.add(key)
            time.sleep(PULSE_SECONDS)

    def _mind_head(self) -> None:
        node.outlast_membership()
        self._news.put(
            RunError("The Ray head has stopped answering: bring it back, and run again with --resume.")
        )

    def _doubt(self, members: Iterable[Member]) -> None:
        """After a loss, each has to show life anew. One of the coordinator's own that hangs is restarted."""
        for member in members:
            member.heard, member.pulse = 0.0, None
            if member.placed and member.silence.too_long():
                ray.kill(member.actor, no_restart=False)

    def _take_pulse(self, member: Member) -> None:
        if member.pulse is not None:
            if not ray.wait([member.pulse], timeout=0)[0]:
                member.silence.too_long()
                return
            member.heard = 0.0
            try:
                member.rows_read = ray.get(member.pulse)
            except ray.exceptions.ActorDiedError as error:
                if member.placed and not member.arrived:
                    remedy = "check that its host has the same fedelm, and memory to spare"
                    cause = str(error).strip().splitlines()[-1]
                    raise RunError(f"Site {member.sites[0]} could not start: {remedy}.", cause) from None
                self._members.remove(member)
                return
            except RayError:
                pass
            else:
                member.heard, member.arrived = member.asked, member.arrived or time.monotonic()
                member.silence.end()
                self._settle_name(member)
        member.pulse, member.asked = aside(member.actor.pulse), time.monotonic()

    def _settle_name(self, member: Member) -> None:
        """A name is taken only if its holder is still alive after the other has arrived."""
        holder = self._holders.get(name := member.sites[0])
        if not (holder and holder.alive):
            self._holders |= dict.fromkeys(member.sites, member)
        elif holder is not member and min(holder.heard, member.heard) > max(holder.arrived, member.arrived):
            aside(member.actor.dismiss, name)
            self._members.remove(member)
            text = f"A second site called {name} was turned away: start it with another --name."
            self._observer(Notice(text, warning=True))


def _labelled() -> list[str]:
    names = sorted(n["Labels"][SITE_LABEL] for n in ray.nodes() if n["Alive"] and SITE_LABEL in n["Labels"])
    for name in names:
        require(names.count(name) == 1, f"Two nodes have the label {SITE_LABEL}={name}: relabel one.")
    return names


def _claim_cluster() -> Any:
    """Sites hold one run's state at a time. The claim is a named actor that no node can run."""
    claim = ray.remote(num_cpus=0)(type("Claim", (), {}))
    deadline = time.monotonic() + CLAIM_SECONDS
    while time.monotonic() < deadline:
        with suppress(ValueError):
            return claim.options(name="coordinator", label_selector={"fedelm/claim": "none"}).remote()
        time.sleep(PULSE_SECONDS)
    raise InputError("Another coordinator is using this address: let it finish, or choose another port.")
