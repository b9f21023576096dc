"""Recognising rows that are already counted, whatever file they now lie in.

Rows may repeat by chance, so only their order is evidence: a file's fingerprint holds the hashes of its first
and last rows, and of some runs of rows between. It has the same size for any number of rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fedelm.arrays import Mask
from fedelm.tables.hashing import RUN, Tokens, salts

LANDMARKS = 16
"""The most runs that are kept. A piece with an eighth of the rows, and two runs more, holds one."""

_WORD = np.dtype("<u8")


@dataclass(frozen=True)
class Fingerprint:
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

    def extended(self, hashes: Tokens, broken: int) -> "Fingerprint":
        stride = Fingerprint(self.rows + len(hashes)).stride
        recent, step = np.append(_words(self.last), hashes), stride // self.stride
        before = self.rows + len(hashes) - len(recent)
        places = range((self.rows // stride + 1) * stride, self.rows + len(hashes) + 1, stride)
        added = [_runs(recent[place - before - RUN : place - before]) for place in places]
        return Fingerprint(
            self.rows + len(hashes),
            _bytes(np.append(_words(self.first), hashes[:RUN])[:RUN]),
            _bytes(recent[-RUN:]),
            _bytes(np.concatenate([_words(self.landmarks)[step - 1 :: step], *added])),
            self.broken + broken,
        )

    def runs(self) -> dict[int, int]:
        """The hash of each run that it knows, by the number of rows up to the run's end."""
        runs = {self.stride * n: run for n, run in enumerate(_words(self.landmarks).tolist(), 1)}
        ends = (RUN, self.first), (self.rows, self.last)
        return runs | {place: int(run) for place, hashes in ends for run in _runs(_words(hashes))}


@dataclass
class Overlap:
    """What some rows share with the fingerprints of other files."""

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


def as_stored(hashes: Tokens, others: Tokens, fingerprints: Mapping[str, Fingerprint]) -> Tokens:
    """Of each row's two hashes, the one by which some file's ends are known, and else the first."""
    ends = _words(b"".join(each.first + each.last for each in fingerprints.values()))
    return np.where(np.isin(others, ends), others, hashes)


def overlap(hashes: Tokens, fingerprints: Mapping[str, Fingerprint], *, appended: bool = False) -> Overlap:
    """The rows of a whole file, or else some `appended` to one, which can only repeat another file's end."""
    found, runs, unsure = Overlap(np.zeros(len(hashes), dtype=bool)), _runs(hashes), list[int]()
    order = np.argsort(runs, kind="stable")
    ranked = runs[order]

    def end_of(run: int) -> int | None:
        at = int(np.searchsorted(ranked, np.uint64(run)))
        if at == len(ranked) or ranked[at] != run:
            return None
        start = int(order[at])
        return start + RUN if 2 * len(set(hashes[start : start + RUN].tolist())) >= RUN else None

    for name, fingerprint in _candidates(hashes, ranked, fingerprints).items():
        own = fingerprint.runs()
        if not appended and _agrees(hashes, runs, fingerprint, own):
            found.known[: fingerprint.rows] = True
            found.related.append(name)
            found.continued += [name] * (fingerprint.rows <= len(hashes))
            found.behind |= fingerprint.rows > len(hashes)
            continue
        hits = sorted((place, end) for place, run in own.items() if (end := end_of(run)))
        if not hits or (appended and hits[-1][0] < fingerprint.rows):
            continue
        found.related.append(name)
        start, (place, end) = max(hits[0][1] - hits[0][0], 0), hits[-1]
        if place < fingerprint.rows:
            upcoming = end + min(later for later in own if later > place) - place
            last = _after_last(hashes, fingerprint, end + fingerprint.rows - place)
            if last and last < len(hashes):
                end, found.inexact = last, True
            elif last or upcoming > len(hashes):
                end, found.behind = len(hashes), True
            else:
                unsure.append(end - 1)
                continue
        found.known[start:end] = True
    found.lost = not found.known[unsure].all()
    return found


def _candidates(hashes: Tokens, ranked: Tokens, known: Mapping[str, Fingerprint]) -> dict[str, Fingerprint]:
    """A quick choice among what may be thousands of files."""
    opening, held = _bytes(hashes[:1]), set[int]()
    if len(ranked) and known:
        ends = _words(b"".join(each.last for each in known.values() if each.rows >= RUN))
        signs = np.append(_words(b"".join(each.landmarks for each in known.values())), _runs(ends)[::RUN])
        held = set(signs[ranked[np.searchsorted(ranked, signs) % len(ranked)] == signs].tolist())
    return {
        name: each
        for name, each in known.items()
        if (opening and each.first.startswith(opening)) or (held and held & set(each.runs().values()))
    }


def _agrees(hashes: Tokens, runs: Tokens, fingerprint: Fingerprint, own: dict[int, int]) -> bool:
    """Whether, as far as the fingerprint shows, one of the two is the beginning of the other."""
    tail = hashes[max(fingerprint.rows - RUN, 0) : fingerprint.rows]
    return (
        fingerprint.first.startswith(_bytes(hashes[: min(fingerprint.rows, RUN)]))
        and fingerprint.last.startswith(_bytes(tail))
        and all(runs[place - RUN] == run for place, run in own.items() if place <= len(hashes))
    )


def _after_last(hashes: Tokens, fingerprint: Fingerprint, expected: int) -> int | None:
    """Where the latest of a file's last rows that is still there ends, near the place where it should."""
    for back, row in enumerate(_words(fingerprint.last)[::-1]):
        places = np.flatnonzero(hashes == row) + 1
        near = places[np.abs(places - (expected - back)) <= max(fingerprint.stride, RUN)]
        if len(near):
            return int(near[np.abs(near - (expected - back)).argmin()])
    return None


def _runs(hashes: Tokens) -> Tokens:
    """The hash of each `RUN` rows in a row."""
    total = np.zeros(max(len(hashes) - RUN + 1, 0), np.uint64)
    for shift, salt in enumerate(salts(RUN)):
        total += hashes[shift : shift + len(total)] * (salt | np.uint64(1))
    return total


def _words(data: bytes) -> Tokens:
    return np.frombuffer(data, _WORD).astype(np.uint64)


def _bytes(words: Tokens) -> bytes:
    return words.astype(_WORD).tobytes()
