"""Whether an identifier recurs, as a patient's does over several visits."""

import numpy as np

from fedelm.arrays import Array
from fedelm.federation.protocol.study import CountRepeats, Repeats
from fedelm.federation.site.site import Site, answers
from fedelm.federation.site.statistics import Described
from fedelm.tables import hashing
from fedelm.tables.cells.column import Cells
from fedelm.tables.names import find_column

KEPT = 2**15
"""The most values that are counted. Their hashes choose them, so each is counted in all its rows."""


@answers(CountRepeats)
def _count_repeats(request: CountRepeats, site: Site) -> Repeats:
    sums = request.blank()
    if not (found := site.find(Described)):
        return sums
    described = [column.name for column in found.survey.others]
    samples = {
        at: (own, _Sample()) for at, name in enumerate(request.names) if (own := find_column(name, described))
    }
    for chunk in site.source.chunks(site.on_rows):
        for name, sample in samples.values():
            sample.add(Cells(chunk, name, found.options.field(name)))
    for at, (_, sample) in samples.items():
        sums.counts[at] = sample.counts.sum(), len(sample.counts)
    return sums


class _Sample:
    """The rows of each of the values with the lowest hashes."""

    def __init__(self) -> None:
        self._tokens = np.zeros(0, np.uint64)
        self.counts: Array = np.zeros(0)

    def add(self, cells: Cells) -> None:
        if not cells.supported:
            return
        tokens = hashing.mix(hashing.text_tokens(cells.words.keys))[cells.index][cells.present]
        tokens, places = np.unique(np.append(self._tokens, tokens), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, np.ones(len(places) - len(self.counts))))
        self._tokens, self.counts = tokens[:KEPT], counts[:KEPT].astype(float)
