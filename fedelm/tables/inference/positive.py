"""Checks on `--positive`, which would otherwise turn labels that are written another way into class 0."""

from collections.abc import Collection, Mapping

import numpy as np

from fedelm.errors import InputError, require
from fedelm.tables.cells.words import given, in_order, keyed, keys_of
from fedelm.tables.dictionary import Field
from fedelm.tables.names import listing
from fedelm.tables.options import ColumnOptions


def negatives(labels: Mapping[str, tuple[str, ...]], options: ColumnOptions) -> tuple[str, ...]:
    """Of each target's labels, those that become class 0."""
    found: dict[str, str] = {}
    for target, own in labels.items() if options.positive else ():
        positive = keys_of(options.positive, field := options.field(target))
        found |= {key: text for key, text in keyed(own, field).items() if key not in positive}
    return in_order(found.items())


def check_matches(
    targets: list[str], labels: tuple[str, ...], positive: tuple[str, ...], field: Field
) -> None:
    """The labels of all sites together must make two classes."""
    keys = set(keys_of(labels, field))
    hits = keys.intersection(keys_of(positive, field))
    remedy = "Choose among"
    if not hits and any("," in label for label in positive):
        remedy = "In Python or a settings file, pass several labels as a list, not as one text. Choose among"
    require(
        hits and hits != keys,
        f"--positive matches {'every' if hits else 'no'} label of {listing(targets)}, which leaves one "
        f"class. {remedy} the labels that the sites name: {listing(labels) or 'none'}.",
    )


def check_sites(target: str, labels: Mapping[str, tuple[str, ...]], positive: tuple[str, ...]) -> None:
    """Refuse a site whose labels nobody else knows, unless it may simply hold one class."""
    keys = {site: set(keys_of(own)) for site, own in labels.items()}
    for site, own in keys.items():
        known = set(keys_of(positive)).union(*(theirs for other, theirs in keys.items() if other != site))
        # Numbers of its own are simply other classes. Several words may be other spellings of the same ones.
        words = np.isnan(given(labels[site]).numbers).sum()
        if own and not own & known and (words > 1 or _contrast(own, positive)):
            raise InputError(
                f"Site {site}, column {target!r}: neither --positive nor another site names any of its "
                f"labels ({listing(labels[site])}), so every row would be class 0. "
                "Write them as the other sites do with --recode, or add those that mean 1 to --positive."
            )


def check_table(table: str, target: str, labels: Collection[str], positive: tuple[str, ...]) -> None:
    """As `check_sites`, for a table on its own, which only the kind of its labels can give away."""
    if len(labels) > 1 and (contrast := _contrast(labels, positive)):
        raise InputError(
            f"{table}, column {target!r}: {contrast}, so every row would be class 0. "
            f"Write or --recode the labels so that class 1 is {listing(positive)}."
        )


def _contrast(labels: Collection[str], positive: tuple[str, ...]) -> str | None:
    words, wanted = np.isnan(given(tuple(labels)).numbers), np.isnan(given(positive).numbers)
    if words.all() and not wanted.any():
        return "the labels are words but --positive lists numbers"
    if wanted.all() and not words.any():
        return "the labels are numbers but --positive lists words"
    return None
