"""Labels that the sites seem to write in different ways, as far as their descriptions show."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations

from fedelm.tables.cells.words import keyed, keys_of
from fedelm.tables.description import Description
from fedelm.tables.doubts import Doubt, recoding
from fedelm.tables.hints import SYNONYMS, marks_of_missing
from fedelm.tables.names import canonical, listing
from fedelm.tables.schema import Schema

SCALE = 5
"""Up to this many words are a scale or a set of answers, which every site should share."""

Labels = dict[str, str]
"""Their spellings, by their keys, in order."""


@dataclass(frozen=True)
class Suspect:
    """A doubt that holds only if the site confirms the question, a column and its number of codes, if any."""

    doubt: Doubt
    site: str
    question: tuple[str, int]


def label_doubts(descriptions: Mapping[str, Description], schema: Schema) -> Iterator[Doubt | Suspect]:
    targets = schema.targets if schema.classes else ()
    named = {site: {canonical(c.name): c.levels for c in own.columns} for site, own in descriptions.items()}
    for name in (*targets, *(feature.name for feature in schema.categories)):
        if (field := schema.options.field(name)).levels:
            continue
        if name in targets and (marks := marks_of_missing(keys_of(schema.classes, field))):
            flags = " ".join(f"--missing {f'{name}={mark}'!r}" for mark in marks)
            problem = f"In the target {name!r}, {listing(marks)} looks like no outcome."
            yield Doubt(name, f"{problem} Pass {flags}.")
        labels = {site: keyed(own.get(canonical(name), ()), field) for site, own in sorted(named.items())}
        labels = {site: own for site, own in labels.items() if own}
        # --positive settles grades and spellings, but not a 1 that means another class at another site.
        settled = name in targets and bool(schema.options.positive)
        if not settled or any(abs(_shift([*a], [*b])) == 1 for a, b in combinations(labels.values(), 2)):
            yield from _conflicts(name, labels, name in targets)


def _conflicts(name: str, labels: dict[str, Labels], target: bool) -> Iterator[Doubt | Suspect]:
    sets = Counter(frozenset(own) for own in labels.values())
    if len(sets) < 2:
        return
    first = max(
        labels, key=lambda site: (sets[frozenset(labels[site])] * (len(labels[site]) > 1), len(labels[site]))
    )
    usual = labels[first]
    for site, own in labels.items():
        has = f"Column {name!r} has {listing([*usual.values()])} at site {first}, "
        has += f"but {listing([*own.values()])} at site {site}."
        new, lacking = [key for key in own if key not in usual], [key for key in usual if key not in own]
        same = {key: other for key in new[: 4 * SCALE] for other in lacking if _spelled_alike(key, other)}
        if target and [*own] == ["0", "1"] and usual.keys() >= {"0", "1", "2", "3"}:
            grades = ",".join(text for key, text in usual.items() if key != "0")
            doubt = Doubt(name, f"{has} If its 1 stands for every grade, pass --positive {grades}.")
            yield Suspect(doubt, site, (name, 2))
        elif same and 2 * len(same) > len(new):
            flags = recoding(site, name, {own[key]: usual[other] for key, other in same.items()})
            yield Doubt(name, f"{has} If those mean the same, pass {flags}.")
        elif new and len(own) == len(usual) > 1 and _may_be_recoded([*own], [*usual], sets, target):
            ordered = all(re.fullmatch(r"-?\d+", key) for key in own | usual)
            changes = dict(zip(own.values(), usual.values(), strict=True)) if ordered else {"OLD": "NEW"}
            doubt = Doubt(name, f"{has} If those mean the same, pass {recoding(site, name, changes)}.")
            yield Suspect(doubt, site, (name, 0)) if target or ordered else doubt


def _may_be_recoded(own: list[str], usual: list[str], sets: Counter[frozenset[str]], target: bool) -> bool:
    """Of two sets of as many labels. A feature's may be a site's own, as its wards or its machines are."""
    if target:
        # Classes that are dealt out in order give each site other ones.
        dealt = sets[frozenset(usual)] == 1 and len(sets) > 2
        worded = not set(own) & set(usual) and not all(key.isdigit() for key in own + usual)
        return not dealt and (abs(_shift(own, usual)) == 1 or len(own) == 2 or worded)
    if _shift(own, usual):
        return abs(_shift(own, usual)) == 1
    numbered = any(re.search(r"\d", key) for key in own) and any(re.search(r"\d", key) for key in usual)
    shared = sets[frozenset(usual)] > 1 or (sets.total() == 2 and len(own) == 2)
    return shared and len(own) <= SCALE and not numbered and not set(own) & set(usual)


def _shift(own: list[str], usual: list[str]) -> int:
    """What takes one set of whole numbers to the other, if anything does."""
    if not 1 < len(own) == len(usual) or not all(re.fullmatch(r"-?\d{1,9}", key) for key in own + usual):
        return 0
    steps = {int(theirs) - int(mine) for mine, theirs in zip(own, usual, strict=True)}
    return steps.pop() if len(steps) == 1 else 0


def _spelled_alike(key: str, other: str) -> bool:
    """As `m` and `male` are, `non-smoker` and `non smoker`, or `1` and `yes`."""
    short, long = sorted(
        (re.sub(r"(?<=[^\W\d])[\W_]+(?=[^\W\d])", "", text) for text in (key, other)), key=len
    )
    abridged = long.isalpha() and len(short) <= 3 < len(long) and long.startswith(short)
    return short == long or abridged or any({key, other} <= same for same in SYNONYMS)
