"""The checks by which a site's policy admits a request and releases its reply.

A check is the only way in which a request can name a rule, so no rule is declared without being enforced.
An objection travels, and so never says how many rows the site has.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from fedelm.federation.protocol.intent import Intent
from fedelm.tables.schema import Schema


class SiteRules(Protocol):
    """What the checks read of a policy, beside the value of their own rule."""

    @property
    def min_sites(self) -> int: ...
    @property
    def require_masking(self) -> bool: ...
    @property
    def allow_by_site(self) -> bool: ...
    @property
    def total_epsilon(self) -> float | None: ...


@dataclass
class Facts:
    """What a site has established since the last `Hello`. None of it leaves."""

    intent: Intent | None = None
    masked: bool = False
    alone: bool = False
    """Whether the totals are one site's own figures."""
    chosen: bool = False
    timed: bool = False
    """Whether conditions have chosen among the rows, and whether a time divides them."""
    cohort: bool = False
    """Whether a study approved the conditions. The site then sees that nothing covers the excluded rows."""
    idle: bool = False
    """Whether it has no row among those that a stream recalls. Its sums are then all zero."""
    added: bool = False
    """Whether a stream has added its new rows, of which this site may have had none."""
    exchanges: int = 0
    rows: float = 0
    training_rows: float = 0
    """The rows last counted, and those that train. One of weight zero hides no other, and is in neither."""
    split: tuple[Schema, float] | None = None
    """The columns and the holdout that they were counted under."""


@dataclass(frozen=True)
class Case:
    rules: SiteRules
    facts: Facts
    request: Any
    answer: Any = None


Objection = tuple[str, str] | None
"""What the rule asks for, and how a run can do without."""
Counts = Callable[[Case], Iterable[float]]


@dataclass(frozen=True)
class Check:
    rule: str
    objection: Callable[[Case, Any], Objection]
    """Of a case, given the rule's value."""


def enforces(rule: str) -> Callable[[Callable[[Case, Any], Objection]], Check]:
    return partial(Check, rule)


def too_few(rows: float, least: int) -> Objection:
    reason = f"asks for {least:,} usable rows, and it has fewer"
    return (reason, "Leave this site out, or lower the rule") if rows < least else None


@enforces("min_rows")
def counted_rows(case: Case, least: int) -> Objection:
    """For sums over rows that an earlier request counted. Under a budget, no refusal may depend on a row."""
    return (
        too_few(case.facts.rows, least) if case.rules.total_epsilon is None and not case.facts.idle else None
    )


def rows(count: Callable[[Case], float]) -> Check:
    """For a reply that counts its own rows."""
    return Check("min_rows", lambda case, least: too_few(count(case), least))


def parts(counts: Counts) -> Check:
    """For parts that the rows' hashes choose. Under masks, the other sites' rows fill them."""
    return _each(
        lambda case: () if case.facts.masked else counts(case),
        "fold and holdout of a run that is not masked",
        "Train with masking, change --holdout",
    )


def cut(counts: Counts, part: str, remedy: str) -> Check:
    """For parts that the coordinator chose. Masks do not help: the other sites may have no row in one."""
    return _each(counts, f"part {part}", f"{remedy}, leave this site out")


def sides(counts: Counts) -> Check:
    return cut(counts, "before and after the time of --holdout-after", "Choose another time")


def scored(count: Callable[[Case], float]) -> Check:
    """The holdout of rows that the site has counted is a part. Any other rows must be enough alone."""
    part, whole = parts(lambda case: [count(case)]), rows(count)

    def objection(case: Case, least: int) -> Objection:
        held = case.facts.added or case.facts.split == (case.request.model.schema, case.request.holdout)
        return (part if held else whole).objection(case, least)

    return Check("min_rows", objection)


def _each(counts: Counts, part: str, remedy: str) -> Check:
    def objection(case: Case, least: int) -> Objection:
        few = any(0 < count < least for count in counts(case))
        return (f"asks for {least:,} rows in each {part}", f"{remedy}, or lower the rule") if few else None

    return Check("min_rows", objection)
