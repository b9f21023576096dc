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
from fedelm_sites.coordinating.rejoining import GoneError, Rejoining
from fedelm_sites.engines import PULSE_SECONDS
from fedelm_sites.engines.roster import Roster

FIRST_PAUSE, LONGEST_PAUSE = 2.0, 600.0
"""A site that could not join is asked again after a pause that doubles, since all sites log each attempt."""

T = TypeVar("T")


class Membership:
    def __init__(self, rejoining: Rejoining) -> None:
        self._rejoining, self._observer = rejoining, rejoining.observer
        self._connection, self._deployment = rejoining.connection, rejoining.deployment
        self._least = self._deployment.min_sites if self._deployment.address else None
        self._trying: set[str] = set()
        """The sites that have joined since the last model."""
        self._refused: dict[str, tuple[float, float, str]] = {}
        """For each site that could not join: when to ask again, the pause, and the cause."""

    def gather(self, members: Collection[str], since: float) -> None:
        """As a stream resumes, seat its own sites. Others join afterwards, if they can."""
        if not (self._least and members):
            return
        self._observer(Stage("Waiting for the stream's sites"))
        while not (here := self._present() & set(members)) or (
            here != set(members) and time.monotonic() < since + self._deployment.wait
        ):
            time.sleep(PULSE_SECONDS)
        enough = len(self._present()) >= self._least
        if here != set(members) and not enough:
            raise RunError(self._too_few())
        self._seat(here if len(here) >= self._least else self._present())
        if away := sorted(set(members) - here):
            self._observer(Notice(f"{', '.join(away)} did not come within --wait.", warning=True))

    def persist(self, attempt: Callable[[], T], remedy: str, regrouped: Callable[[], object]) -> T:
        """Repeat the attempt without the sites that stay away, once `regrouped` has announced that."""
        while True:
            try:
                return attempt()
            except GoneError as gone:
                if not self._least:
                    raise
                seated = set(self._connection.sites)
                if (rest := self._present() & seated) == seated:
                    if gone.hopeless:
                        raise
                    self._seat(seated)  # It came back just after the wait.
                    continue
                if len(rest) < self._least:
                    raise RunError(f"{gone.loss} {self._too_few()} {remedy}") from None
                self._seat(rest)
                try:
                    self._rejoining.persist(regrouped, remedy)
                except PolicyError as refusal:
                    raise RunError(f"{gone.loss} {refusal.message} {remedy}") from None
                except GoneError:
                    continue
                names = ", ".join(sorted(seated - rest))
                self._observer(Notice(f"The run goes on without {names}.", warning=True))

    def train(self, run: Callable[[Federation], T], checkpoint: Checkpoint, intent: Intent) -> T:
        """A batch run starts over without a site, because all that it has learnt came from that site too."""

        def connect() -> Federation:
            return Federation(self._connection, masked=self._deployment.masking, intent=intent)

        federation, progress = connect(), checkpoint.progress

        def regrouped() -> None:
            nonlocal federation
            progress.granting = federation.granting(Regroup) or progress.granting
            if not (federation.exchanges or progress.data):
                progress.sites = ()  # Nothing has been summed.
            regroup(anew := connect(), progress, None)
            federation, kept = anew, {"granting": progress.granting, "sites": progress.sites}
            vars(progress).update(vars(Progress(progress.columns, progress.options)), **kept)

        remedy = "The run has stopped: bring the site back, and repeat the command with --resume."
        return self.persist(lambda: run(federation), remedy, regrouped)

    def admit(self) -> None:
        """Seat the sites that have arrived."""
        if not self._least:
            return
        seated, present, now = set(self._connection.sites), self._present(), time.monotonic()
        self._refused = {name: refusal for name, refusal in self._refused.items() if name in present}
        due = {name for name in present - seated if now >= self._refused.get(name, (now,))[0]}
        if due:
            self._trying |= due
            self._seat(seated | due)

    def turn_away(self, error: InputError) -> bool:
        """A newcomer's trouble must not stop the others. False if it can be no newcomer's."""
        trying = self._trying & set(self._connection.sites)
        away = trying & {error.site} or (trying if isinstance(error, PolicyError) else set())
        for name in sorted(away):
            _, pause, cause = self._refused.get(name, (0, FIRST_PAUSE / 2, ""))
            pause = min(2 * pause, LONGEST_PAUSE)
            self._refused[name] = time.monotonic() + pause, pause, error.message
            if cause != error.message:
                self._observer(Notice(f"Site {name} cannot join yet. {error.message}", warning=True))
        if away:
            self._trying -= away
            self._seat(set(self._connection.sites) - away)
        return bool(away)

    def settle(self) -> None:
        """After an update, all that took part in it are members."""
        if joined := sorted(self._trying & set(self._connection.sites)):
            self._observer(Notice(f"The model now covers {', '.join(joined)} too."))
        self._trying.clear()

    def _too_few(self) -> str:
        return f"Fewer sites remain than --min-sites {self._least} asks for."

    def _present(self) -> set[str]:
        return set(cast(Roster, self._connection).present())

    def _seat(self, names: Collection[str]) -> None:
        cast(Roster, self._connection).sites = sorted(names)
