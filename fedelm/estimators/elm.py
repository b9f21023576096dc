"""scikit-learn estimators. Each fit is a federation of one in-process site, on the path that all take."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets, type_of_target

from fedelm.arrays import Array
from fedelm.errors import require
from fedelm.estimators.base import BaseELM, with_schema
from fedelm.estimators.local_stream import LocalStream
from fedelm.losses import LOSSES, weighs_rows
from fedelm.model.network import Labels, choices
from fedelm.options import TrainingOptions


@dataclass(kw_only=True, eq=False, repr=False)
class ELMClassifier(ClassifierMixin, BaseELM):
    """An Extreme Learning Machine for binary, multiclass and multilabel classification.

    The parameters are named as the flags of `fedelm coordinate` are; see `TrainingOptions`. Those left at
    None are chosen or tuned. `solver_options` takes further fields of `SolverOptions`. X is an array, or
    a data frame that may hold categories and missing cells.
    `forget` and `window` are for `partial_fit`; see `StreamOptions`.

    A fit sets `model_`, `classes_`, `scale_`, `C_`, `lambda1_`, `neurons_kept_` and `gap_`.

    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> ELMClassifier(neurons=50).fit(X, y).predict(X[::50]).tolist()
    [0, 1, 2]
    """

    class_weight: str | dict[Any, float] | None = None
    relevance: bool = TrainingOptions.relevance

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
        class_weight, tilt = self.class_weight, None
        if isinstance(class_weight, dict):
            require(
                not class_weight or not class_weight.keys().isdisjoint(coded),
                "No key of class_weight is a class of y: check their type and spelling.",
            )
            by_class = [class_weight.get(label, 1.0) for label in coded]
            if weighs_rows(earlier.progress.options.loss if earlier else self._options().loss):
                weights = np.take(by_class, codes) * np.asarray(1 if weights is None else weights)
            else:
                tilt = np.take(by_class, order).tolist()
            class_weight = None
        declared = tuple(map(str, range(len(coded))))
        self._learn(X, y, codes, weights, "classification", earlier, declared, class_weight=class_weight)
        self._name_classes(coded[np.array(self.model_.schema.classes, dtype=int)])
        self._coded, self.model_ = coded, self.model_.tilted(tilt) if tilt else self.model_
        return self

    def _name_classes(self, labels: Labels) -> None:
        """Put the model's outputs in the order of their labels, as scikit-learn has them."""
        order, model = np.argsort(labels), self.model_
        self.classes_ = labels[order]
        if model.schema.outputs > 1:
            model = replace(
                model,
                weights=model.weights.take(order, axis=1),  # In C order, as a stored model has them.
                intercept=model.intercept[order],
                tilt=model.tilt and tuple(np.take(model.tilt, order).tolist()),
            )
        self.model_ = with_schema(model, classes=tuple(map(_name, self.classes_)))

    def predict(self, X: Any) -> Labels:
        chosen = choices(self._scores(X), self.model_.schema)
        multilabel = self.model_.schema.task == "multilabel"
        predictions: Labels = chosen.astype(self._label_type) if multilabel else self.classes_[chosen[:, 0]]
        return predictions

    def decision_function(self, X: Any) -> Array:
        """Log odds, or under squared loss scores near -1 and +1. A vector for two classes."""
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
class ELMRegressor(RegressorMixin, BaseELM):
    """An Extreme Learning Machine for one or several numeric targets. `loss="l21"` resists outliers.

    The parameters, inputs and fitted attributes are those of `ELMClassifier`, without the classes.

    >>> X = np.linspace(-3, 3, 200)[:, None]
    >>> ELMRegressor(neurons=50).fit(X, np.sin(X[:, 0])).score(X, np.sin(X[:, 0])) > 0.99
    True
    """

    exposure: str | None = None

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
        values = self.model_.decide(scores)
        return values[:, 0] if self._vector else values

    def predict_interval(self, X: Any, interval: float = 0.9) -> tuple[Array, Array]:
        """The low and the high ends of the range that holds this share of the true values."""
        scores = self._scores(X)
        low, high = self.model_.interval(scores, interval)
        return (low[:, 0], high[:, 0]) if self._vector else (low, high)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = self.loss in LOSSES and LOSSES[self.loss].link == "log"
        return tags


def _targets(y: Any, dtype: type | None) -> Labels:
    require(y is not None, "This estimator requires y to be passed, but the target y is None.")
    targets: Labels = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
    return targets


def _name(label: object) -> str:
    """The number 2.0 is the class "2", as it is in a file."""
    return str(label).removesuffix(".0") if isinstance(label, float | np.floating) else str(label)
