"""The network in ONNX: from X to predictions and probabilities, as `Model` computes them."""

import json

import numpy as np
from onnx import ModelProto, TensorProto

from fedelm.arrays import ratio
from fedelm.errors import require
from fedelm.export.columns import cosine, features, raw_columns
from fedelm.export.forest import forest_neurons
from fedelm.export.graph import Graph, Value
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import NO_INPUT, Rules
from fedelm.losses import LARGEST_SCORE
from fedelm.model.network import Model

_OPERATORS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu", "linear": "Identity"}


def network(model: Model) -> ModelProto:
    schema, layer = model.schema, model.layer
    require(model.encoding.inputs, "No column varied in training, so the model has no input to export.")
    graph = Graph(raw_columns(schema))
    about = {"fingerprint": model.fingerprint, "targets": json.dumps(schema.targets)}
    X, dense = features(graph, model.encoding), len(layer.biases)
    scores = _dense(layer, X) @ model.weights[:dense] + model.intercept
    if layer.forest:
        scores += forest_neurons(layer.forest, X) @ model.weights[dense : layer.first_rule]
    if layer.rules:
        scores += _rules(layer.rules, X) @ model.weights[layer.first_rule :]
    if model.encoding.exposure is not None:
        scores += Value(graph, schema.numbers[model.encoding.exposure])("Log")("Unsqueeze", [1])

    if model.baseline and model.horizon:
        hazard = scores("Squeeze", [1]).at_most(LARGEST_SCORE)("Exp")
        survival = (hazard * -np.exp(model.baseline.log_hazard(model.horizon)))("Exp")
        graph.output("prediction", hazard, TensorProto.DOUBLE)
        graph.output("risk", graph("Sub", 1.0, survival), TensorProto.DOUBLE)
        return graph.finished(about | {"horizon": str(model.horizon)})
    decided, kind = _decided(model, scores + model.tilt if model.tilt else scores)
    if len(schema.targets) == 1:
        graph.output("prediction", decided("Squeeze", [1]), kind)
    else:
        graph.output("prediction", decided, kind, len(schema.targets))
    if model.sharpness:
        odds, labels = scores * model.sharpness, schema.classes or schema.targets
        odds = odds * [0.0, 1.0] if schema.outputs < len(labels) else odds
        probabilities = odds("Sigmoid") if schema.task == "multilabel" else odds("Softmax", axis=1)
        graph.output("probabilities", probabilities, TensorProto.DOUBLE, len(labels))
    return graph.finished(about | {"task": schema.task, "classes": json.dumps(schema.classes)})


def _dense(layer: HiddenLayer, X: Value) -> Value:
    if layer.warp is not None:
        # A broken line is its first value, and a clipped rise for each of its pieces.
        points, values = layer.warp[:, :, 0], layer.warp[:, :, 1]
        runs = X("Unsqueeze", [2]).at_least(points[:, :-1]).at_most(points[:, 1:]) - points[:, :-1]
        X = (runs * ratio(np.diff(values), np.diff(points)))("ReduceSum", [2], keepdims=0) + values[:, 0]
    net = X @ layer.weights + layer.biases
    return cosine(net) if layer.activation == "rbf" else net(_OPERATORS[layer.activation])


def _rules(rules: Rules, X: Value) -> Value:
    product = X.graph("Identity", rules.gains)
    for inputs, starts, ends in rules.conditions.transpose(1, 2, 0):
        used = inputs != NO_INPUT
        ramps = (X("Gather", (inputs * used).astype(np.int64), axis=1) - starts) / (ends - starts)
        product *= ramps.at_least(1.0 - used).at_most(1.0)
    return product


def _decided(model: Model, scores: Value) -> tuple[Value, int]:
    """Rows x targets, and their type."""
    schema, encoding = model.schema, model.encoding
    if schema.task == "regression":
        scores = scores.at_most(LARGEST_SCORE)("Exp") if model.link == "log" else scores
        values = scores * encoding.target_spreads + encoding.target_centres
        low, high = encoding.ends
        return values.at_least(low).at_most(high) if encoding.ranges else values, TensorProto.DOUBLE
    several = schema.outputs > len(schema.targets)
    chosen = scores("ArgMax", axis=1) if several else (scores > 0.0).cast(TensorProto.INT64)
    if schema.task == "multilabel":
        return chosen, TensorProto.INT64
    kind = TensorProto.STRING if model.classes.dtype == object else TensorProto.INT64
    return scores.graph("Gather", model.classes, chosen), kind
