"""A site's count of its held-out people, of whom those in thin cells go back to training."""

import numpy as np

from fedelm.federation.protocol.census import CountHoldout, HoldoutCounts
from fedelm.federation.site.cells import counting
from fedelm.federation.site.people import People
from fedelm.federation.site.site import Returned, Site, answers


@answers(CountHoldout)
def _count_holdout(request: CountHoldout, site: Site) -> HoldoutCounts:
    schema, holdout, census, sums = request.schema, request.holdout, request.census, request.blank()
    if request.thin:
        # A person's rows share their draw, and so move together.
        held = (rows[rows.draw < holdout] for rows in counting(site.rows(schema), schema))
        found = (rows.draw[np.isin(census.cells(rows), request.thin).any(axis=1)] for rows in held)
        draws = np.unique(np.concatenate([np.zeros(0), *found]))
        site[Returned].moves.append(np.array([draws, holdout + draws / holdout * (1 - holdout)]))
    people = People(len(sums.people))
    for rows in counting(site.rows(schema), schema):
        sums.rows[:] += np.bincount(rows.draw < holdout, minlength=2)
        people.add(census.cells(own := rows[rows.draw < holdout]), own.person[:, None])
    sums.people[:] = people.counts
    return sums
