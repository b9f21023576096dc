"""Holding every request to the site's policy, in whatever order the requests come."""

from collections.abc import Iterable
from dataclasses import dataclass

from fedelm.errors import PolicyError
from fedelm.federation.protocol import messages as m
from fedelm.federation.protocol import study
from fedelm.federation.protocol.catalogue import Use, declaration_of, with_those_within
from fedelm.federation.protocol.private.requests import Propose
from fedelm.federation.site.responder import Gate
from fedelm.federation.site.site import Site
from fedelm.tables.description import Description
from fedelm.tables.names import canonical
from fedelm.tables.schema import Schema
from fedelm_sites.hosting.policy import Policy, refusal

_SIDES = "before and after the time of --holdout-after", "Choose another time"


@dataclass
class _Epoch:
    masked: bool = False
    exchanges: int = 0
    counted: m.SumColumns | None = None
    """The request under which the site was found to have enough usable rows."""
    updating: bool = False
    """Whether the epoch continues a stream, whose first training checked the site's rows."""
    evaluating: bool = False
    alone: bool = False
    timed: bool = False
    """Whether a time, which the coordinator chose, divides the rows."""


class Guard(Gate):
    """A refusal never says how many rows the site has."""

    def __init__(self, policy: Policy, site: Site) -> None:
        self._policy, self._site = policy, site
        self.refuses = tuple(
            rule for rule, value in vars(policy).items() if rule.startswith("allow_") and not value
        )
        self._epoch = _Epoch()

    def admit(self, request: m.Request) -> None:
        for each in with_those_within(request):
            entry = declaration_of(each)
            for rule in (entry.rule, *(extra.rule for extra in entry.extras_of(each).values())):
                self._policy.check_grant(rule)
            self._admit_columns(use := entry.uses(each))
            self._admit_neurons(use.neurons)
        if self._epoch.alone and not isinstance(request, (m.Hello, *study.ASKED_ALONE)):
            raise PolicyError("The site's rule `allow_by_site` covers scores and tables, and no training.")
        match request:
            case m.Hello(intent=intent):
                self._epoch = _Epoch(evaluating=intent is not None and intent.analysis == "evaluate")
            case m.Peers():
                self._admit_peers(request)
            case m.AddRows():
                self._admit_addition(request)
        # A stream may wait for ever, and a poll tells nothing of the rows but their number.
        if declaration_of(request).reply is m.Share and not isinstance(request, m.Poll):
            self._epoch.exchanges += 1
            if self._epoch.exchanges > self._policy.max_exchanges:
                reason = f"allows {self._policy.max_exchanges:,} exchanges in a run, tuning included"
                raise refusal("max_exchanges", reason, "Lower --max-rounds, raise --tol, or raise the rule")

    def release(self, request: m.Request, answer: object) -> None:
        match request, answer:
            case _, Description() if not self._epoch.updating:
                check_rows(self._site.rows_read, self._policy)
            case Propose(), _ if self._policy.total_epsilon is None:
                # Only a budget keeps a run's noise from being too slight to hide a few rows.
                check_rows(self._site.epoch.rows_with_weight.sum(), self._policy)
            case m.Poll() as poll, _:
                self._epoch.updating = poll.number > 0
            case m.AddRows() as update, _:
                self._epoch.counted = m.SumColumns(update.prepare.encoding.schema, update.holdout)
            case m.ColumnPass(schema, holdout), m.CellCounts(rows) | m.ColumnSums(rows):
                # A row of weight zero adds nothing to the training sums, and so hides no other row.
                check_rows(self._site.epoch.rows_with_weight.sum(), self._policy)
                self._check_parts([self._site.epoch.rows_with_weight[0], *rows[:2]])
                self._check_cut(rows[:2] if self._epoch.timed else (), *_SIDES)
                self._epoch.counted = m.SumColumns(schema, holdout)
            case _, m.Prepared(rows):
                self._check_parts(rows)
            case m.Score(model, holdout), m.ScoreSums(rows):
                self._check_scored(model.schema, holdout, rows[0] - rows[2])
            case study.Appraise(model, holdout), study.Appraisal(rows):
                self._check_scored(model.schema, holdout, rows[0])
            case _, study.Chosen(rows):
                self._check_cut([rows[-1] or 1, *rows], "that --where keeps or excludes", "Change --where")
            case _, study.Divided(rows):
                self._epoch.timed = True
                self._check_cut(rows[:2], *_SIDES)
            case _, study.Tabulated(rows):
                check_rows(rows[0], self._policy)
            case _, study.Explained(rows):
                check_rows(rows[0], self._policy)
                self._check_parts(rows[1:])

    def _check_scored(self, schema: Schema, holdout: float | None, rows: float) -> None:
        if holdout is not None and self._epoch.counted == m.SumColumns(schema, holdout):
            self._check_parts([rows])
        else:
            check_rows(rows, self._policy)

    def _admit_peers(self, peers: m.Peers) -> None:
        policy, sites = self._policy, len(peers.names)
        self._epoch.masked = len(peers.keys) > 1
        if isinstance(peers, study.Alone):
            self._epoch.alone, sites = True, sites + len(peers.resting)
        elif (
            sites == 1
            and self._epoch.evaluating
            and policy.allow_by_site
            and (policy.min_sites > 1 or policy.require_masking)
        ):
            self._epoch.alone = True  # Validation at one site, which opens the way to no training.
            return
        if sites < policy.min_sites:
            reason = f"asks for {policy.min_sites} sites in a run, and this one has {sites}"
            also = " and require_masking = false" if sites == 1 and policy.require_masking else ""
            raise refusal("min_sites", reason, f"Add sites, or set min_sites = {sites}{also}")
        if policy.require_masking and not (self._epoch.masked or self._epoch.alone):
            remedy = "Leave out --no-masking" if sites > 1 else "Add a site, as masks need two"
            reason = "refuses a run whose sums are not masked"
            raise refusal("require_masking", reason, f"{remedy}, or set it to false")

    def _admit_addition(self, request: m.AddRows) -> None:
        policy = self._policy
        if request.ready < policy.min_sites:
            reason = f"asks for new rows at {policy.min_sites} sites in an update"
            raise refusal("min_sites", reason, "Wait for more rows, or lower the rule")
        if request.window < policy.min_rows:
            reason = f"asks for a window of {policy.min_rows:,} rows"
            raise refusal("min_rows", reason, "Raise --window, or lower the rule")

    def _admit_columns(self, use: Use) -> None:
        if self._policy.columns is None:
            return
        allowed = set(map(canonical, self._policy.columns))
        for name in use.names:
            if canonical(name) not in allowed:
                raise refusal("columns", f"does not allow {name!r}", "Do without that column, or add it")

    def _admit_neurons(self, neurons: int) -> None:
        if neurons > self._policy.max_layer_size:
            reason = f"allows {self._policy.max_layer_size:,} neurons, and this run has {neurons:,}"
            raise refusal("max_layer_size", reason, "Lower --neurons, or raise the rule")

    def _check_parts(self, counts: Iterable[float]) -> None:
        least = self._policy.min_rows
        if not self._epoch.masked and any(0 < count < least for count in counts):
            reason = f"asks for {least:,} rows in each fold and holdout of a run that is not masked"
            raise refusal("min_rows", reason, "Train with masking, change --holdout, or lower the rule")

    def _check_cut(self, counts: Iterable[float], part: str, remedy: str) -> None:
        """Masks do not help here: the other sites may have no row in a part that the coordinator chose."""
        least = self._policy.min_rows
        if any(0 < count < least for count in counts):
            reason = f"asks for {least:,} rows in each part {part}"
            raise refusal("min_rows", reason, f"{remedy}, leave this site out, or lower the rule")


def check_rows(rows: float, policy: Policy) -> None:
    if rows < policy.min_rows:
        reason = f"asks for {policy.min_rows:,} usable rows, and it has fewer"
        raise refusal("min_rows", reason, "Leave this site out, or lower the rule")
