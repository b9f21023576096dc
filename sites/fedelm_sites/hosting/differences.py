"""Noticing a run whose totals, less an earlier run's, would be those of a few sites or a few rows."""

from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.linalg import null_space

from fedelm.errors import PolicyError
from fedelm.federation.protocol.catalogue import Request, declaration_of
from fedelm.federation.protocol.columns import ColumnPass
from fedelm.federation.protocol.intent import new_run
from fedelm.federation.protocol.opening import Hello, Peers, Subset
from fedelm.federation.protocol.streaming import Added
from fedelm.federation.site.responder import Gate
from fedelm.federation.site.site import Site
from fedelm.federation.site.sketches import rows_apart
from fedelm.model.findings import FEWEST
from fedelm.tables.hashing import row_hashes
from fedelm.tables.names import find_column, listing
from fedelm.tables.readers.sources import Source
from fedelm_sites.hosting.lots import Lots
from fedelm_sites.hosting.memory import Answer, Memory
from fedelm_sites.hosting.policy import Policy
from fedelm_sites.hosting.study import Study


def overlap(source: Source, study: Study, policy: Policy) -> str | None:
    """An objection, if a study's analyses, added and subtracted, could cover a few people. It may travel.

    The people who are in the same analyses form a cell. A combination of totals in which every large cell
    cancels must leave no small one.
    """
    if policy.allow_differences:
        return None
    sieves = [part.sieve(source, usable=True) for part in study.parts]
    group = [find_column(name, source.columns) for name in study.columns.group]
    cells, seen = defaultdict[int, set[int]](set), 0
    for chunk in source.chunks():
        places, codes = np.arange(len(chunk.batch)), np.zeros(len(chunk.batch), np.int64)
        for bit, sieve in enumerate(sieves):
            codes[sieve(replace(chunk, places=places)).places] += 2**bit
        people = row_hashes(chunk.batch.select(group)) if group else seen + places
        for code in np.unique(codes).tolist():
            if len(cells[code]) < policy.min_rows:
                cells[code].update(np.unique(people[codes == code])[: policy.min_rows].tolist())
        seen += len(places)
    members = np.array([0, *cells])[:, None] >> np.arange(len(sieves)) & 1
    large = np.array([True, *(len(cell) >= policy.min_rows for cell in cells.values())])
    combinations = null_space(members[large])
    involved = np.abs(members @ combinations @ combinations.T).max(axis=0) > 1e-9
    if not (names := [part.part for part in compress(study.parts, involved)]):
        return None
    return (
        f"The totals of {listing(names)} together could show under {policy.min_rows} people at this site, "
        "such as those with a gap in one input, so `min_rows` refuses the study. Leave them out of its "
        'cohort, as in where = ["chol !="], or give a regression `fill_gaps = true`.'
    )


class Differences(Gate):
    """`Lots` keeps a table's rows apart over time. This compares runs that choose among them differently.

    A difference of a few people is refused unless a rule grants it. Only if `strict`, so is one of a few
    sites, or of under `min_rows` rows.
    """

    def __init__(
        self,
        policy: Policy,
        site: Site,
        memory: Memory,
        lots: Lots,
        warn: Callable[[str], None],
        *,
        strict: bool,
    ) -> None:
        self._policy, self._site, self._memory, self._warn = policy, site, memory, warn
        self._lots, self._strict = lots, strict
        self._run, self._said = new_run(), set[tuple[str, str]]()
        self._sites: tuple[str, ...] = ()
        self._update: Answer | None = None

    def admit(self, request: Request) -> None:
        match request:
            case Hello(intent=intent):
                self._run, self._sites = intent.run if intent else self._run, ()
            case Peers(names) if not isinstance(request, Subset):  # A subset has a grant of its own.
                self._sites = tuple(sorted(names))
                self._compare_sites()

    def release(self, request: Request, answer: object) -> None:
        if isinstance(answer, Added):
            # A stream's own rules keep its updates apart. A later run is still compared with its latest.
            before, self._update = self._update, Answer(self._sites, int(answer.counts[:2].sum()))
            self._memory.keep(
                self._run, self._update, before if before and before.sites == self._sites else None
            )
        if not (self._site.sketches.new and (schema := declaration_of(request).uses(request).schema)):
            return
        holdout = request.holdout if isinstance(request, ColumnPass) else None
        if self._memory.answers() and not self._memory.served():
            # A memory of version 1 has only sketches, and those are of this split.
            deque(self._site.rows(replace(schema, split="inputs"), holdout), maxlen=0)
        while self._sites and self._site.sketches.new:
            self._compare_rows(given := Answer(self._sites, *self._site.sketches.new.pop()))
            self._memory.keep(self._run, given)
        self._lots.keep(self._site, schema, holdout or 0.0)

    def _compare_sites(self) -> None:
        policy = self._policy
        for run, day, earlier in self._memory.answers():
            apart = sorted({*earlier.sites} ^ {*self._sites})
            lone = policy.allow_by_site and 1 in (len(earlier.sites), len(self._sites))
            if 0 < len(apart) < policy.min_sites and not lone:
                self._notice(
                    "min_sites",
                    f"This run's sites differ from those of run {run} on {day} only by {listing(apart)}, so "
                    f"subtracting their totals would show the figures of under {policy.min_sites} sites.",
                    f"Bring the same sites, or change {policy.min_sites} at once",
                )
                return

    def _compare_rows(self, now: Answer) -> None:
        least = self._policy.min_rows if self._strict else min(self._policy.min_rows, FEWEST)
        answers = self._memory.answers()
        if any(earlier == now for *_, earlier in answers):
            return  # These very rows have been judged before.
        for run, day, earlier in answers:
            if earlier.sites != now.sites or (run == self._run and earlier.basis != now.basis):
                continue
            apart = [abs(earlier.rows - now.rows)]
            if earlier.basis == now.basis:
                pairs = (earlier.sketch, now.sketch), (earlier.training, now.training)
                apart = [rows_apart(*pair) for pair in pairs if all(pair)]
            if any(0 < rows < least for rows in apart):
                self._notice(
                    "min_rows",
                    f"This run's rows may differ from those of run {run} on {day} by under {least:,} at this "
                    "site, so the difference of their totals could show those rows.",
                    "Use the same rows, target and holdout, or have the site accept it once with --withdraw",
                )
                return

    def _notice(self, rule: str, finding: str, remedy: str) -> None:
        grants = ("allow_differences", *["allow_site_changes"] * (rule == "min_sites"))
        granted = next((name for name in grants if getattr(self._policy, name)), None)
        if (self._strict or rule == "min_rows") and not granted:
            raise PolicyError(
                f"{finding} The site's rule `{rule}` refuses that. {remedy}; or have the site set "
                "`allow_differences = true`, in its policy or under [study]."
            )
        if (self._run, rule) not in self._said:
            self._said.add((self._run, rule))
            verdict = f"`{granted}` grants it" if granted else "Under a --study, it would be refused"
            self._warn(f"{finding} {verdict}.")
