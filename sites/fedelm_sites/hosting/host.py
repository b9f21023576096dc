"""Opening a site, in whichever process an engine places it."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from fedelm.events import Notice, Observer
from fedelm.federation.site.responder import Gate, Responder
from fedelm.federation.site.site import Site, after
from fedelm.federation.site.snapshot import open_snapshot
from fedelm.federation.site.stream.following import FollowingSite, Quorum
from fedelm.tables.private.lines import open_by_lines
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


class Host(Responder):
    """A site behind its policy and its audit log.

    The observer hears what is for the site's eyes alone, and may be called from another thread.
    """

    def __init__(self, config: SiteConfig, observer: Observer) -> None:
        with own_state(folder_of(config.state, config.name)) if config.state else ExitStack() as owned:
            self._open(config, observer)
            self._owned = owned.pop_all()

    def _open(self, config: SiteConfig, observer: Observer) -> None:
        policy, study = config.rules(), config.study
        ledger, memory = ledger_of(config, policy), Memory(config.memory) if config.memory else None
        heading = {"coordinator": config.coordinator, "study": study and study.name}
        log = AuditLog(config.audit, config.name, heading) if config.audit else None

        def say(text: str, warning: bool = False) -> None:
            observer(Notice(f"Site {config.name}: {text}", warning=warning))

        def warn(text: str) -> None:
            say(text, warning=True)
            if log:
                log.note(f"Warning: {text}")

        # Under a budget the noise hides any difference, and no refusal may depend on the rows.
        lots = Lots(policy, memory, warn) if policy and memory and not ledger else None
        notify, reopen = partial(say, warning=True), None
        own: dict[str, Any] = {"notify": notify, "inform": say, "lots": lots, "resources": config.resources}
        own["disclosure"] = policy and policy.disclosure
        if ledger:
            site = Site(partial(open_by_lines, config.table, config.files), **own)
        elif config.state:
            intake = FileIntake(config.table, config.files, folder_of(config.state, config.name), notify)
            quorum = (
                Quorum(policy.min_sites, policy.min_rows, not policy.allow_differences)
                if policy
                else Quorum()
            )
            site = FollowingSite(intake, name=config.name, quorum=quorum, **own)
        else:
            reopen = partial(Site, open_snapshot(config.table, config.files), resources=config.resources)
            site = reopen(**own)
        self.delivery = Delivery(config, site, reopen, observer)
        gates: list[Gate | None] = []
        if policy:
            gates += [
                Budget(ledger, policy.honest_sites, config.name, observer, log) if ledger else None,
                Approval(study, policy, site, after(memory)) if study else None,
                Guard(policy, site, study.columns.derive if study else ()),
                Differences(policy, site, after(memory), lots, warn, strict=bool(study)) if lots else None,
            ]
        gates += [lots, log, self.delivery if config.served or config.out else None]
        super().__init__(config.name, site, *filter(None, gates))

    def wait(self) -> None:
        """Wait until the site has scored the model that it last received. Call it before exiting."""
        self.delivery.wait()

    def close(self) -> None:
        """Let go of the state folder."""
        self._owned.close()
