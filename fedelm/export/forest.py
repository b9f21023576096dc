"""The forest in ONNX, with core operators only: all rows go down all trees at once, a level at a time."""

import numpy as np
from onnx import TensorProto

from fedelm.export.graph import Value
from fedelm.forest.binning import BEYOND, FARTHEST, Binning, Lookup
from fedelm.forest.predictor import LEAF, Trees
from fedelm.layers.forest import Forest


def forest_neurons(forest: Forest, X: Value) -> Value:
    parts = [_looked_up(forest.effects.levels, X)("ReduceSum", [1], keepdims=0)] if forest.effects else []
    if forest.trees and forest.binning:
        parts.append(_scores(forest.trees, forest.binning, X.at_least(-FARTHEST).at_most(FARTHEST)))
    return X.graph("Concat", *parts, axis=1) @ forest.mixing


def _looked_up(lookup: Lookup, X: Value) -> Value:
    codes = X("Gather", lookup.inputs, axis=1).cast(TensorProto.INT32)
    return X.graph("Gather", lookup.table, codes + lookup.starts)


def _scores(trees: Trees, binning: Binning, X: Value) -> Value:
    parts = [X("Gather", binning.inputs, axis=1)] if len(binning.inputs) else []
    if binning.directions.size:
        parts.append(X("Gather", np.arange(len(binning.directions)), axis=1) @ binning.directions)
    if len(binning.lookup.inputs):
        parts.append(_looked_up(binning.lookup, X))
    graph, splits, (_, depths, leaves) = X.graph, trees.columns != LEAF, trees.layout
    edges = np.where(splits, binning.edges[trees.columns, trees.cuts * splits], BEYOND)
    tables = trees.children.astype(np.int32), (trees.columns * splits).astype(np.int32), edges
    children, columns, thresholds = (graph("Identity", table) for table in tables)
    roots = trees.all_roots.ravel().astype(np.int32)
    nodes = graph("Expand", roots, X("Shape", end=1)("Concat", [len(roots)], axis=0))
    values = graph("Concat", *parts, axis=1)
    for _ in range(depths.max()):
        sides = values("GatherElements", columns("Gather", nodes), axis=1) > thresholds("Gather", nodes)
        nodes = children("Gather", nodes) + sides.cast(TensorProto.INT32)
    steps = graph("Gather", trees.values, graph("Gather", leaves.astype(np.int32), nodes))
    return steps.cast()("ReduceSum", [1], keepdims=0) / float(trees.folds)
