"""A site's doubts about its durations: their unit, and inputs that repeat them under any name."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from fedelm.arrays import Array
from fedelm.federation.protocol.review import Review
from fedelm.federation.protocol.survival import ROUND
from fedelm.federation.site.cells import counting
from fedelm.federation.site.censoring import follow_up
from fedelm.federation.site.scoring import kept_rows
from fedelm.federation.site.site import Site
from fedelm.federation.site.statistics import Training
from fedelm.tables.doubts import Doubt
from fedelm.tables.schema import Rows

FEWEST_EVENTS, FEWEST_VALUES, SAMPLE_BLOCKS = 12, 5, 4
TWIN = 0.97
"""No prognosis has such a rank correlation with the times of the events."""
OTHER_UNIT = 5.0
"""Weeks and days, the closest units, differ by 7."""


def duration_doubts(request: Review, site: Site) -> Iterator[Doubt]:
    schema, name, training = request.schema, request.schema.options.duration or "", site.find(Training)
    blocks = training.rows if training else lambda: counting(kept_rows(site, schema), schema)
    ended = filter(len, (rows[rows.targets[:, 0] > 0] for rows in blocks()))
    sample = Rows.joined(schema, islice(ended, SAMPLE_BLOCKS))
    for item, values in zip(schema.number_features, sample.numbers.T, strict=True):
        if _in_step(values[~np.isnan(values)], sample.durations[~np.isnan(values)]):
            text = f"Column {item.name!r} tells when the events came, so it is a follow-up and no input."
            yield Doubt(item.name, f"{text} Leave it out with --ignore {item.name!r}.")
    if not (request.pooled and request.followed):
        return
    durations, events, _, _ = follow_up(blocks())
    people, time = request.followed
    own = np.array([len(events), events.sum(), ROUND[np.searchsorted(ROUND[:-1], durations)].sum()])
    others = np.array([people, people * request.pooled.means[-1], time]) - own
    if others[2] <= 0 or others[1] < FEWEST_EVENTS:
        return
    if not own[1] and others[1] * own[2] / others[2] > FEWEST_EVENTS:
        site.warn("No row here has the event, unlike elsewhere. They lower all risks, and inform no ratio.")
    # A site that began late has short durations too, but as many events for the time followed.
    factors = (own[2] / others[2]) * others[:2] / own[:2].clip(1)
    if own[1] >= FEWEST_EVENTS and (factors.min() > OTHER_UNIT or factors.max() < 1 / OTHER_UNIT):
        yield Doubt(
            name,
            f"The durations in {name!r} are far {'longer' if factors[0] > 1 else 'shorter'} than at the "
            f"other sites, as in another unit. Convert them, as with --recode 'FILE:{name}:x=x/365.25'.",
        )


def _in_step(values: Array, times: Array) -> bool:
    if len(values) < FEWEST_EVENTS or min(len(np.unique(values)), len(np.unique(times))) < FEWEST_VALUES:
        return False
    ranks = [np.sort(x).searchsorted(x) + np.sort(x).searchsorted(x, "right") for x in (values, times)]
    return bool(abs(np.corrcoef(ranks)[0, 1]) > TWIN)
