"""A site's counts and sums for the table of a cohort."""

import numpy as np

from fedelm.features.encoding import possible_inputs
from fedelm.federation.protocol.limits import CODES
from fedelm.federation.protocol.study import CompareGaps, Tabulate, Tabulated, Unevenness
from fedelm.federation.site.scoring import kept_rows
from fedelm.federation.site.site import Site, answers, check
from fedelm.federation.site.statistics import Training
from fedelm.tables.schema import MISSING, usable


@answers(Tabulate)
def _tabulate(request: Tabulate, site: Site) -> Tabulated:
    schema, sums = request.schema, request.blank()
    sizes = np.array([len(feature.levels) + 2 for feature in schema.categories], dtype=np.intp)
    for block in kept_rows(site, schema):
        rows = block[(usable(block, schema) if schema.targets else True) & (block.weights > 0)]
        sums.rows[-1] += len(block) - len(rows)
        numbers = rows.numbers if schema.classes else np.hstack([rows.numbers, rows.targets])
        levels = np.where(rows.levels == MISSING, sizes - 1, rows.levels) + np.cumsum(sizes) - sizes
        for group in range(len(sums.levels)):
            members = rows.targets[:, 0] == group - 1 if group else slice(None)
            values = numbers[members]
            sums.rows[group] += len(values)
            sums.filled[group] += np.sum([~np.isnan(values), *(values == code for code in CODES)], axis=1).T
            sums.levels[group] += np.bincount(levels[members].ravel(), minlength=sizes.sum())
            if request.centres is not None:
                centres, wanted = request.centres[group].T
                distances = np.where(wanted > 0, values - centres, 0)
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
    check(request.means.shape == flags.shape)
    present, means = statistics.present[: len(flags)], statistics.means[: len(flags)]
    return Unevenness(flags * present * (means - request.means) ** 2)
