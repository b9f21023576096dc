"""A scikit-learn estimator for the time to an event."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.utils import check_consistent_length

from fedelm.arrays import Array
from fedelm.errors import require, warn
from fedelm.estimators.base import BaseELM, sample_weights
from fedelm.federation.coordinator.federation import Federation
from fedelm.federation.coordinator.training import fit
from fedelm.federation.inline import InlineEngine
from fedelm.federation.site.responder import Responder
from fedelm.federation.site.row_pass import Resources
from fedelm.federation.site.site import Site
from fedelm.optim.concordance import leaving_order, pairs_of
from fedelm.tables.doubts import WARN_ONLY
from fedelm.tables.names import free_name
from fedelm.tables.options import ColumnOptions
from fedelm.tables.readers.sources import open_source


@dataclass(kw_only=True, eq=False, repr=False)
class ELMSurvival(BaseELM):
    """Cox's model of the time to an event. `layer="linear"` is the ordinary one.

    y has two columns, or two fields as in scikit-survival: whether the event occurred, and the duration.
    The parameters, X and the fitted attributes are those of `ELMRegressor`.

    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> times = np.random.default_rng(0).exponential(np.exp(-X[:, 0]))
    >>> y = np.column_stack([times < 2, times.clip(max=2)])
    >>> ELMSurvival(layer="linear").fit(X, y).score(X, y) > 0.7
    True
    """

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        table, (events, durations) = self._table(X, reset=True), _outcomes(y)
        check_consistent_length(table, events)
        given = {"event": events, "duration": durations, "weight": sample_weights(sample_weight, len(table))}
        event, duration, weight = names = [free_name(name, table.column_names) for name in given]
        for name, values in zip(names, given.values(), strict=True):
            table = table.append_column(name, pa.array(values))
        columns = ColumnOptions(target=(event,), duration=duration, weight=weight, accept=(WARN_ONLY,))
        site = Site(open_source(table), resources=Resources(device=self.device), notify=warn)
        federation = Federation(InlineEngine([Responder("local", site)]))
        self._keep(fit(federation, columns, replace(self._options(), sandwich=False)))
        return self

    def predict(self, X: Any, horizon: float | None = None) -> Array:
        """Each row's relative hazard or, given a horizon, its risk of an event by then."""
        rows = self._rows(X)
        return self.model_.predict(rows, horizon=horizon)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """Harrell's C."""
        hazards, (events, durations) = self.predict(X), _outcomes(y)
        check_consistent_length(hazards, events)
        order, weights = leaving_order(durations, events > 0), sample_weights(sample_weight, len(events))
        net, pairs = pairs_of(order, events > 0, hazards, weights).sum(axis=0)
        return float(1 + net / pairs) / 2 if pairs else np.nan

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


def _outcomes(y: Any) -> tuple[Array, Array]:
    fields = getattr(getattr(y, "dtype", None), "names", None)
    values = np.asarray(np.column_stack([y[name] for name in fields]) if fields else y, dtype=float)
    require(
        values.shape[1:] == (2,) and np.isin(values[:, 0], (0, 1)).all() and (values[:, 1] >= 0).all(),
        "y must have two columns: 1 for an event and 0 for censoring, and then a duration of 0 or more.",
    )
    return values[:, 0].copy(), values[:, 1].copy()
