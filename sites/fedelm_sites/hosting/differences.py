"""Noticing a run whose totals, less an earlier run's, would be those of a few sites or a few rows.

A site cannot keep its earlier rows, so it keeps a sketch: the rows' hashes dealt into buckets, with each
bucket's count and sum. Two sketches give a lower bound on the rows that differ, so the check errs to caution.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import msgspec
import numpy as np

from fedelm.errors import PolicyError
from fedelm.federation.protocol import messages as m
from fedelm.federation.protocol.catalogue import declaration_of
from fedelm.federation.protocol.intent import new_run
from fedelm.federation.protocol.study import Part
from fedelm.federation.site.responder import Gate
from fedelm.federation.site.site import Site
from fedelm.tables import hashing
from fedelm.tables.names import canonical, listing
from fedelm.tables.schema import Rows, Schema, usable
from fedelm_sites.hosting.memory import Answer, Memory
from fedelm_sites.hosting.policy import Policy

BUCKETS = 512
"""Among so many, ten rows mostly fall apart, and a sketch takes 8 kB."""


class Sketch:
    def __init__(self) -> None:
        self.cells = np.zeros((2, BUCKETS), "<u8")

    def add(self, rows: Rows) -> None:
        if len(rows):
            columns = (rows.draw % 1, rows.weights, *rows.targets.T)
            hashes = (hashing.draw(list(map(hashing.number_tokens, columns))) * 2**53).astype(np.uint64)
            buckets = (hashes % BUCKETS).astype(np.intp)
            np.add.at(self.cells[0], buckets, 1)
            np.add.at(self.cells[1], buckets, hashes)


def rows_apart(one: bytes, other: bytes) -> int:
    """At least so many rows were added, or else removed. A changed row is one of each."""
    counts, sums = np.subtract(*(np.frombuffer(each, "<i8").reshape(2, BUCKETS) for each in (one, other)))
    swapped = np.count_nonzero(sums[counts == 0])
    return int(max(counts.clip(min=0).sum(), -counts.clip(max=0).sum()) + swapped)


@dataclass
class _Pass:
    """Sketches the rows as a request's own pass reads them."""

    holdout: float | None
    """Given if the request trains."""
    basis: bytes = b""
    sketch: Sketch = field(default_factory=Sketch)
    training: Sketch = field(default_factory=Sketch)

    def __call__(self, schema: Schema, blocks: Iterable[Rows]) -> Iterator[Rows]:
        self.sketch, self.training = Sketch(), Sketch()
        for block in blocks:
            rows = block[(usable(block, schema) if schema.targets else True) & (block.weights > 0)]
            self.sketch.add(rows)
            if self.holdout is not None:
                self.training.add(rows[rows.draw >= self.holdout])
            yield block
        options = schema.options
        hashed = options.group or [f"{feature.name} {feature.kind}" for feature in schema.features]
        names = (sorted(map(canonical, hashed)), *map(canonical, (*schema.targets, options.weight or "")))
        meaning = (names, schema.classes, options.positive, options.missing)
        self.basis = hashlib.sha256(msgspec.msgpack.encode(meaning)).digest()

    def answer(self, sites: tuple[str, ...]) -> Answer:
        training = b"" if self.holdout is None else self.training.cells.tobytes()
        return Answer(
            sites, int(self.sketch.cells[0].sum()), self.basis, self.sketch.cells.tobytes(), training
        )


class Differences(Gate):
    """If `strict` it refuses such a run, unless a rule grants it. Otherwise it only tells `warn`."""

    def __init__(
        self, policy: Policy, site: Site, memory: Memory, warn: Callable[[str], None], *, strict: bool
    ) -> None:
        self._policy, self._site, self._memory, self._warn = policy, site, memory, warn
        self._strict = strict
        self._run, self._said = new_run(), set[tuple[str, str]]()
        self._sites: tuple[str, ...] = ()
        self._judged: set[object] = set()
        self._pass: _Pass | None = None
        self._update: Answer | None = None

    def admit(self, request: m.Request) -> None:
        self._pass = self._site.epoch.watch = None
        match request:
            case m.Hello(intent=intent):
                self._run, self._sites, self._judged = intent.run if intent else self._run, (), set()
            case m.Peers(names) if not isinstance(request, Part):  # A part has a grant of its own.
                self._sites = tuple(sorted(names))
                self._compare_sites()
            case _ if self._sites and (schema := declaration_of(request).uses(request).schema):
                holdout = request.holdout if isinstance(request, m.ColumnPass) else None
                if (schema, holdout) not in self._judged:
                    self._judged |= {(schema, holdout), (schema, None)}
                    self._pass = self._site.epoch.watch = _Pass(holdout)

    def release(self, request: m.Request, answer: object) -> None:
        self._site.epoch.watch = None
        if isinstance(answer, m.Added):
            # A stream's own rules keep its updates apart. A later run is still compared with its latest.
            before, self._update = self._update, Answer(self._sites, int(answer.counts[:2].sum()))
            self._memory.keep(
                self._run, self._update, before if before and before.sites == self._sites else None
            )
        elif self._pass and self._pass.basis:
            self._compare_rows(given := self._pass.answer(self._sites))
            self._memory.keep(self._run, given)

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
        least, answers = self._policy.min_rows, self._memory.answers()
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
                    f"Use the same rows, or wait until {least:,} more go into training",
                )
                return

    def _notice(self, rule: str, finding: str, remedy: str) -> None:
        grants = ("allow_differences", *["allow_site_changes"] * (rule == "min_sites"))
        granted = next((name for name in grants if getattr(self._policy, name)), None)
        if self._strict and not granted:
            raise PolicyError(
                f"{finding} The site's rule `{rule}` refuses that. {remedy}; or have the sites approve a "
                "study with `allow_differences = true` under [study]."
            )
        if (self._run, rule) not in self._said:
            self._said.add((self._run, rule))
            verdict = f"`{granted}` grants it" if granted else "Under a --study, it would be refused"
            self._warn(f"{finding} {verdict}.")
