"""The network in ONNX: from X to predictions and probabilities, as `Model` computes them."""

import json

import numpy as np
from onnx import ModelProto, TensorProto

from fedelm.errors import require
from fedelm.export.columns import cosine, features
from fedelm.export.graph import Graph
from fedelm.model.network import Model

_OPERATORS = {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}


def network(model: Model) -> ModelProto:
    schema, layer = model.schema, model.layer
    require(model.encoding.inputs, "No column varied in training, so the model has no input to export.")
    graph = Graph(
        {
            item.name: TensorProto.STRING if item.kind == "category" else TensorProto.DOUBLE
            for item in schema.features
        }
    )
    net = graph("Add", graph("MatMul", features(graph, model.encoding), layer.weights), layer.biases)
    H = cosine(graph, net) if layer.activation == "rbf" else graph(_OPERATORS[layer.activation], net)
    scores = graph("Add", graph("MatMul", H, model.weights), model.intercept)

    decided, kind = _decided(graph, model, scores)
    if len(schema.targets) == 1:
        graph.output("prediction", graph("Squeeze", decided, [1]), kind)
    else:
        graph.output("prediction", decided, kind, len(schema.targets))
    if model.sharpness:
        probabilities = _probabilities(graph, model, graph("Mul", scores, model.sharpness))
        graph.output(
            "probabilities", probabilities, TensorProto.DOUBLE, len(schema.classes or schema.targets)
        )
    return graph.finished(
        {"task": schema.task, "targets": json.dumps(schema.targets), "classes": json.dumps(schema.classes)}
    )


def _decided(graph: Graph, model: Model, scores: str) -> tuple[str, int]:
    """Rows x targets, and their type."""
    schema, encoding = model.schema, model.encoding
    if schema.task == "regression":
        values = graph("Add", graph("Mul", scores, encoding.target_spreads), encoding.target_centres)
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
