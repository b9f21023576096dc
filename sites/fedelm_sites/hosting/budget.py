"""A site under a privacy budget: it answers only with noise, and pays for each reply before that leaves."""

from dataclasses import replace
from pathlib import Path

from fedelm.errors import PolicyError, require
from fedelm.events import Notice, Observer
from fedelm.federation.protocol.catalogue import Request
from fedelm.federation.protocol.opening import Hello, Peers
from fedelm.federation.protocol.private.accounting import ROUNDING, can_share, epsilon_of
from fedelm.federation.protocol.private.requests import Noisy, Propose
from fedelm.federation.protocol.scoring import Deliver
from fedelm.federation.protocol.wire import name_of
from fedelm.federation.site.responder import Gate
from fedelm.federation.site.site import after
from fedelm.formats.storage import store
from fedelm.tables.names import canonical, listing, require_column
from fedelm.tables.private.lines import open_by_lines
from fedelm.tables.readers.sources import Source
from fedelm_sites.hosting.audit import AuditLog
from fedelm_sites.hosting.config import SiteConfig
from fedelm_sites.hosting.ledger import Ledger, Statement
from fedelm_sites.hosting.policy import OF_BUDGET, Policy, refusal
from fedelm_sites.hosting.state import BUDGET_FILE, LEDGER_FILE
from fedelm_sites.overwriting import check_apart


class Budget(Gate):
    """No decision here depends on a row."""

    def __init__(
        self, ledger: Ledger, honest_sites: int, site: str, observer: Observer, log: AuditLog | None = None
    ) -> None:
        self.relies_on: int = honest_sites
        self._ledger, self._site, self._observer, self._log = ledger, site, observer, log
        self._masking = 1
        """The sites whose replies can be read only as a total."""

    def admit(self, request: Request) -> None:
        if type(request) is Peers:
            self._masking = max(len(request.keys), 1)
        elif isinstance(request, Propose):
            self._admit_terms(request)
        elif not isinstance(request, Hello | Noisy | Deliver):
            raise PolicyError(
                "The site's rule `total_epsilon` sets a privacy budget, so it answers only with noise, and "
                "only to coordinate, describe and evaluate. Add --epsilon, or leave this site out."
            )

    def release(self, request: Request, answer: object) -> None:
        if isinstance(request, Noisy):
            if not self._ledger.charge(request.rho, self._site, name_of(request)):
                raise self._spent()
            if self._log:
                self._statement()

    def _statement(self) -> Statement:
        """Each one also goes into the audit log's next line."""
        statement = self._ledger.statement()
        if self._log:
            self._log.budget = statement
        return statement

    def _admit_terms(self, terms: Propose) -> None:
        if terms.honest > self.relies_on or not can_share(terms.honest, self._masking):
            reason = f"does not count on the noise of {terms.honest} sites in this run"
            raise refusal("honest_sites", reason, "Leave out --honest-sites, or raise the rule")
        if _unit(terms.unit) != (unit := self._ledger.unit):
            reason = f"protects each {f'group of rows that agree in {listing(unit)}' if unit else 'row'}"
            remedy = "Name just those columns with --group" if unit else "Leave out --group"
            raise refusal("unit", reason, f"{remedy}, or set the rule")
        if terms.planned > self._ledger.balance().left * ROUNDING:
            raise self._spent()
        cost = epsilon_of(terms.planned, self._ledger.delta)
        self._observer(
            Notice(f"A private run begins, at a cost of epsilon {cost:.3g}. Until now, {self._statement()}.")
        )

    def _spent(self) -> PolicyError:
        statement = self._statement()
        remedy = "Lower --epsilon, or leave" if statement.epsilon_left else "Leave"
        return PolicyError(f"The site's rule `total_epsilon` refuses: {statement}. {remedy} this site out.")


def ledger_of(config: SiteConfig, policy: Policy | None) -> Ledger | None:
    """One that lies beside the data is where earlier releases put it, and stays in use."""
    if policy is None:
        return None
    beside = Path(f"{config.data.resolve()}.ledger")
    if policy.total_epsilon is None:
        require(
            not beside.exists(),
            f"{beside.name} shows that this data is under a privacy budget: give its --policy or --study.",
        )
        return None
    require(config.state is None, "A site under a budget cannot follow its data: leave out --follow.")
    usual = beside if beside.exists() else after(config.memory) / LEDGER_FILE
    return Ledger(Path(policy.ledger or usual), policy.total_epsilon, policy.total_delta, _unit(policy.unit))


def check_budget(config: SiteConfig, source: Source, observer: Observer, *, opening: bool) -> None:
    """Before a site connects, and after a pass over its `source`. Only `opening` writes anything."""
    if not (ledger := ledger_of(config, config.rules())):
        return
    by_lines = open_by_lines(config.table, config.files)
    rows = sum(map(len, by_lines.batches()))
    require(
        (by_lines.columns, rows) == (source.columns, sum(table.account.rows for table in source.tables)),
        f"Under a budget, the first line of a text file is its header and each other line is one row, and "
        f"{source.name} is not laid out so. Pass --skip-rows for any titles, or save it as Parquet.",
    )
    for name in ledger.unit:
        require_column(name, source.columns, source.name, "the rule `unit`")
    check_apart(ledger.path, [config.data], "set the rule `ledger` to another path")
    terms = after(config.memory) / BUDGET_FILE
    if ledger.path.exists() or terms.exists():
        observer(Notice(f"By the ledger {ledger.path}, {ledger.statement()}."))
    else:
        if opening:
            ledger.create()
        text = f"{ledger.path} {'is' if opening else 'would be'} a new ledger, with nothing spent."
        remedy = (
            "If these people's rows were under a budget before, stop, and name its file in the rule `ledger`."
        )
        observer(Notice(f"{text} {remedy}"))
    if opening:
        # A study's lower limits end with it. Its budget is the site's only if the site had none.
        own = after(replace(config, study=None).rules())
        kept = own if own.total_epsilon else after(config.rules())
        kept = replace(
            kept, ledger=ledger.path.name if ledger.path.parent == terms.parent else str(ledger.path)
        )
        store(terms, "\n".join([*kept.as_toml(("total_epsilon", *OF_BUDGET)), ""]).encode())


def _unit(columns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted(set(map(canonical, columns))))
