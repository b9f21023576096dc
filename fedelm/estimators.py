"""scikit-learn estimators. Each fit is a federation of one in-process site, on the path that all take."""

import os
import warnings
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted, validate_data

from fedelm.arrays import Array
from fedelm.errors import FitWarning, require
from fedelm.federation.checkpoint import Progress
from fedelm.federation.row_pass import Resources
from fedelm.federation.stream.memory import LocalStream
from fedelm.model import Labels, Model, choices
from fedelm.options import Activation, Loss, Precision, Recipe, SolverOptions, StreamOptions, TrainingOptions
from fedelm.tables.names import fold
from fedelm.tables.options import ColumnOptions, Task
from fedelm.tables.sources import open_source


@dataclass(kw_only=True, eq=False, repr=False)
class _ELM(BaseEstimator):
    neurons: int = TrainingOptions.neurons
    loss: Loss = TrainingOptions.loss
    activation: Activation = TrainingOptions.activation
    scale: float | None = None
    C: float | None = None
    lambda1: float | None = None
    lambda2: float = TrainingOptions.lambda2
    norm: tuple[int, int] = TrainingOptions.norm
    max_neurons: int | None = None
    recipe: Recipe = TrainingOptions.recipe
    precision: Precision = TrainingOptions.precision
    device: str = Resources.device
    seed: int = TrainingOptions.seed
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
        check_consistent_length(table, targets, weights)
        weights = np.ones(len(table)) if weights is None else weights
        weights = check_array(weights, ensure_2d=False, dtype=float, input_name="sample_weight")
        require(np.ndim(weights) == 1, "sample_weight must be one-dimensional.")
        stream = earlier or self._new_stream(table, _names(y, targets), task, more)
        columns, targets = stream.progress.columns, targets.reshape(len(targets), -1)
        require(
            (task, targets.shape[1]) == (columns.task, len(columns.target)),
            "y differs in kind or in width from the earlier targets: call fit to start anew.",
        )
        for name, column in zip((*columns.target, columns.weight), (*targets.T, weights), strict=True):
            table = table.append_column(name, pa.array(column))
        self._stream = stream.fed(open_source(table), Resources(device=self.device), classes)

        model = self._stream.model
        self.model_: Model = _with_schema(model, options=replace(model.schema.options, weight=None))
        summary = model.summary
        self.scale_, self.C_, self.lambda1_ = summary.scale, summary.C, summary.lambda1
        self.neurons_kept_, self.gap_ = model.neurons, summary.gap
        for warning in summary.warnings:
            warnings.warn(warning, FitWarning, stacklevel=4)

    def _new_stream(self, table: pa.Table, names: list[str], task: Task, more: dict[str, Any]) -> LocalStream:
        target = tuple(_free_name(name, table.column_names) for name in names)
        weight = _free_name("weight", [*table.column_names, *target])
        shared = {field.name for field in fields(TrainingOptions)}.intersection(self.get_params())
        options = TrainingOptions(
            curvature="gram", **_plain({name: getattr(self, name) for name in shared} | more)
        )
        solver = SolverOptions(
            **_plain({"tol": self.tol, "max_rounds": self.max_rounds} | (self.solver_options or {}))
        )
        following = StreamOptions(**_plain({"forget": self.forget, "window": self.window}))
        following = replace(following, window=max(following.window, len(table)))
        columns = ColumnOptions(target=target, task=task, weight=weight)
        return LocalStream(Progress(columns, replace(options, solver=solver), following))

    @property
    def _earlier(self) -> LocalStream | None:
        return getattr(self, "_stream", None)

    def _scores(self, X: Any) -> Array:
        check_is_fitted(self)
        return self.model_.decision_function(self._table(X, reset=False))

    def _table(self, X: Any, *, reset: bool) -> pa.Table:
        """A frame keeps its categories and dates. Anything else must be numbers."""
        if hasattr(X, "columns"):
            validate_data(self, X, reset=reset, skip_check_array=True)
            require(len(X), "X has no rows.")
            table = pa.Table.from_batches(open_source(X).batches())
        else:
            X = validate_data(
                self, X, reset=reset, dtype=np.float64, order="F", ensure_all_finite="allow-nan"
            )
            table = pa.table(list(X.T), names=list(map(str, range(X.shape[1]))))
        numbered = (f"x{index}" for index in range(table.num_columns))
        return table.rename_columns(list(getattr(self, "feature_names_in_", numbered)))


@dataclass(kw_only=True, eq=False, repr=False)
class ELMClassifier(ClassifierMixin, _ELM):
    """An Extreme Learning Machine for binary, multiclass and multilabel classification.

    The parameters are named as the flags of `fedelm coordinate` are; see `TrainingOptions`. Of `scale`, `C`
    and `lambda1`, those left at None are tuned by cross-validation. `solver_options` takes further fields
    of `SolverOptions`. X is an array, or a data frame that may hold categories and missing cells.
    `forget` and `window` are for `partial_fit`; see `StreamOptions`.

    A fit sets `model_`, `classes_`, `scale_`, `C_`, `lambda1_`, `neurons_kept_` and `gap_`.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ELMClassifier(neurons=50).fit(X, y).predict(X[::50]).tolist()
    [0, 1, 2]
    """

    class_weight: str | dict[Any, float] | None = None
    calibrate: bool = True

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """y is a vector of labels, or rows x labels of 0 and 1."""
        return self._classify(X, y, sample_weight, None)

    def partial_fit(
        self, X: Any, y: Any, classes: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to those of the earlier calls, which are not needed again.

        The first call, or `fit`, settles the encoding and the tuned values. A class may first appear in any
        call, so `classes` is needed only if the first rows hold a single one.
        """
        return self._classify(X, y, sample_weight, self._earlier, classes)

    def _classify(
        self,
        X: Any,
        y: Any,
        weights: ArrayLike | None,
        earlier: LocalStream | None,
        classes: ArrayLike | None = None,
    ) -> Self:
        labels = _targets(y, dtype=None)
        check_classification_targets(labels)
        if type_of_target(labels) == "multilabel-indicator":
            self._learn(X, y, labels.astype(float), weights, "multilabel", earlier)
            self.classes_, self._label_type = np.arange(labels.shape[1]), labels.dtype
            return self
        labels = column_or_1d(labels, warn=True)
        # The site sees codes, in order of arrival, so that labels such as "a", "A" and "NA" stay apart.
        if earlier:
            known = getattr(self, "_coded", self.classes_)
            alike = isinstance(known[0], str) == isinstance(labels[0], str)
            require(alike, "y mixes text and numbers with the earlier labels: give them in one type.")
            coded = np.append(known, np.setdiff1d(labels, known))
        else:
            coded = np.unique(labels if classes is None else np.append(labels, classes))
        order = np.argsort(coded)
        codes = order[np.searchsorted(coded[order], labels)]
        class_weight = self.class_weight
        if isinstance(class_weight, dict):
            require(
                not class_weight or not class_weight.keys().isdisjoint(coded),
                "No key of class_weight is a class of y: check their type and spelling.",
            )
            by_class = [class_weight.get(label, 1.0) for label in coded]
            class_weight, weights = (
                None,
                np.take(by_class, codes) * np.asarray(1 if weights is None else weights),
            )
        declared = tuple(map(str, range(len(coded))))
        self._learn(X, y, codes, weights, "classification", earlier, declared, class_weight=class_weight)
        self._name_classes(coded[np.array(self.model_.schema.classes, dtype=int)])
        self._coded = coded
        return self

    def _name_classes(self, labels: Labels) -> None:
        """Put the model's outputs in the order of their labels, as scikit-learn has them."""
        order, model = np.argsort(labels), self.model_
        self.classes_ = labels[order]
        if model.schema.outputs > 1:
            model = replace(model, weights=model.weights[:, order], intercept=model.intercept[order])
        names = tuple(str(label).removesuffix(".0") for label in self.classes_)
        self.model_ = _with_schema(model, classes=names)

    def predict(self, X: Any) -> Labels:
        chosen = choices(self._scores(X), self.model_.schema)
        multilabel = self.model_.schema.task == "multilabel"
        predictions: Labels = chosen.astype(self._label_type) if multilabel else self.classes_[chosen[:, 0]]
        return predictions

    def decision_function(self, X: Any) -> Array:
        """Scores near -1 and +1: a vector for two classes, and otherwise one column per class or label."""
        scores = self._scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @available_if(lambda self: self.calibrate)
    def predict_proba(self, X: Any) -> Array:
        scores = self._scores(X)
        return self.model_.probabilities(scores)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class ELMRegressor(RegressorMixin, _ELM):
    """An Extreme Learning Machine for one or several numeric targets. `loss="l21"` resists outliers.

    The parameters, inputs and fitted attributes are those of `ELMClassifier`, without the classes.

    >>> X = np.linspace(-3, 3, 200)[:, None]
    >>> ELMRegressor(neurons=50).fit(X, np.sin(X[:, 0])).score(X, np.sin(X[:, 0])) > 0.99
    True
    """

    def fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """y is a vector, or rows x targets. Predictions take the same form."""
        return self._regress(X, y, sample_weight, None)

    def partial_fit(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows to those of the earlier calls. The first, or `fit`, settles the encoding and tuning."""
        return self._regress(X, y, sample_weight, self._earlier)

    def _regress(self, X: Any, y: Any, weights: ArrayLike | None, earlier: LocalStream | None) -> Self:
        values = _targets(y, dtype=np.float64)
        self._learn(X, y, values, weights, "regression", earlier)
        self._vector = values.ndim == 1
        return self

    def predict(self, X: Any) -> Array:
        scores = self._scores(X)
        values = self.model_.encoding.in_target_units(scores)
        return values[:, 0] if self._vector else values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def _targets(y: Any, dtype: type | None) -> Labels:
    require(y is not None, "This estimator requires y to be passed, but the target y is None.")
    targets: Labels = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
    return targets


def _names(y: Any, targets: Labels) -> list[str]:
    """The targets' own names, if they come in a series or a frame, so that a saved model finds them."""
    names = list(getattr(y, "columns", [getattr(y, "name", None)]))
    if all(isinstance(name, str) and name for name in names):
        return names
    return ["y"] if targets.ndim == 1 else [f"y{index}" for index in range(targets.shape[1])]


def _free_name(name: str, taken: list[str]) -> str:
    return _free_name(f"{name}_", taken) if fold(name) in map(fold, taken) else name


def _with_schema(model: Model, **changes: Any) -> Model:
    return replace(model, encoding=replace(model.encoding, schema=replace(model.schema, **changes)))


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """Parameter searches hand over NumPy scalars."""
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in values.items()}
