"""Recognising rows that are already counted, whatever file they now lie in.

A row's print is a hash of its cells. Rows may repeat by chance, so only their order is evidence: a file's
trail holds the prints of its first and last rows, and a hash of some runs of rows between. It has the same
size for any number of rows. Trails are stored, so the hashes never change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedelm.arrays import Mask
from fedelm.tables.cells.conversions import floats
from fedelm.tables.hashing import ABSENT, Tokens, mix, number_tokens, text_tokens

RUN = 16
"""So many rows in the same order, half of them distinct, do not recur by chance even in a table of levels."""
LANDMARKS = 16
"""The most runs that a trail keeps. A piece with an eighth of the rows, and two runs more, holds one."""

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_EMPTY = pa.array(["", "NA", "NaN", "nan"])
_WORD = np.dtype("<u8")


@dataclass(frozen=True)
class Trail:
    rows: int = 0
    first: bytes = b""
    last: bytes = b""
    landmarks: bytes = b""
    """The hashes of the runs that end at each multiple of `stride`."""
    broken: int = 0
    """The file's lines that were no rows."""

    @property
    def stride(self) -> int:
        return RUN << (self.rows // (RUN * (LANDMARKS + 1))).bit_length()

    def extended(self, prints: Tokens, broken: int) -> "Trail":
        stride = Trail(self.rows + len(prints)).stride
        recent, step = np.append(_words(self.last), prints), stride // self.stride
        before = self.rows + len(prints) - len(recent)
        places = range((self.rows // stride + 1) * stride, self.rows + len(prints) + 1, stride)
        added = [_runs(recent[place - before - RUN : place - before]) for place in places]
        return Trail(
            self.rows + len(prints),
            _bytes(np.append(_words(self.first), prints[:RUN])[:RUN]),
            _bytes(recent[-RUN:]),
            _bytes(np.concatenate([_words(self.landmarks)[step - 1 :: step], *added])),
            self.broken + broken,
        )

    def runs(self) -> dict[int, int]:
        """The hash of each run that it knows, by the number of rows up to the run's end."""
        runs = {self.stride * n: run for n, run in enumerate(_words(self.landmarks).tolist(), 1)}
        ends = (RUN, self.first), (self.rows, self.last)
        return runs | {place: int(run) for place, prints in ends for run in _runs(_words(prints))}


@dataclass
class Overlap:
    """What some rows share with the trails of other files."""

    known: Mask
    related: list[str] = field(default_factory=list)
    continued: list[str] = field(default_factory=list)
    """Of those files, the ones that the rows hold whole, from the top."""
    behind: bool = False
    """Whether some file has gone further than these rows."""
    inexact: bool = False
    """Whether the last counted rows are not there as they were, so that the first new one is a best guess."""
    lost: bool = False
    """Whether counted rows run into other rows at a place that cannot be found."""


def overlap(prints: Tokens, trails: Mapping[str, Trail], *, appended: bool = False) -> Overlap:
    """The rows of a whole file, or else some `appended` to one, which can only repeat another file's end."""
    found, runs, unsure = Overlap(np.zeros(len(prints), dtype=bool)), _runs(prints), list[int]()
    order = np.argsort(runs, kind="stable")
    ranked = runs[order]

    def end_of(run: int) -> int | None:
        at = int(np.searchsorted(ranked, np.uint64(run)))
        if at == len(ranked) or ranked[at] != run:
            return None
        start = int(order[at])
        return start + RUN if 2 * len(set(prints[start : start + RUN].tolist())) >= RUN else None

    for name, trail in _candidates(prints, ranked, trails).items():
        own = trail.runs()
        if not appended and _agrees(prints, runs, trail, own):
            found.known[: trail.rows] = True
            found.related.append(name)
            found.continued += [name] * (trail.rows <= len(prints))
            found.behind |= trail.rows > len(prints)
            continue
        hits = sorted((place, end) for place, run in own.items() if (end := end_of(run)))
        if not hits or (appended and hits[-1][0] < trail.rows):
            continue
        found.related.append(name)
        start, (place, end) = max(hits[0][1] - hits[0][0], 0), hits[-1]
        if place < trail.rows:
            upcoming = end + min(later for later in own if later > place) - place
            last = _after_last(prints, trail, end + trail.rows - place)
            if last and last < len(prints):
                end, found.inexact = last, True
            elif last or upcoming > len(prints):
                end, found.behind = len(prints), True
            else:
                unsure.append(end - 1)
                continue
        found.known[start:end] = True
    found.lost = not found.known[unsure].all()
    return found


def _candidates(prints: Tokens, ranked: Tokens, trails: Mapping[str, Trail]) -> dict[str, Trail]:
    """A quick choice among what may be thousands of files."""
    opening, held = _bytes(prints[:1]), set[int]()
    if len(ranked) and trails:
        signs = _words(b"".join(trail.landmarks for trail in trails.values()))
        ends = _words(b"".join(trail.last for trail in trails.values() if trail.rows >= RUN))
        signs = np.append(signs, _runs(ends)[::RUN])
        held = set(signs[ranked[np.searchsorted(ranked, signs) % len(ranked)] == signs].tolist())
    return {
        name: trail
        for name, trail in trails.items()
        if (opening and trail.first.startswith(opening)) or (held and held & set(trail.runs().values()))
    }


def _agrees(prints: Tokens, runs: Tokens, trail: Trail, own: dict[int, int]) -> bool:
    """Whether, as far as the trail shows, one of the two is the beginning of the other."""
    tail = prints[max(trail.rows - RUN, 0) : trail.rows]
    return (
        trail.first.startswith(_bytes(prints[: min(trail.rows, RUN)]))
        and trail.last.startswith(_bytes(tail))
        and all(runs[place - RUN] == run for place, run in own.items() if place <= len(prints))
    )


def _after_last(prints: Tokens, trail: Trail, expected: int) -> int | None:
    """Where the latest of a trail's last rows that is still there ends, near the place where it should."""
    for back, row in enumerate(_words(trail.last)[::-1]):
        places = np.flatnonzero(prints == row) + 1
        near = places[np.abs(places - (expected - back)) <= max(trail.stride, RUN)]
        if len(near):
            return int(near[np.abs(near - (expected - back)).argmin()])
    return None


def prints_of(batch: pa.RecordBatch) -> Tokens:
    """A number hashes alike as text and as a number. Zeros add nothing, as a sparse file omits them."""
    total = np.zeros(len(batch), np.uint64)
    for salt, column in zip(_salts(batch.num_columns), batch.columns, strict=True):
        tokens = _tokens(column)
        total += mix(tokens + salt) * (tokens != 0)
    return mix(total)


def _tokens(cells: pa.Array) -> Tokens:
    if pa.types.is_float64(cells.type):
        return number_tokens(floats(cells))
    try:
        texts = pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # Lists and bytes, which no model uses.
        return np.zeros(len(cells), np.uint64)
    encoded = texts.dictionary_encode()
    words = encoded.dictionary
    numbers = floats(pc.if_else(pc.match_substring_regex(words, _NUMBER), words, None))
    # A long identifier has more digits than a double keeps.
    tokens = np.where(np.abs(numbers) < 2**53, number_tokens(numbers), text_tokens(words))
    tokens[pc.is_in(words, _EMPTY).to_numpy(zero_copy_only=False)] = ABSENT
    return np.asarray(tokens[encoded.indices.to_numpy()])


def _runs(prints: Tokens) -> Tokens:
    """The hash of each `RUN` rows in a row."""
    total = np.zeros(max(len(prints) - RUN + 1, 0), np.uint64)
    for shift, salt in enumerate(_salts(RUN)):
        total += prints[shift : shift + len(total)] * (salt | np.uint64(1))
    return total


def _salts(count: int) -> Tokens:
    return mix(np.arange(1, count + 1, dtype=np.uint64))


def _words(data: bytes) -> Tokens:
    return np.frombuffer(data, _WORD).astype(np.uint64)


def _bytes(words: Tokens) -> bytes:
    return words.astype(_WORD).tobytes()
