"""Opening a site, in whichever process an engine places it."""

from collections.abc import Callable, Sequence

from fedelm.events import Notice, Observer
from fedelm.federation.messages import Request, Sums
from fedelm.federation.responder import Exchange, Gate, Responder
from fedelm.federation.site import Site
from fedelm.federation.stream.site import FollowingSite, Quorum
from fedelm.tables.description import Description
from fedelm.tables.sources import open_source
from fedelm_sites.audit import AuditLog
from fedelm_sites.delivery import Delivery
from fedelm_sites.guard import Guard
from fedelm_sites.intake import FileIntake, folder_of
from fedelm_sites.policy import Policy
from fedelm_sites.posts import Post


class _Gates(Gate):
    def __init__(self, gates: Sequence[Gate]) -> None:
        self._gates = gates

    def admit(self, request: Request) -> None:
        for gate in self._gates:
            gate.admit(request)

    def release(self, request: Request, answer: Sums | Description) -> None:
        for gate in self._gates:
            gate.release(request, answer)

    def record(self, exchange: Exchange) -> None:
        for gate in self._gates:
            gate.record(exchange)


class Host(Responder):
    """A site behind its policy and its audit log.

    The observer hears what is for the site's eyes alone, and may be called from another thread.
    """

    def __init__(self, post: Post, observer: Observer) -> None:
        policy = post.rules()
        site = _site(post, policy, lambda text: observer(Notice(f"Site {post.name}: {text}", warning=True)))

        def reopen() -> Site:
            return Site(open_source(post.data, post.files), resources=post.resources)

        self._delivery = Delivery(post.name, post.models, None if post.state else reopen, observer)
        gates: list[Gate] = [Guard(policy, site)] if policy else []
        if post.audit:
            gates.append(AuditLog(post.audit, post.name))
        if post.served:
            gates.append(self._delivery)
        super().__init__(post.name, site, _Gates(gates))

    def wait(self) -> None:
        """Wait until the site has scored the model that it last received. Call it before exiting."""
        self._delivery.wait()


def _site(post: Post, policy: Policy | None, notify: Callable[[str], None]) -> Site:
    disclosure = policy.disclosure if policy else None
    if post.state is None:
        source = open_source(post.data, post.files)
        return Site(source, disclosure=disclosure, resources=post.resources, notify=notify)
    return FollowingSite(
        FileIntake(post.data, post.files, folder_of(post.state, post.name), notify),
        quorum=Quorum(policy.min_sites, policy.min_rows) if policy else None,
        disclosure=disclosure,
        resources=post.resources,
        notify=notify,
    )
