"""`--min-sites`: which of the sites that are there take part in a run."""

import time
from collections.abc import Callable, Collection
from typing import TypeVar, cast

from fedelm.errors import InputError, PolicyError, RunError
from fedelm.events import Notice, Stage
from fedelm.federation.coordinator.checkpoint import Checkpoint, Progress
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.regrouping import regroup
from fedelm.federation.protocol.intent import Intent
from fedelm.federation.protocol.streaming import Regroup
from fedelm_sites.coordinating.session import GoneError, Session
from fedelm_sites.engines import PULSE_SECONDS
from fedelm_sites.engines.roster import Roster

FIRST_PAUSE, LONGEST_PAUSE = 2.0, 600.0
"""A site that could not join is asked again after a pause that doubles, since all sites log each attempt."""

T = TypeVar("T")


class Membership:
    def __init__(self, session: Session) -> None:
        self._session, self._observer = session, session.observer
        self._least = session.deployment.min_sites if session.deployment.address else None
        self._roster = cast(Roster, session.connection)
        """It is one wherever there is a least number."""
        self._trying: set[str] = set()
        """The sites that have joined since the last model."""
        self._refused: dict[str, tuple[float, float, str]] = {}
        """For each site that could not join: when to ask again, the pause, and the cause."""

    def gather(self, members: Collection[str], since: float) -> None:
        """As a stream resumes, seat its own sites. Others join afterwards, if they can."""
        if not (self._least and members):
            return
        self._observer(Stage("Waiting for the stream's sites"))
        deadline = since + self._session.deployment.wait
        while True:
            present = set(self._roster.present())
            here, away = present & {*members}, {*members} - present
            if here and (not away or time.monotonic() >= deadline):
                break
            time.sleep(PULSE_SECONDS)
        if away and len(present) < self._least:
            raise RunError(self._too_few())
        self._roster.sites = sorted(here if len(here) >= self._least else present)
        if away:
            self._observer(Notice(f"{', '.join(sorted(away))} did not come within --wait.", warning=True))

    def persist(self, attempt: Callable[[], T], remedy: str, regrouped: Callable[[], object]) -> T:
        """Repeat the attempt without the sites that stay away, once `regrouped` has announced that."""
        while True:
            try:
                return attempt()
            except GoneError as gone:
                if not self._least:
                    raise
                seated = set(self._roster.sites)
                if (rest := set(self._roster.present()) & seated) == seated:
                    if gone.hopeless:
                        raise
                    continue  # It came back just after the wait.
                if len(rest) < self._least:
                    raise RunError(f"{gone.loss} {self._too_few()} {remedy}") from None
                self._roster.sites = sorted(rest)
                try:
                    self._session.persist(regrouped, remedy)
                except PolicyError as refusal:
                    raise RunError(f"{gone.loss} {refusal.message} {remedy}") from None
                except GoneError:
                    continue
                names = ", ".join(sorted(seated - rest))
                self._observer(Notice(f"The run goes on without {names}.", warning=True))

    def train(self, run: Callable[[Federation], T], checkpoint: Checkpoint, intent: Intent) -> T:
        """A batch run starts over without a site, because all that it has learnt came from that site too."""
        federation, progress = self._session.federation(intent), checkpoint.progress

        def regrouped() -> None:
            nonlocal federation
            progress.granting = federation.granting(Regroup) or progress.granting
            if not (federation.exchanges or progress.data):
                progress.sites = ()  # Nothing has been summed.
            regroup(anew := self._session.federation(intent), progress, None)
            federation, kept = anew, {"granting": progress.granting, "sites": progress.sites}
            vars(progress).update(vars(Progress(progress.columns, progress.options)), **kept)

        remedy = "The run has stopped: bring the site back, and repeat the command with --resume."
        return self.persist(lambda: run(federation), remedy, regrouped)

    def admit(self) -> None:
        """Seat the sites that have arrived."""
        if not self._least:
            return
        seated, present, now = set(self._roster.sites), set(self._roster.present()), time.monotonic()
        self._refused = {name: refusal for name, refusal in self._refused.items() if name in present}
        due = {name for name in present - seated if now >= self._refused.get(name, (now,))[0]}
        if due:
            self._trying |= due
            self._roster.sites = sorted(seated | due)

    def turn_away(self, error: InputError) -> bool:
        """A newcomer's trouble must not stop the others. False if it can be no newcomer's."""
        trying = self._trying & set(self._roster.sites)
        away = trying & {error.site} or (trying if isinstance(error, PolicyError) else set())
        for name in sorted(away):
            _, pause, cause = self._refused.get(name, (0, FIRST_PAUSE / 2, ""))
            pause = min(2 * pause, LONGEST_PAUSE)
            self._refused[name] = time.monotonic() + pause, pause, error.message
            if cause != error.message:
                self._observer(Notice(f"Site {name} cannot join yet. {error.message}", warning=True))
        if away:
            self._trying -= away
            self._roster.sites = sorted(set(self._roster.sites) - away)
        return bool(away)

    def settle(self) -> None:
        """After an update, all that took part in it are members."""
        if joined := sorted(self._trying & set(self._roster.sites)):
            self._observer(Notice(f"The model now covers {', '.join(joined)} too."))
        self._trying.clear()

    def _too_few(self) -> str:
        return f"Fewer sites remain than --min-sites {self._least} asks for."
