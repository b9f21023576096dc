"""What the estimators share: their parameters, and the way from X and y to a stream at one local site."""

import os
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_array, check_consistent_length, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from fedelm.arrays import Array
from fedelm.errors import require, warn
from fedelm.estimators.local_stream import LocalStream
from fedelm.federation.coordinator.checkpoint import Progress
from fedelm.federation.site.row_pass import Resources
from fedelm.model.network import Labels, Model
from fedelm.options import (
    Activation,
    LayerChoice,
    LossChoice,
    Precision,
    Recipe,
    SolverOptions,
    StreamOptions,
    TrainingOptions,
    training_options,
)
from fedelm.options.definition import by_name
from fedelm.options.migration import migrated
from fedelm.options.reading import from_keywords, given
from fedelm.tables.doubts import WARN_ONLY
from fedelm.tables.names import free_name, listing
from fedelm.tables.options import ColumnOptions, Task
from fedelm.tables.readers.sources import open_source

_VERSION = "_fedelm_version"
"""In a pickle, the version of what the parameters mean. The first has no such key."""


@dataclass(kw_only=True, eq=False, repr=False)
class BaseELM(BaseEstimator):
    neurons: int = TrainingOptions.neurons
    layer: LayerChoice | None = None
    loss: LossChoice | None = None
    activation: Activation | None = None
    scale: float | None = None
    C: float | None = None
    lambda1: float | None = None
    lambda2: float | None = None
    norm: tuple[int, int] | None = None
    max_neurons: int | None = None
    reference: str | list[str] | None = None
    fill_gaps: bool = TrainingOptions.fill_gaps
    recipe: Recipe = TrainingOptions.recipe
    calibrate: bool = TrainingOptions.calibrate
    precision: Precision = TrainingOptions.precision
    device: str = Resources.device
    seed: int = TrainingOptions.seed
    random_state: int | np.random.RandomState | None = None
    tol: float = SolverOptions.tol
    max_rounds: int | None = None
    solver_options: dict[str, Any] | None = None
    forget: float = StreamOptions.forget
    window: int = StreamOptions.window

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `fedelm.load` and the commands read."""
        check_is_fitted(self)
        self.model_.save(path)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learn(
        self,
        X: Any,
        y: Any,
        targets: Labels,
        weights: ArrayLike | None,
        task: Task,
        earlier: LocalStream | None,
        classes: tuple[str, ...] = (),
        **more: Any,
    ) -> None:
        """Begin a stream with these rows, or add them to the earlier one."""
        table = self._table(X, reset=earlier is None)
        check_consistent_length(table, targets)
        weights = sample_weights(weights, len(table))
        stream = earlier or self._new_stream(table, _names(y, targets), task, more)
        columns, targets = stream.progress.columns, targets.reshape(len(targets), -1)
        require(
            (task, targets.shape[1]) == (columns.task, len(columns.target)),
            "y differs in kind or in width from the earlier targets: call fit to start anew.",
        )
        for name, column in zip((*columns.target, columns.weight), (*targets.T, weights), strict=True):
            table = table.append_column(name, pa.array(column))
        self._stream = stream.fed(open_source(table), Resources(device=self.device), classes)
        self._keep(self._stream.model)

    def _keep(self, model: Model) -> None:
        self.model_: Model = with_schema(model, options=replace(model.schema.options, weight=None, accept=()))
        summary = model.summary
        self.scale_, self.C_, self.lambda1_ = summary.scale, summary.C, summary.lambda1
        self.neurons_kept_, self.gap_ = model.neurons_kept, summary.gap
        for warning in summary.warnings:
            warn(warning)

    def _new_stream(self, table: pa.Table, names: list[str], task: Task, more: dict[str, Any]) -> LocalStream:
        target = tuple(free_name(name, table.column_names) for name in names)
        weight = free_name("weight", [*table.column_names, *target])
        following = from_keywords(StreamOptions, {"forget": self.forget, "window": self.window})
        following = replace(following, window=max(following.window, len(table)))
        columns = ColumnOptions(target=target, task=task, weight=weight, accept=(WARN_ONLY,))
        # scikit-learn defines weights as counts of rows, which need no sandwich.
        options = replace(self._options(), sandwich=False, **more)
        return LocalStream(Progress(columns, options, following, split="inputs"))

    def _options(self) -> TrainingOptions:
        values = given(self._changed() | (self.solver_options or {}), TrainingOptions, SolverOptions)
        if (state := self.random_state) is not None:  # It takes the place of the seed.
            values["seed"] = int(
                state if isinstance(state, Integral) else check_random_state(state).randint(2**31)
            )
        # With the Gram matrix at hand, a random layer under squared loss needs no pass for each setting.
        return training_options({"curvature": "gram" if self.layer == "random" else "moments"} | values)

    def _changed(self) -> dict[str, Any]:
        """The options of training that are not at their defaults. The classifier applies `class_weight`."""
        names = [name for name in by_name(TrainingOptions, SolverOptions) if name != "class_weight"]
        own = ((name, getattr(self, name)) for name in names if hasattr(self, name))
        return {name: value for name, value in own if not np.array_equal(value, getattr(type(self), name))}

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), _VERSION: 2}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({name: value for name, value in state.items() if name != _VERSION})
        if _VERSION not in state:
            before = self._changed()
            now = migrated(before | (self.solver_options or {}))
            for name in {*before, "layer", "loss"}:
                setattr(self, name, now.get(name, getattr(type(self), name)))
            self.fill_gaps = self.layer == "linear"

    @property
    def _earlier(self) -> LocalStream | None:
        return getattr(self, "_stream", None)

    def _scores(self, X: Any) -> Array:
        rows = self._rows(X)
        return self.model_.decision_function(rows)

    def _rows(self, X: Any) -> object:
        """To be predicted. scikit-learn's checks would take longer than one row does, if it is as in fit."""
        if hasattr(self, "model_") and getattr(X, "shape", None) == (1, self.n_features_in_):
            names = getattr(self, "feature_names_in_", None)
            if names is None and type(X) is np.ndarray and X.dtype == float and not np.isinf(X).any():
                return {f"x{index}": value for index, value in enumerate(X[0].tolist())}
            if names is not None and hasattr(X, "iloc") and X.columns.tolist() == names.tolist():
                return X
        check_is_fitted(self)
        return self._table(X, reset=False)

    def _table(self, X: Any, *, reset: bool) -> pa.Table:
        """A frame keeps its categories and dates. Anything else must be numbers."""
        if hasattr(X, "columns") or type(X) is dict:
            if hasattr(X, "iloc"):
                validate_data(self, X, reset=reset, skip_check_array=True)
            batches = list(open_source(X).batches())
            require(batches, "X has no rows.")
            table = pa.Table.from_batches(batches)
            if not hasattr(X, "iloc"):
                self._match_names(
                    list(X if isinstance(X, dict) else getattr(X, "column_names", X.columns)), reset
                )
        else:
            X = validate_data(
                self, X, reset=reset, dtype=np.float64, order="F", ensure_all_finite="allow-nan"
            )
            table = pa.table(list(X.T), names=list(map(str, range(X.shape[1]))))
        numbered = (f"x{index}" for index in range(table.num_columns))
        return table.rename_columns(list(getattr(self, "feature_names_in_", numbered)))

    def _match_names(self, names: list[str], reset: bool) -> None:
        """Before 1.9, scikit-learn finds names only in pandas frames, and matches others by position."""
        if reset:
            self.feature_names_in_, self.n_features_in_ = np.array(names, dtype=object), len(names)
        known = list(getattr(self, "feature_names_in_", names))
        require(
            names == known and len(names) == self.n_features_in_,
            f"X must have the {self.n_features_in_} columns of fit, in the same order: {listing(known)}.",
        )


def sample_weights(weights: ArrayLike | None, rows: int) -> Array:
    if weights is None or isinstance(weights, Real):
        weights = np.full(rows, 1.0 if weights is None else float(weights))
    check_consistent_length(range(rows), weights)
    checked: Array = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
    require(checked.ndim == 1, "sample_weight must be one-dimensional.")
    return checked


def _names(y: Any, targets: Labels) -> list[str]:
    """The targets' own names, if they come in a series or a frame, so that a saved model finds them."""
    names = list(getattr(y, "columns", [getattr(y, "name", None)]))
    if all(isinstance(name, str) and name for name in names):
        return names
    return ["y"] if targets.ndim == 1 else [f"y{index}" for index in range(targets.shape[1])]


def with_schema(model: Model, **changes: Any) -> Model:
    return replace(model, encoding=replace(model.encoding, schema=replace(model.schema, **changes)))
