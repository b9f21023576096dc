"""The requests by which a stream takes new rows and judges an update, and a run changes its sites."""

from dataclasses import dataclass, replace

from fedelm.arrays import Array, zeros
from fedelm.federation.protocol.catalogue import Extra, Use, declare
from fedelm.federation.protocol.checks import Case, Objection, enforces
from fedelm.federation.protocol.limits import SMALL, check_texts, sound
from fedelm.federation.protocol.replies import Assented
from fedelm.federation.protocol.rounds import Prepare
from fedelm.federation.protocol.scoring import Score, ScoreSums
from fedelm.model.network import Model
from fedelm.options import MAX_SITES, MAX_WINDOW
from fedelm.tables.description import Description

STREAM_BYTES = 16


@dataclass(frozen=True)
class Backlog:
    ready: Array
    """1 if the site has as many new rows as its rules ask for."""
    rows: Array
    """If it is ready, their number, but no more than `every`."""
    begun: Array
    """1 if the site has already added this update's rows, before a kill or a loss."""
    quorums: Array
    """1 in place k - 1, if the site's rules ask for k ready sites."""
    troubles: Array
    """The bad rows of the stream so far, and 1 if some file's rows cannot be taken."""


@declare(
    reveals="How many sites have enough new rows, how many rows wait, and how many sites their rules ask "
    "for.",
    extras={
        "troubles": Extra(
            "How many rows are set aside, and how many sites have a file that they cannot take.",
            "allow_monitoring",
        )
    },
    max_bytes=SMALL,
    serves=("follow",),
    release=(),  # A site with too few new rows says that it is not ready.
    metered=False,  # A stream may wait for ever.
)
@dataclass(frozen=True)
class Poll:
    """The site looks for new rows. Update 0 is the first training, for which it fixes a snapshot."""

    stream: bytes
    number: int
    sites: int
    every: int
    monitored: bool = False
    replaces: bool = False
    """Whether the site may discard another stream's state for this one."""

    def blank(self) -> Backlog:
        return Backlog(*zeros(1, 1, 1, self.sites, 2 * self.monitored))

    def check(self) -> None:
        sound(
            len(self.stream) == STREAM_BYTES, self.number >= 0, 1 <= self.sites <= MAX_SITES, self.every >= 1
        )


@dataclass(frozen=True)
class Added(ScoreSums):
    """The previous model's scores on the new rows, and counts."""

    counts: Array
    """The training, held-out and skipped rows of the whole stream."""
    outside: Array
    """For each possible input and then each target, the new rows that lie outside its range."""


@enforces("min_sites")
def _enough_ready(case: Case, least: int) -> Objection:
    reason = f"asks for new rows at {least} sites in an update"
    return (reason, "Wait for more rows, or lower the rule") if case.request.ready < least else None


@enforces("min_rows")
def _wide_window(case: Case, least: int) -> Objection:
    reason = f"asks for a window of {least:,} rows"
    return (reason, "Raise --window, or lower the rule") if case.request.window < least else None


@declare(
    reveals="The counts of the stream's rows, and of each input's new values that are out of range.",
    uses=lambda request: Use(
        within=(request.prepare, *[Score(model, None) for model in [request.previous] if model])
    ),
    name="Fold",
    serves=("follow",),
    admit=(_enough_ready, _wide_window),
)
@dataclass(frozen=True)
class AddRows:
    """The site discounts its statistics, adds its new rows if it is ready, and stores the result.

    Asked again with the same number, it adds nothing. The `Prepare` that follows is answered from the store.
    """

    stream: bytes
    number: int
    ready: int
    """The sites that add rows, as the last `Poll` counted them."""
    prepare: Prepare
    holdout: float
    forget: float
    window: int
    ranges: Array
    """Two rows: the lowest and the highest value that the first encoding expects of each column."""
    previous: Model | None
    Z: Array | None = None
    """For a likelihood loss, where its expansion is taken until `Anchor` comes."""
    keep_from: int = 0
    """If not 0, the site keeps the rows from this update on, for `Recall`."""
    added: int = 0
    renewals: int = 0
    """The neurons that the layer has gained, and how often the stream has begun anew from recalled rows."""

    def blank(self) -> Added:
        return Added(*zeros(3, 0, 0, 0, 0, 3, self.ranges.shape[1]))

    def review(self) -> Added:
        """With room for the previous model's scores. They stay at the site until people have been counted."""
        return (
            replace(self.blank(), **vars(Score(self.previous, None).blank()))
            if self.previous
            else self.blank()
        )

    def check(self) -> None:
        sound(len(self.stream) == STREAM_BYTES, self.ranges.ndim == 2)
        sound(0 <= self.holdout < 1, 0 < self.forget <= 1, 1 <= self.window <= MAX_WINDOW)


@declare(
    reveals="Only that each site has stored its part of the update.",
    limits=lambda request: sound(request.Z.ndim == 3),
    serves=("follow",),
)
@dataclass(frozen=True)
class Anchor(Assented):
    """The site stores a likelihood's expansion at the update's optimum, to stand for its new rows."""

    Z: Array


@dataclass(frozen=True)
class Comparison:
    rows: Array
    """The sampled rows from before this update, and from this update."""
    losses: Array
    """Those two parts x models."""
    targets: Array
    """In each part, the totals of the first model's encoded targets and of their squares."""


@declare(
    reveals="The squared error of some models on a sample of the earlier rows and of the new ones, "
    "and each sample's mean and variance of the targets.",
    grant="allow_monitoring",
    serves=("follow",),
)
@dataclass(frozen=True)
class Compare:
    """After an update's solve, to learn whether its model is worse than the published one."""

    models: tuple[Model, ...]
    """The published one, the latest, and any rivals."""

    def blank(self) -> Comparison:
        return Comparison(*zeros(2, (2, len(self.models)), (2, 2, self.models[0].schema.outputs)))

    def check(self) -> None:
        sound(2 <= len(self.models) <= 4)


@declare(
    reveals="The new levels that enough people have, and which columns that were constant or empty now vary, "
    "with their size to within a factor of two.",
    reply=Description,
    grant="allow_renewal",
    serves=("follow",),
)
@dataclass(frozen=True)
class DescribeNew:
    """Before an update, what its rows and the earlier ones hold that the encoding cannot see."""


@declare(
    reveals="Only that the site's statistics now suit a wider or a renewed layer.",
    uses=lambda request: Use(within=(request.terms.prepare,)),
    metered=False,
    release=(),
    grant="allow_renewal",
    serves=("follow",),
)
@dataclass(frozen=True)
class Revise(Assented):
    """Comes before `Poll`, once a stream's layer is no longer its first. A site that is behind catches up."""

    terms: AddRows

    def check(self) -> None:
        self.terms.check()


@declare(
    reveals="How many rows have come since a stream got worse. The sums that follow cover only those.",
    uses=lambda request: Use(within=(request.terms.prepare,)),
    grant="allow_renewal",
    serves=("follow",),
)
@dataclass(frozen=True)
class Recall:
    """The rows kept since `terms.keep_from` stand for the site's, to train a rival. Nothing is stored."""

    terms: AddRows
    anew: bool
    """Whether a layer is planned on them. Otherwise `Prepare` follows, with the stream's own."""

    def blank(self) -> Added:
        return replace(self.terms, previous=None).blank()

    def check(self) -> None:
        self.terms.check()


@declare(
    reveals="Only that the site goes on after others have left or joined. Totals from before and after "
    "then show those sites' own figures.",
    grant="allow_site_changes",
    uses=lambda request: Use(within=(request.opening.prepare,) if request.opening else ()),
    release=(),
)
@dataclass(frozen=True)
class Regroup(Assented):
    """Follows `Peers` in a run that has been summed over other sites, until a model covers the new ones."""

    changed: tuple[str, ...]
    """The sites that have left or joined."""
    opening: AddRows | None = None
    """In a stream, its terms, from which a newcomer starts with no rows."""

    def check(self) -> None:
        check_texts(self.changed, 2 * MAX_SITES, "sites")
        if self.opening:
            self.opening.check()
