"""The forest in ONNX, with core operators only: all rows go down all trees at once, a level at a time."""

import numpy as np
from onnx import TensorProto

from fedelm.export.graph import Graph
from fedelm.forest.binning import BEYOND, FARTHEST, Binning, Lookup
from fedelm.forest.predictor import LEAF, Trees
from fedelm.layers.forest import Forest


def forest_neurons(graph: Graph, forest: Forest, X: str) -> str:
    parts = []
    if forest.effects:
        parts.append(graph("ReduceSum", _looked_up(graph, forest.effects.levels, X), [1], keepdims=0))
    if forest.trees and forest.binning:
        parts.append(_scores(graph, forest.trees, forest.binning, X))
    return graph("MatMul", graph("Concat", *parts, axis=1), forest.mixing)


def _looked_up(graph: Graph, lookup: Lookup, X: str) -> str:
    codes = graph("Cast", graph("Gather", X, lookup.inputs, axis=1), to=TensorProto.INT32)
    return graph("Gather", lookup.table, graph("Add", codes, lookup.starts))


def _scores(graph: Graph, trees: Trees, binning: Binning, X: str) -> str:
    X = graph("Min", graph("Max", X, -FARTHEST), FARTHEST)
    parts = [graph("Gather", X, binning.inputs, axis=1)] if len(binning.inputs) else []
    if binning.directions.size:
        own = graph("Gather", X, np.arange(len(binning.directions)), axis=1)
        parts.append(graph("MatMul", own, binning.directions))
    if len(binning.lookup.inputs):
        parts.append(_looked_up(graph, binning.lookup, X))
    values, (_, depths, leaves) = graph("Concat", *parts, axis=1), trees.layout
    splits = trees.columns != LEAF
    edges = np.where(splits, binning.edges[trees.columns, trees.cuts * splits], BEYOND)
    tables = trees.children.astype(np.int32), (trees.columns * splits).astype(np.int32), edges
    children, columns, thresholds = (graph("Identity", table) for table in tables)
    roots = (trees.roots[:, None] + np.arange(trees.folds)).ravel().astype(np.int32)
    nodes = graph("Expand", roots, graph("Concat", graph("Shape", X, end=1), [len(roots)], axis=0))
    for _ in range(depths.max()):
        value = graph("GatherElements", values, graph("Gather", columns, nodes), axis=1)
        side = graph(
            "Cast", graph("Greater", value, graph("Gather", thresholds, nodes)), to=TensorProto.INT32
        )
        nodes = graph("Add", graph("Gather", children, nodes), side)
    steps = graph("Gather", trees.values, graph("Gather", leaves.astype(np.int32), nodes))
    total = graph("ReduceSum", graph("Cast", steps, to=TensorProto.DOUBLE), [1], keepdims=0)
    return graph("Div", total, float(trees.folds))
