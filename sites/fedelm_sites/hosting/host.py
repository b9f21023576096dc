"""Opening a site, in whichever process an engine places it."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from fedelm.events import Notice, Observer
from fedelm.federation.protocol.catalogue import Request
from fedelm.federation.site.responder import Exchange, Gate, Responder
from fedelm.federation.site.site import Site, after
from fedelm.federation.site.snapshot import open_snapshot
from fedelm.federation.site.stream.following import FollowingSite, Quorum
from fedelm.tables.private.lines import open_by_lines
from fedelm.tables.readers.sources import Source
from fedelm_sites.hosting.approval import Approval
from fedelm_sites.hosting.audit import AuditLog
from fedelm_sites.hosting.budget import Budget, ledger_of
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.delivery import Delivery
from fedelm_sites.hosting.differences import Differences
from fedelm_sites.hosting.guard import Guard
from fedelm_sites.hosting.intake import FileIntake, folder_of, own_state
from fedelm_sites.hosting.lots import Lots
from fedelm_sites.hosting.memory import Memory
from fedelm_sites.hosting.policy import Policy


class _Gates(Gate):
    def __init__(self, gates: Sequence[Gate]) -> None:
        self._gates = gates
        self.refuses = tuple(rule for gate in gates for rule in gate.refuses)
        self.relies_on = next((gate.relies_on for gate in gates if gate.relies_on), None)

    def admit(self, request: Request) -> None:
        for gate in self._gates:
            gate.admit(request)

    def release(self, request: Request, answer: object) -> None:
        for gate in self._gates:
            gate.release(request, answer)

    def record(self, exchange: Exchange) -> None:
        for gate in self._gates:
            gate.record(exchange)


class Host(Responder):
    """A site behind its policy and its audit log.

    The observer hears what is for the site's eyes alone, and may be called from another thread.
    """

    def __init__(self, config: SiteConfig, observer: Observer) -> None:
        with own_state(folder_of(config.state, config.name)) if config.state else ExitStack() as owned:
            self._open(config, observer)
            self._owned = owned.pop_all()

    def _open(self, config: SiteConfig, observer: Observer) -> None:
        policy = config.rules()

        def say(text: str, warning: bool = False) -> None:
            observer(Notice(f"Site {config.name}: {text}", warning=warning))

        study = config.study
        heading = {"coordinator": config.coordinator, "study": study and study.name}
        log = AuditLog(config.audit, config.name, heading) if config.audit else None

        def warn(text: str) -> None:
            say(text, warning=True)
            if log:
                log.note(f"Warning: {text}")

        plain = not (config.state or ledger_of(config, policy))
        source = open_snapshot(config.table, config.files) if plain else None
        reopen = partial(Site, source, resources=config.resources) if source else None
        memory = Memory(config.memory) if config.memory else None
        # Under a budget the noise hides any difference, and no refusal may depend on the rows.
        lots = Lots(policy, memory, warn) if policy and memory and policy.total_epsilon is None else None
        site = _site(config, policy, source, notify=partial(say, warning=True), inform=say, lots=lots)
        self._delivery = Delivery(config, site, reopen, observer)

        gates: list[Gate] = [Guard(policy, site, study.columns.derive if study else ())] if policy else []
        if policy and study:
            gates.insert(0, Approval(study, policy, site, after(memory)))
        if policy and memory and lots:
            gates += [Differences(policy, site, memory, lots, warn, strict=study is not None), lots]
        if policy and (ledger := ledger_of(config, policy)):
            gates.insert(0, Budget(ledger, policy.honest_sites, config.name, observer, log))
        if log:
            gates.append(log)
        if config.served or config.out:
            gates.append(self._delivery)
        super().__init__(config.name, site, _Gates(gates))

    @property
    def has_final_model(self) -> bool:
        return self._delivery.final

    def wait(self) -> None:
        """Wait until the site has scored the model that it last received. Call it before exiting."""
        self._delivery.wait()

    def close(self) -> None:
        """Let go of the state folder."""
        self._owned.close()


def _site(config: SiteConfig, policy: Policy | None, source: Source | None, **keywords: Any) -> Site:
    keywords |= {"disclosure": policy and policy.disclosure, "resources": config.resources}
    if source or not config.state or ledger_of(config, policy):
        return Site(source or partial(open_by_lines, config.table, config.files), **keywords)
    intake = FileIntake(config.table, config.files, folder_of(config.state, config.name), keywords["notify"])
    quorum = Quorum(policy.min_sites, policy.min_rows, not policy.allow_differences) if policy else Quorum()
    return FollowingSite(intake, name=config.name, quorum=quorum, **keywords)
