"""A site's counts and sums for the table of a cohort."""

import numpy as np

from fedelm.features.encoding import possible_inputs
from fedelm.federation.protocol.study import CompareGaps, Tabulate, Tabulated, Unevenness
from fedelm.federation.site.cells import counting, numbers_of
from fedelm.federation.site.people import FirstRows
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Training


@answers(Tabulate)
def _tabulate(request: Tabulate, site: Site) -> Tabulated:
    schema, sums, first_rows = request.schema, request.blank(), FirstRows()
    for block in counting(site.rows(schema), schema):
        sums.rows[0] += len(block)
        rows = first_rows(block) if request.once else block
        for group, wanted in enumerate(request.wanted):
            members = rows[rows.targets[:, 0] == group - 1] if group else rows
            values = np.where(wanted > 0, numbers_of(members, schema), np.nan)
            if request.centres is not None:
                distances = values - request.centres[group]
                sums.moments[group] += np.nansum([distances, distances**2], axis=1).T
            if request.edges is not None:
                ordered = np.sort(values, axis=0)  # Missing cells come last.
                for column, edges in enumerate(request.edges[group]):
                    sums.below[group, column] += np.searchsorted(ordered[:, column], edges, "right")
    return sums


@answers(CompareGaps)
def _compare_gaps(request: CompareGaps, site: Site) -> Unevenness:
    schema, statistics = site[Training].schema, site[Training].statistics
    flags = np.array([item.role.endswith("missing") for item in possible_inputs(schema)])
    check(request.means.shape == flags.shape and request.bars.shape == statistics.means.shape)
    present, means = statistics.present[: len(flags)], statistics.means[: len(flags)]
    narrow = statistics.squares_about(statistics.means) <= request.bars * statistics.present
    return Unevenness(flags * present * (means - request.means) ** 2, narrow.astype(float))
