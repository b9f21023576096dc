"""A trained model: the encoding, the surviving neurons and their output weights."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from fedelm.arrays import Array, Indices
from fedelm.errors import require
from fedelm.features.encoding import Encoding
from fedelm.features.screening import Screen
from fedelm.formats.model_file import read_model, write_model
from fedelm.formats.record import dumps, loads
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.variations import changes, stretches
from fedelm.losses import LARGEST_SCORE, Link
from fedelm.model.baseline import Baseline
from fedelm.model.fingerprint import fingerprint_of
from fedelm.model.intervals import AT_BOUND, Errors, error_ends
from fedelm.model.reasons import largest, typical
from fedelm.model.summary import Summary
from fedelm.moved import pickled_record
from fedelm.tables.schema import Rows, Schema, in_blocks
from fedelm.threads import cores, in_order, single_threaded_blas

LEAST_COUNT = 1e-3
_FEW_BLOCKS, _MOST_THREADS = 4, 8
"""So few blocks repay no threads. And one thread must read for all the others."""
PLAIN_SHARPNESS = 2.0
"""Under squared loss a score estimates 2p - 1, which is half the log odds near p = 1/2."""

Labels = np.ndarray[Any, np.dtype[Any]]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    """What training returns and `fedelm.load` reads.

    A `table` is an Arrow table, a pandas or Polars frame, or a path. Its columns are matched by name.
    The options say how a file is written, as the flags do: see `FileOptions`.
    The methods that take `Rows` serve callers that stream a file through `fedelm.tables.parsing`.
    """

    encoding: Encoding
    layer: HiddenLayer
    weights: Array
    """Neurons x outputs."""
    intercept: Array
    sharpness: tuple[float, ...] | None
    """The factors that turn scores into log odds: one per label for multilabel, and otherwise one."""
    summary: Summary
    link: Link = "identity"
    """Scores are targets, log odds (`logit`) or the logarithms of counts (`log`)."""
    tilt: tuple[float, ...] | None = None
    """Added to the scores, so that class weights move the decision. The probabilities leave it out."""
    errors: Errors | None = None

    baseline: Baseline | None = None
    horizon: float | None = None
    """With these the outputs are log hazards, and the scores the log odds of an event by the horizon."""

    def __post_init__(self) -> None:
        outputs = self.schema.outputs
        consistent = (
            len(self.layer.weights) == len(self.encoding.inputs)
            and self.weights.shape == (self.layer.neurons, outputs)
            and self.intercept.shape == (outputs,)
            and (self.sharpness is None or len(self.sharpness) == len(self.schema.targets))
            and (self.tilt is None or len(self.tilt) == outputs)
            and (self.errors is None or (len(self.errors) == outputs and all(self.errors)))
        )
        require(consistent, "The model's parts differ in shape.")

    def __repr__(self) -> str:
        targets = ", ".join(self.schema.targets)
        return f"<fedelm.Model: {self.schema.task} of {targets}, {self.neurons_kept} neurons>"

    @property
    def schema(self) -> Schema:
        return self.encoding.schema

    @property
    def fingerprint(self) -> str:
        return fingerprint_of(self)

    @property
    def neurons_kept(self) -> int:
        return self.layer.neurons

    @cached_property
    def classes(self) -> Labels:
        """The classes in the order of the probabilities: integers if all labels are, and otherwise text."""
        labels = np.array(self.schema.classes, dtype=object)
        whole = all(re.fullmatch("0|-?[1-9][0-9]{0,17}", label) for label in labels)
        return labels.astype(np.int64) if whole else labels

    def at(self, horizon: float | None) -> "Model":
        """The same model of a time to an event, with its risks for another horizon."""
        if horizon is None:
            return self
        require(self.baseline, "--horizon is for a model that was trained with --duration: leave it out.")
        assert self.baseline
        self.baseline.log_hazard(horizon)
        return replace(self, horizon=float(horizon))

    def accepting(self, columns: Sequence[str]) -> "Model":
        """The same model, whose rows stop at no doubt about these columns either."""
        options = replace(self.schema.options, accept=(*self.schema.options.accept, *columns))
        return replace(self, encoding=replace(self.encoding, schema=replace(self.schema, options=options)))

    def predict(
        self, table: object, *, horizon: float | None = None, threshold: float | None = None, **options: Any
    ) -> Labels:
        """Labels or values: a vector for one target, and rows x targets for several.

        For a time to an event they are relative hazards or, given a horizon, the risks of an event by then.
        A threshold gives the labels of the rows whose probability reaches it.
        """
        model = self.at(horizon)
        if self.baseline and threshold is None:
            outputs = self._of_table(self.outputs, table, options)[:, 0]
            return np.exp(outputs) if horizon is None else model.risks(outputs)
        require(horizon or not self.baseline, "--threshold is for the risk by some time: add --horizon.")
        predictions = model.decide(self._of_table(model.scores, table, options), threshold)
        return predictions[:, 0] if len(self.schema.targets) == 1 else predictions

    def predict_proba(self, table: object, *, horizon: float | None = None, **options: Any) -> Array:
        """Rows x classes, or rows x labels for multilabel."""
        require(horizon or not self.baseline, "A risk is that of an event by some time: add --horizon.")
        return self.probabilities(self._of_table(self.at(horizon).scores, table, options))

    def predict_interval(self, table: object, interval: float = 0.9, **options: Any) -> tuple[Array, Array]:
        """The low and the high ends, each shaped as `predict` gives."""
        low, high = self.interval(self.decision_function(table, **options), interval)
        return (low[:, 0], high[:, 0]) if len(self.schema.targets) == 1 else (low, high)

    def predict_reasons(self, table: object, reasons: int = 3, **options: Any) -> tuple[Labels, Array]:
        """The columns that moved each row most, and how far: rows x reasons, or rows x targets x reasons."""
        batches = self._screen(table, options)
        found = [self.reasons(rows, reasons) for rows in chain([Rows.joined(self.schema)], batches)]
        names, shifts = map(np.concatenate, zip(*found, strict=True))
        return (names[:, 0], shifts[:, 0]) if len(self.schema.targets) == 1 else (names, shifts)

    def decision_function(self, table: object, **options: Any) -> Array:
        """The network's outputs, rows x outputs, on the scale of the encoded targets."""
        return self._of_table(self.scores, table, options)

    @cached_property
    def _screen(self) -> Screen:
        return Screen(self.encoding)

    def _of_table(self, values: Callable[[Rows], Array], table: object, options: dict[str, Any]) -> Array:
        blocks = chain.from_iterable(map(in_blocks, self._screen(table, options)))
        if len(first := list(islice(blocks, _FEW_BLOCKS + 1))) <= _FEW_BLOCKS:
            return self._joined(map(values, first))
        with single_threaded_blas():
            return self._joined(in_order(values, chain(first, blocks), min(cores(), _MOST_THREADS)))

    def _joined(self, blocks: Iterable[Array]) -> Array:
        return np.concatenate([np.empty((0, len(self.intercept))), *blocks])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file, atomically."""
        write_model(self, Path(path))

    def __getstate__(self) -> bytes:
        """A pickle holds the stored record, and so names no class but this one."""
        return dumps(self)

    def __setstate__(self, state: bytes | dict[str, Any]) -> None:
        vars(self).update(vars(loads(pickled_record(state), Model)))

    def outputs(self, rows: Rows) -> Array:
        blocks = (self.layer.times(self.encoding.features(block), self.weights) for block in in_blocks(rows))
        offsets = np.add(self.encoding.offsets(rows)[:, None], self.tilt or 0)
        return np.asarray(self._joined(blocks) + self.intercept + offsets)

    def scores(self, rows: Rows) -> Array:
        return self.scores_of(self.outputs(rows))

    def scores_of(self, outputs: Array) -> Array:
        return self.baseline.log_odds(outputs, self.horizon) if self.baseline and self.horizon else outputs

    def risks(self, outputs: Array) -> Array:
        """Of an event by the horizon."""
        assert self.baseline and self.horizon
        return self.baseline.risks(outputs, self.horizon)

    def expected(self, scores: Array) -> Array:
        """What the scores estimate of the encoded targets."""
        if self.link == "logit":
            return 2 * self.probabilities(scores)[:, -self.schema.outputs :] - 1
        return self.encoding.within_range(expected_targets(scores, self.link))

    def check_threshold(self, threshold: float | None) -> None:
        if threshold is not None:
            schema = self.schema
            require(0 < threshold < 1, "--threshold is a probability above 0 and below 1, like 0.2.")
            require(
                schema.task != "regression" and schema.outputs == len(schema.targets),
                "--threshold is for two classes, or for labels of 0 and 1: leave it out.",
            )
            require(self.sharpness, "--threshold needs probabilities: train again, with calibration on.")

    def decide(self, scores: Array, threshold: float | None = None) -> Labels:
        """The predictions for some scores, rows x targets."""
        self.check_threshold(threshold)
        if self.schema.task == "regression":
            return self.encoding.predicted(self.expected(scores))
        chosen = choices(scores, self.schema)
        if threshold is not None:
            chosen = (self.probabilities(scores)[:, -self.schema.outputs :] >= threshold).astype(np.intp)
        return chosen if self.schema.task == "multilabel" else self.classes[chosen]

    def probabilities(self, scores: Array) -> Array:
        logs = log_probabilities(self.log_odds(scores), self.schema)
        return np.exp(logs[:, :, 1] if self.schema.task == "multilabel" else logs[:, 0])

    def log_odds(self, scores: Array) -> Array:
        require(self.schema.task != "regression", "A regression model has no class probabilities.")
        require(self.sharpness, "This model has no probabilities: train it again with calibration on.")
        return np.asarray((scores - np.array(self.tilt or 0)) * np.array(self.sharpness))

    def interval(self, scores: Array, level: float) -> tuple[Array, Array]:
        """The ends of the range that holds this share of the true values, rows x targets."""
        require(
            self.schema.task == "regression",
            "--interval is for numbers and counts: for classes, use `predict --proba` or `predict_proba`.",
        )
        require(self.errors, "This model holds no record of its errors: train it again, with calibration on.")
        expected = self.expected(scores)
        ends = expected + error_ends(self.errors or (), expected, level) * error_scale(expected, self.link)
        low, high = self.encoding.predicted(np.maximum(ends, 0) if self.link == "log" else ends)
        return low, high

    def tilted(self, class_weights: Sequence[float]) -> "Model":
        """The model that predicts the class whose probability times its weight is highest."""
        sharpness = self.sharpness[0] if self.sharpness else PLAIN_SHARPNESS
        logs = np.log(np.maximum(class_weights, np.finfo(float).eps)) / sharpness
        return replace(self, tilt=tuple((logs if self.schema.outputs > 1 else np.diff(logs)).tolist()))

    def shifts(self, rows: Rows) -> Array:
        """Rows x features x outputs: how far each moves the log odds, the target or the targets' scores."""
        schema, X = self.schema, self.encoding.features(rows)
        scale = self.sharpness or (self.encoding.target_spreads if schema.outputs == 1 else 1.0)
        shifts: Array = -changes(self.layer, self.weights, X, typical(self.encoding)) * np.asarray(scale)
        # What moves all classes alike moves none.
        return shifts - shifts.mean(axis=2, keepdims=True) if schema.outputs > len(schema.targets) else shifts

    def reasons(self, rows: Rows, count: int) -> tuple[Labels, Array]:
        """The columns that moved each row most, and by how much. Both are rows x targets x `count`.

        A column without effect is no reason, and leaves None and NaN.
        """
        require(count >= 1, "--reasons is a number of columns, at least 1.")
        schema = self.schema
        blocks = (
            rows[part] for part in stretches(len(rows), self.layer, schema.outputs, len(schema.features))
        )
        found = [largest(self.shifts(block), self.scores(block), schema, count) for block in blocks]
        places, sizes = map(np.concatenate, zip(*found, strict=True))
        if len(schema.targets) > 1:
            sizes *= np.array(self.encoding.target_spreads)[:, None]
        names = np.array([*(feature.name for feature in schema.features), None], dtype=object)
        return names[np.where(sizes == 0, -1, places)], np.where(sizes == 0, np.nan, sizes)

    def residuals(self, rows: Rows) -> tuple[Array, Array]:
        """Target minus output (rows x outputs), and each row's root mean square of that in target spreads.

        Both are NaN where a target is missing. The second stands out for an outlier.
        """
        expected = self.expected(self.scores(rows))
        E = self.encoding.targets(rows) - expected
        E[np.isnan(rows.targets).any(axis=1)] = np.nan
        sizes = np.sqrt(np.mean((E / error_scale(expected, self.link)) ** 2, axis=1))
        return E * np.array(self.encoding.target_spreads), sizes


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model file, as written by `fedelm coordinate`, `Model.save` or an estimator's `save`."""
    return read_model(Path(path), Model)


def expected_targets(scores: Array, link: Link) -> Array:
    return np.exp(np.minimum(scores, LARGEST_SCORE)) if link == "log" else scores


def error_scale(expected: Array, link: Link) -> Array:
    """An error is counted in this unit. That of a count grows with the count's root."""
    return np.sqrt(np.maximum(expected, LEAST_COUNT)) if link == "log" else np.ones_like(expected)


def scaled_errors(encoding: Encoding, T: Array, scores: Array, link: Link) -> tuple[Array, Array]:
    """The predictions, and their errors as a `Band` counts them."""
    expected = encoding.within_range(expected_targets(scores, link))
    errors = (T - expected) / error_scale(expected, link)
    if link != "log":  # A count's scale already shrinks towards its bound.
        floor, ceiling = encoding.within_range(np.array([[-np.inf], [np.inf]]))
        errors[floor >= T], errors[ceiling <= T] = -2 * AT_BOUND, 2 * AT_BOUND
    return expected, errors


def choices(scores: Array, schema: Schema) -> Indices:
    """The index of the chosen class, rows x targets."""
    several = schema.outputs > len(schema.targets)
    return scores.argmax(axis=1, keepdims=True) if several else (scores > 0).astype(np.intp)


def log_probabilities(log_odds: Array, schema: Schema) -> Array:
    """Rows x targets x classes. A label among several has the classes 0 and 1."""
    several = schema.outputs > len(schema.targets)
    logits = log_odds[:, None, :] if several else np.stack([np.zeros_like(log_odds), log_odds], axis=2)
    # SciPy's `log_softmax` would take longer to import than most files take to predict.
    top = logits.max(axis=2, keepdims=True)
    below = logits - np.where(np.isfinite(top), top, 0)
    logs: Array = below - np.log(np.exp(below).sum(axis=2, keepdims=True))
    return logs
