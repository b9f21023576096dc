"""Holding every request to the site's policy, in whatever order the requests come."""

from collections.abc import Iterable

from fedelm.errors import PolicyError
from fedelm.federation.protocol.catalogue import Request, Use, declaration_of, derived_in, with_those_within
from fedelm.federation.protocol.checks import Case, Check
from fedelm.federation.protocol.opening import Alone, Peers
from fedelm.federation.protocol.replies import Share
from fedelm.federation.site.responder import Gate
from fedelm.federation.site.site import Site
from fedelm.tables.expressions import Derived
from fedelm.tables.names import canonical
from fedelm_sites.hosting.policy import Policy, refusal


class Guard(Gate):
    """Runs the checks that a request declares, and holds all of them to the limits on columns and size."""

    def __init__(self, policy: Policy, site: Site, approved: Iterable[Derived] = ()) -> None:
        self.policy, self._site, self._approved = policy, site, set(approved)
        self.refuses = tuple(
            rule for rule, value in vars(policy).items() if rule.startswith("allow_") and not value
        )

    def admit(self, request: Request) -> None:
        facts, entry = self._site.facts, declaration_of(request)
        if isinstance(request, Peers):
            facts.masked, facts.alone = len(request.keys) > 1, self._singles_out(request)
        for each in with_those_within(request):
            if derived_in(each) - self._approved:
                raise PolicyError(
                    "An expression can single out a person, so the site takes --derive only from a study "
                    "that it has approved. Put it in a file, for --config here and for --study at the site."
                )
            own = declaration_of(each)
            for part in own.parts_of(each):
                if part.grant:
                    self.policy.check_grant(part.grant)
            self._admit_use(own.uses(each))
            self._run(own.admit, each)
        if facts.alone and not entry.alone:
            raise PolicyError("The site's rule `allow_by_site` covers scores and tables, and no training.")
        if entry.reply is Share and entry.metered:
            facts.exchanges += 1
            if facts.exchanges > self.policy.max_exchanges:
                reason = f"allows {self.policy.max_exchanges:,} exchanges in a run, tuning included"
                raise refusal("max_exchanges", reason, "Lower --max-rounds, raise --tol, or raise the rule")

    def release(self, request: Request, answer: object) -> None:
        self._run(declaration_of(request).release, request, answer)

    def _run(self, checks: Iterable[Check], request: Request, answer: object = None) -> None:
        case = Case(self.policy, self._site.facts, request, answer)
        for check in checks:
            if objection := check.objection(case, getattr(self.policy, check.rule)):
                raise refusal(check.rule, *objection)

    def _singles_out(self, peers: Peers) -> bool:
        """`allow_by_site` also covers an evaluation at one site, where the other rules would refuse it."""
        policy, intent = self.policy, self._site.facts.intent
        lone = len(peers.names) == 1 and intent is not None and intent.analysis == "evaluate"
        needed = policy.min_sites > 1 or policy.require_masking
        return isinstance(peers, Alone) or (lone and needed and policy.allow_by_site)

    def _admit_use(self, use: Use) -> None:
        policy = self.policy
        if policy.columns is not None:
            allowed = set(map(canonical, policy.columns))
            for name in use.names:
                if canonical(name) not in allowed:
                    raise refusal("columns", f"does not allow {name!r}", "Do without that column, or add it")
        if use.neurons > policy.max_layer_size:
            reason = f"allows {policy.max_layer_size:,} neurons, and this run has {use.neurons:,}"
            raise refusal("max_layer_size", reason, "Lower --neurons, or raise the rule")
