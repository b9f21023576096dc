"""The network in ONNX: from X to predictions and probabilities, as `Model` computes them."""

import json

import numpy as np
from onnx import ModelProto, TensorProto

from fedelm.arrays import ratio
from fedelm.errors import require
from fedelm.export.columns import cosine, features, raw_columns
from fedelm.export.forest import forest_neurons
from fedelm.export.graph import Graph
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
    scores = graph("Add", graph("MatMul", _dense(graph, layer, X), model.weights[:dense]), model.intercept)
    if layer.forest:
        fitted = forest_neurons(graph, layer.forest, X)
        scores = graph("Add", scores, graph("MatMul", fitted, model.weights[dense : layer.first_rule]))
    if layer.rules:
        scores = graph(
            "Add", scores, graph("MatMul", _rules(graph, layer.rules, X), model.weights[layer.first_rule :])
        )
    if model.encoding.exposure is not None:
        scores = graph(
            "Add", scores, graph("Unsqueeze", graph("Log", schema.numbers[model.encoding.exposure]), [1])
        )

    if model.baseline and model.horizon:
        hazard = graph("Exp", graph("Min", graph("Squeeze", scores, [1]), LARGEST_SCORE))
        survival = graph(
            "Exp", graph("Mul", hazard, -np.exp(model.baseline.log_hazard(model.horizon)).item())
        )
        graph.output("prediction", hazard, TensorProto.DOUBLE)
        graph.output("risk", graph("Sub", 1.0, survival), TensorProto.DOUBLE)
        return graph.finished(about | {"horizon": str(model.horizon)})
    decided, kind = _decided(graph, model, graph("Add", scores, model.tilt) if model.tilt else scores)
    if len(schema.targets) == 1:
        graph.output("prediction", graph("Squeeze", decided, [1]), kind)
    else:
        graph.output("prediction", decided, kind, len(schema.targets))
    if model.sharpness:
        probabilities = _probabilities(graph, model, graph("Mul", scores, model.sharpness))
        graph.output(
            "probabilities", probabilities, TensorProto.DOUBLE, len(schema.classes or schema.targets)
        )
    return graph.finished(about | {"task": schema.task, "classes": json.dumps(schema.classes)})


def _dense(graph: Graph, layer: HiddenLayer, X: str) -> str:
    if layer.warp is not None:
        # A broken line is its first value, and a clipped rise for each of its pieces.
        points, values = layer.warp[:, :, 0], layer.warp[:, :, 1]
        clipped = graph("Min", graph("Max", graph("Unsqueeze", X, [2]), points[:, :-1]), points[:, 1:])
        rises = graph("Mul", graph("Sub", clipped, points[:, :-1]), ratio(np.diff(values), np.diff(points)))
        X = graph("Add", graph("ReduceSum", rises, [2], keepdims=0), values[:, 0])
    net = graph("Add", graph("MatMul", X, layer.weights), layer.biases)
    return cosine(graph, net) if layer.activation == "rbf" else graph(_OPERATORS[layer.activation], net)


def _rules(graph: Graph, rules: Rules, X: str) -> str:
    product = graph("Identity", rules.gains)
    for inputs, starts, ends in rules.conditions.transpose(1, 2, 0):
        used = inputs != NO_INPUT
        ramps = graph(
            "Div",
            graph("Sub", graph("Gather", X, (inputs * used).astype(np.int64), axis=1), starts),
            ends - starts,
        )
        product = graph("Mul", product, graph("Min", graph("Max", ramps, 1.0 - used), 1.0))
    return product


def _decided(graph: Graph, model: Model, scores: str) -> tuple[str, int]:
    """Rows x targets, and their type."""
    schema, encoding = model.schema, model.encoding
    if schema.task == "regression":
        scores = graph("Exp", graph("Min", scores, LARGEST_SCORE)) if model.link == "log" else scores
        values = graph("Add", graph("Mul", scores, encoding.target_spreads), encoding.target_centres)
        if encoding.ranges:
            values = graph("Min", graph("Max", values, encoding.ends[0]), encoding.ends[1])
        return values, TensorProto.DOUBLE
    if schema.outputs > len(schema.targets):
        chosen = graph("ArgMax", scores, axis=1)
    else:
        chosen = graph("Cast", graph("Greater", scores, 0.0), to=TensorProto.INT64)
    if schema.task == "multilabel":
        return chosen, TensorProto.INT64
    kind = TensorProto.STRING if model.classes.dtype == object else TensorProto.INT64
    return graph("Gather", model.classes, chosen), kind


def _probabilities(graph: Graph, model: Model, log_odds: str) -> str:
    if model.schema.task == "multilabel":
        return graph("Sigmoid", log_odds)
    if model.schema.outputs == 1:
        log_odds = graph("Mul", log_odds, np.array([0.0, 1.0]))
    return graph("Softmax", log_odds, axis=1)
