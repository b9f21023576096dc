"""A site: its table, its one dispatcher, and the state that each stage of a conversation leaves."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeVar, cast

from fedelm.arrays import Array
from fedelm.errors import ProtocolError
from fedelm.federation.protocol.catalogue import Request
from fedelm.federation.protocol.checks import Facts
from fedelm.federation.protocol.intent import Intent
from fedelm.federation.site.lots import moved_by
from fedelm.federation.site.row_pass import Resources
from fedelm.federation.site.served_rows import Streamed
from fedelm.federation.site.sketches import Sketches
from fedelm.federation.site.spool import Replay
from fedelm.tables.conditions import Condition
from fedelm.tables.doubts import SHOWN, Doubt, unaccepted
from fedelm.tables.options import Disclosure
from fedelm.tables.parsing import parse_batches
from fedelm.tables.readers.partitions import without_values
from fedelm.tables.readers.sources import Source
from fedelm.tables.schema import Rows, Schema, in_blocks
from fedelm.tables.table import Chunk
from fedelm.tables.units.draws import Units
from fedelm.tables.units.finding import find_units
from fedelm.threads import single_threaded_blas

T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., object])
Listener = Callable[[str], None]
Conversation = tuple[Facts, Sketches, dict[type, object]]

HANDLERS: dict[type, dict[type | None, Callable[..., object]]] = defaultdict(dict)


def answers(*kinds: type, given: type | None = None) -> Callable[[Handler], Handler]:
    """Register a handler. One that is `given` a stage takes over while the site holds that stage's state."""

    def registered(handler: Handler) -> Handler:
        for kind in kinds:
            HANDLERS[kind][given] = handler
        return handler

    return registered


@dataclass(frozen=True)
class Filtered:
    """The rows that a request's conditions have left."""

    source: Source
    where: tuple[Condition, ...] = ()


@dataclass(frozen=True)
class ByTime:
    later: Condition
    place: Callable[[Chunk, Rows], Rows]
    """Puts the rows in the holdout and the folds by their times, where their hashes otherwise would."""


@dataclass(frozen=True)
class Parsed:
    """The rows of the last pass, with what they were parsed from. Further passes replay them."""

    source: Source
    timed: ByTime | None
    schema: Schema
    blocks: Replay[Rows]


@dataclass(frozen=True)
class Returned:
    moves: list[Array]
    """Those that take the held-out people of thin classes back to training. See `moved_by`."""


class Lots(Protocol):
    """A site's memory of its runs."""

    def of(self, source: Source) -> Source:
        """Without the rows that must wait."""

    @property
    def moves(self) -> list[Array]:
        """Those that keep rows of the last source from changing sides."""

    def stream(self) -> Streamed | None: ...

    def keep_stream(self, stream: Streamed, *, anew: bool = False) -> None: ...


@dataclass(frozen=True)
class Found:
    source: Source
    basis: object
    units: Units


class Site:
    """Only this object and its handlers read the site's rows.

    `notify` takes warnings and `inform` the account of what was read. Both are for the site's eyes alone.
    Given `moves`, it holds out the same rows as the site that had those.
    """

    def __init__(
        self,
        source: Source | Callable[[], Source],
        *,
        disclosure: Disclosure | None = None,
        resources: Resources | None = None,
        notify: Listener | None = None,
        inform: Listener | None = None,
        lots: Lots | None = None,
        moves: Iterable[Array] = (),
    ) -> None:
        self._source, self.notify, self._inform, self.lots = source, notify, inform, lots
        self.disclosure, self.resources = disclosure or Disclosure(), resources or Resources()
        self.rows_read, self._moves = 0, tuple(moves)
        self._said: set[str] = set()
        self.begin()

    def begin(self, intent: Intent | None = None) -> None:
        """Forget the last conversation."""
        self.facts, self.sketches = Facts(intent), Sketches()
        self._stages: dict[type, object] = {Returned: Returned([*self._moves])}

    @property
    def conversation(self) -> Conversation:
        """Set it to go on with one that was put aside."""
        return self.facts, self.sketches, self._stages

    @conversation.setter
    def conversation(self, earlier: Conversation) -> None:
        self.facts, self.sketches, self._stages = earlier

    def answer(self, request: Request) -> Any:
        handlers = HANDLERS[type(request)]
        stage = next((stage for stage in reversed(self._stages) if stage in handlers), None)
        with single_threaded_blas():
            return after(handlers.get(stage))(request, self)

    def keep(self, state: object) -> None:
        """A stage's state is a small class of its own, by which later requests find it."""
        self._stages[type(state)] = state

    def find(self, stage: type[T]) -> T | None:
        return cast(T | None, self._stages.get(stage))

    def __getitem__(self, stage: type[T]) -> T:
        return after(self.find(stage))

    def drop(self, stage: type) -> None:
        self._stages.pop(stage, None)

    @property
    def stages(self) -> set[type]:
        return set(self._stages)

    @property
    def source(self) -> Source:
        if filtered := self.find(Filtered):
            return filtered.source
        source = self._source() if callable(self._source) else self._source
        return self.lots.of(source) if self.lots else source

    @property
    def moves(self) -> list[Array]:
        return [*(self.lots.moves if self.lots else ()), *self[Returned].moves]

    def rows(self, schema: Schema, holdout: float | None = None) -> Iterator[Rows]:
        """A pass over all the rows. Give the `holdout` if the others are to train."""
        source, timed, parsed = self.source, self.find(ByTime), self.find(Parsed)
        if not (parsed and parsed.source is source and parsed.timed is timed and parsed.schema == schema):
            batches = parse_batches(
                source, schema, revise=timed.place if timed else None, units=self.units(schema)
            )
            self.keep(
                Parsed(source, timed, schema, Replay(b for _, rows in batches for b in in_blocks(rows)))
            )
        blocks = iter(self[Parsed].blocks)
        if moves := self.moves:
            blocks = (replace(rows, draw=moved_by(moves, rows.draw)) for rows in blocks)
        return self.counted(self.sketches.of(blocks, schema, holdout) if self.lots else blocks)

    def units(self, schema: Schema) -> Units:
        """What it holds out together. That does not depend on the schema's features."""
        source, found = self.source, self.find(Found)
        basis = schema.options, schema.targets, schema.task, schema.split
        if not (found and found.source is source and found.basis == basis):
            self.keep(Found(source, basis, find_units(source, schema)))
        return self[Found].units

    def counted(self, blocks: Iterable[Rows]) -> Iterator[Rows]:
        self.rows_read = 0
        for rows in blocks:
            self.rows_read += len(rows)
            yield rows

    def on_rows(self, count: int) -> None:
        self.rows_read = count

    def warn(self, *texts: str) -> None:
        self._say(self.notify, texts)

    def inform(self, *texts: str) -> None:
        self._say(self._inform, texts)

    def tell(self, doubts: Iterable[Doubt], accept: tuple[str, ...]) -> tuple[Doubt, ...]:
        """What may leave of the doubts. The site's log gets their causes, and its user their details."""
        left = unaccepted(doubts, accept)[: 10 * SHOWN]
        self._say(logging.getLogger("fedelm.site").warning, (doubt.text for doubt in left))
        self.warn(*filter(None, (doubt.detail for doubt in left[:SHOWN])))
        texts = (without_values("".join(filter(str.isprintable, doubt.text))) for doubt in left)
        return tuple(Doubt(doubt.subject, text) for doubt, text in zip(left, texts, strict=True))

    def _say(self, listener: Listener | None, texts: Iterable[str]) -> None:
        """Once each, since a run describes its sites twice, and again after any loss."""
        for text in texts:
            if listener and text not in self._said:
                self._said.add(text)
                listener(text)


def after(earlier: T | None) -> T:
    if earlier is None:
        raise ProtocolError("A request came before the one that it builds on.")
    return earlier


def check(condition: bool) -> None:
    if not condition:
        raise ProtocolError("A request does not fit the ones before it, or holds a value out of range.")
