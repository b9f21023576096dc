"""A site's counts and sums for the table of a cohort."""

import numpy as np

from fedelm.arrays import Array, Mask
from fedelm.features.encoding import possible_inputs
from fedelm.federation.protocol.study import CompareGaps, Tabulate, Tabulated, Unevenness
from fedelm.federation.site.cells import counting, numbers_of
from fedelm.federation.site.people import FirstRows
from fedelm.federation.site.pools import by_lot, traded
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Training


@answers(Tabulate)
def _tabulate(request: Tabulate, site: Site) -> Tabulated:
    schema, sums, first_rows = request.schema, request.blank(), FirstRows()
    for block in by_lot(counting(site.rows(schema), schema), schema):
        sums.rows[0] += len(block)
        rows = first_rows(block) if request.once else block
        numbers, labels = numbers_of(rows, schema), rows.targets[:, :1]
        carried = labels
        if request.edges is not None and request.wanted[1:].any() and rows.lot.any():
            carried = labels[np.transpose([traded(rows, own, labels[:, 0]) for own in numbers.T]), 0]
        for group, wanted in enumerate(request.wanted > 0):
            if request.centres is not None:
                distances = _of_group(group, numbers, wanted, labels) - request.centres[group]
                sums.moments[group] += np.nansum([distances, distances**2], axis=1).T
            if request.edges is not None:
                ordered = np.sort(_of_group(group, numbers, wanted, carried), axis=0)  # Gaps come last.
                for column, edges in enumerate(request.edges[group]):
                    sums.below[group, column] += np.searchsorted(ordered[:, column], edges, "right")
    return sums


def _of_group(group: int, numbers: Array, wanted: Mask, labels: Array) -> Array:
    """Its wanted values, and gaps for the others. A row has one label, or one for each number."""
    if not group:
        return np.where(wanted, numbers, np.nan)
    rows = np.any(labels == group - 1, axis=1)
    return np.where(wanted & (labels[rows] == group - 1), numbers[rows], np.nan)


@answers(CompareGaps)
def _compare_gaps(request: CompareGaps, site: Site) -> Unevenness:
    schema, statistics = site[Training].schema, site[Training].statistics
    flags = np.array([item.role.endswith("missing") for item in possible_inputs(schema)])
    check(request.means.shape == flags.shape and request.bars.shape == statistics.means.shape)
    present, means = statistics.present[: len(flags)], statistics.means[: len(flags)]
    narrow = statistics.squares_about(statistics.means) <= request.bars * statistics.present
    return Unevenness(flags * present * (means - request.means) ** 2, narrow.astype(float))
