"""The first stage of growth: the columns alone and, in a wide table, the choice of those that matter."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.federation.coordinator.checkpoint import Fitted
from fedelm.federation.coordinator.growth.distributions import WIDEST
from fedelm.federation.coordinator.growth.search import Search
from fedelm.federation.coordinator.relevance import EVEN_COLUMNS, evened, input_factors, strengths
from fedelm.federation.coordinator.validation import check_cases, folds_for
from fedelm.federation.protocol.columns import SumClasses
from fedelm.forest.binning import BEYOND
from fedelm.layers.hidden import HiddenLayer
from fedelm.noise import Blur
from fedelm.optim.folds import Folds

WIDE = 50
"""With more rows than this for each column, useless columns raise a ridge's error by under 2%."""
WEAK_RIDGE = 0.03
"""On the l2,1 path the ridge counts as this share of the rows."""
PULL = 1.0
"""The path starts at so many times the pull that noise exerts on a column."""
CHANCE_MEDIAN = 0.455
"""Of chi-squared with one degree of freedom."""


class Columns:
    def __init__(self, search: Search, cap: int) -> None:
        self._search, self._run, self._cap = search, search.run, cap

    def fitted(self, C: float | None = None) -> Fitted:
        run, search, layer = self._run, self._search, self._run.layer()
        if layer.rules and layer.neurons > min(self._cap, run.distributions.cases):
            # With more inputs than rows, those that go with the target must count for more.
            factors = self._factors[places_of(layer)]
            layer = replace(layer, rules=replace(layer.rules, gains=layer.rules.gains * factors))
            if layer.neurons > self._cap:
                layer = layer.keeping(np.argsort(np.argsort(-factors, kind="stable")) < self._cap // 2)
        problem = search.holding(layer, folds_for(run), None)
        check_cases(run, problem)
        search.progress.constant = problem.constant_score()
        # Each of d inputs can be expected to explain about 1 / d of the target.
        ridge = search.tuned(problem, C or search.one_row / max(layer.neurons, 1))
        return self._selected(ridge) if self._is_wide and not self._is_diffuse else ridge

    def emphasis(self, layer: HiddenLayer) -> Array:
        """How much each input matters to a neuron that is drawn beside this layer."""
        run = self._run
        if not self._is_wide or not 0 < len(kept := places_of(layer)) < min(
            len(run.distributions.links), self._cap // 2
        ):
            return self._factors
        return evened(
            run.statistics.encoding,
            run.statistics.variances,
            np.isin(np.arange(len(layer.weights)), kept).astype(float),
        )

    @property
    def _is_wide(self) -> bool:
        return len(self._run.distributions.links) > max(EVEN_COLUMNS, self._run.distributions.cases / WIDE)

    @property
    def _is_diffuse(self) -> bool:
        """Whether more inputs go with the target than there are rows.

        The path would keep a few of them by chance, and validation cannot show the loss: its rows helped to
        rank them.
        """
        distributions = self._run.distributions
        return bool(
            len(distributions.links) > distributions.cases
            and np.count_nonzero(self._factors > self._factors.min()) > distributions.cases
        )

    def _selected(self, ridge: Fitted) -> Fitted:
        """The l2,1 path, if it beats the ridge. Its choice is then fitted again without the shrinkage."""
        search = self._search
        sparse, *beyond = search.sparse(ridge, search.one_row / WEAK_RIDGE / self._run.statistics.mass, PULL)
        if search.lead(sparse.candidate, ridge.candidate) < 1:
            return ridge
        # A column that only its validation rows favour would flatter the score. So every fold must choose it,
        # and at the next step of the path.
        kept = np.append(True, np.asarray([*beyond, sparse][0].Z[1:].any(axis=2)).all(axis=1))
        if not kept[1:].any():
            return sparse
        problem = search.holding(sparse.layer.keeping(kept[1:]), sparse.folds, sparse.Z[kept])
        relaxed = search.tuned(problem, sparse.candidate.C)
        return relaxed if relaxed.candidate.score <= sparse.candidate.score else sparse

    @cached_property
    def _factors(self) -> Array:
        run, statistics = self._run, self._run.statistics
        factors, classes = None, statistics.encoding.schema.task == "classification"
        if run.options.relevance and classes and not run.federation.refusal(SumClasses):
            factors = input_factors(
                run.federation, statistics.encoding, statistics.variances, self._unclipped(), *self._blur()
            )
        elif run.options.relevance and len(run.distributions.links) > max(self._cap, EVEN_COLUMNS):
            factors = evened(statistics.encoding, statistics.variances, strengths(self._screened(), 1) ** 2)
        return np.ones(len(statistics.variances)) if factors is None else factors

    def _blur(self) -> tuple[Blur | None, Array | None]:
        """A sparse input may have one person in a class. Its limit is about the size of an unusual value."""
        statistics = self._run.statistics
        if not self._run.federation.guarded:
            return None, None
        sizes = np.where(statistics.numbers, statistics.unusual.clip(WIDEST**-2) ** -0.5, 1)
        blur = Blur(statistics.noise, sizes * statistics.sparse * statistics.row_weight)
        return blur, np.where(statistics.sparse, sizes, BEYOND)

    def _unclipped(self) -> Array:
        """The inputs' variances with their wild cells. The statistics cap them at 1."""
        statistics = self._run.statistics
        whole = [
            (statistics.columns[1, 2 * item.column] / item.spread) ** 2 if item.role == "number" else 1.0
            for item in statistics.encoding.inputs
        ]
        return np.where(statistics.variances < 1, statistics.variances, whole)

    def _screened(self) -> Array:
        """Each input's squared correlation with the residuals, over what chance gives, a layerful at a time.

        Under a ridge that far outweighs the rows, a neuron's weight is in proportion to h'Y.
        """
        run, layer = self._run, self._run.layer()
        pulls = np.zeros(len(layer.weights))
        assert layer.rules
        for start in range(0, layer.neurons, self._cap // 2):
            part = layer.keeping(np.arange(layer.neurons) // (self._cap // 2) == start // (self._cap // 2))
            problem = self._search.holding(part, Folds.NONE, run.constant(part, Folds.NONE))
            C = self._search.one_row / run.statistics.mass / self._cap / 10
            pulls[places_of(problem.layer)] = np.sum(problem.estimate(C, 0.0, 12)[1:] ** 2, axis=(1, 2))
        _, starts, ends = layer.rules.conditions[:, 0].T
        variances = run.statistics.variances[places_of(layer)] * (layer.rules.gains / (ends - starts)) ** 2
        F = pulls[places_of(layer)] / variances
        F *= CHANCE_MEDIAN / (np.median(F) or 1)
        return np.bincount(places_of(layer), F, len(layer.weights)).astype(float)


def places_of(layer: HiddenLayer) -> Indices:
    """The input behind each rule of a layer of single columns."""
    assert layer.rules is not None
    return layer.rules.conditions[:, 0, 0].astype(np.intp)
