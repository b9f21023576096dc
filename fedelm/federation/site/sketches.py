"""What a site can keep of the rows behind its sums, to tell later how far other rows differ from them.

A sketch is the rows' hashes dealt into buckets, with each bucket's count and sum. Two sketches give a lower
bound on the rows that differ, so a check on them errs to caution.
"""

import hashlib
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from fedelm.tables import hashing
from fedelm.tables.names import canonical
from fedelm.tables.schema import Rows, Schema, summed

BUCKETS = 512
"""Among so many, ten rows mostly fall apart, and a sketch takes 8 kB."""


class Sketch:
    def __init__(self) -> None:
        self.cells = np.zeros((2, BUCKETS), "<u8")

    def add(self, rows: Rows, *, by_value: bool = False) -> None:
        """A draw can stand for a row's inputs only where it is their hash."""
        if len(rows):
            inputs = [*rows.numbers.T, *rows.levels.T] if by_value else [rows.draw % 1]
            columns = (*inputs, rows.weights, *rows.targets.T)
            hashes = (
                hashing.draw([hashing.number_tokens(1.0 * column) for column in columns]) * 2**53
            ).astype(np.uint64)
            buckets = (hashes % BUCKETS).astype(np.intp)
            np.add.at(self.cells[0], buckets, 1)
            np.add.at(self.cells[1], buckets, hashes)


def rows_apart(one: bytes, other: bytes) -> int:
    """At least so many rows were added, or else removed. A changed row is one of each."""
    counts, sums = np.subtract(*(np.frombuffer(each, "<i8").reshape(2, BUCKETS) for each in (one, other)))
    swapped = np.count_nonzero(sums[counts == 0])
    return int(max(counts.clip(min=0).sum(), -counts.clip(max=0).sum()) + swapped)


class Sketches:
    """Those of one conversation: one for each way in which it has read the rows."""

    def __init__(self) -> None:
        self._seen: set[object] = set()
        self.new: list[tuple[int, bytes, bytes, bytes]] = []
        """Each has its rows, a digest of how they were read, their sketch, and that of any that train."""

    def of(self, blocks: Iterable[Rows], schema: Schema, holdout: float | None) -> Iterator[Rows]:
        """Passes the blocks on, so that a sketch takes no pass of its own."""
        if (schema, holdout) in self._seen:
            yield from blocks
            return
        self._seen |= {(schema, holdout), (schema, None)}
        whole, training, by_value = Sketch(), Sketch(), schema.split != "inputs"
        for block in blocks:
            rows = block[summed(block, schema)]
            whole.add(rows, by_value=by_value)
            if holdout is not None:
                training.add(rows[rows.draw >= holdout], by_value=by_value)
            yield block
        trained = b"" if holdout is None else training.cells.tobytes()
        self.new.append((int(whole.cells[0].sum()), _basis(schema), whole.cells.tobytes(), trained))


def _basis(schema: Schema) -> bytes:
    options = schema.options
    hashed = options.group or [f"{feature.name} {feature.kind}" for feature in schema.features]
    names = (sorted(map(canonical, hashed)), *map(canonical, (*schema.targets, options.weight or "")))
    meaning = (names, schema.classes, options.positive, options.missing)
    features = () if schema.split == "inputs" else (schema.features,)
    return hashlib.sha256(
        msgspec.msgpack.encode((*meaning, *features, *["complete"] * schema.complete))
    ).digest()
