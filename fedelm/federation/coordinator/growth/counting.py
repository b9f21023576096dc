"""Counting the people whom a layer's rules set apart, before anything is summed through them.

A rule's sums are exact, so none may rest on a few people, alone or less those of a class or another rule.
Its sums are also taken without each fold, and those that have it in a fold may be few, however many have it.
"""

from dataclasses import replace
from typing import TypeVar, cast

import numpy as np

from fedelm.arrays import Array, Mask, Whole
from fedelm.features.encoding import Encoding, whole_categories
from fedelm.federation.coordinator.problems import Run
from fedelm.federation.coordinator.study.suppression import small
from fedelm.federation.protocol.growth import CountRules, RuleCounts
from fedelm.federation.protocol.rounds import Rare
from fedelm.forest.splitting import FEWEST_ROWS
from fedelm.layers.hidden import HiddenLayer
from fedelm.layers.rules import SHARP, Rules
from fedelm.optim.folds import Folds

BESIDE = 1e-4
"""A step that tells a column's usual value from the others lies so many spreads beside it."""

Weights = TypeVar("Weights", bound=Array | None)


class Census:
    """It remembers its last count, which holds for any part of that layer."""

    def __init__(self, run: Run) -> None:
        self._run, self._known = run, set[tuple[Folds, bool, bytes]]()
        self.rare: Rare | None = None

    def thick(self, layer: HiddenLayer, folds: Folds, Z: Weights) -> tuple[HiddenLayer, Weights]:
        """The layer without the rules that would show someone, and its weights."""
        if not self._run.federation.guarded or _keys(layer, folds) <= self._known:
            return layer, Z
        assert layer.rules is not None
        request, counts = self._counted(layer.rules, layer, folds)
        if (thin := _few(counts.slopes)).any():
            request, counts = self._counted(_sharpened(layer.rules, request.ends, thin), layer, folds)
        training, left_out = (np.tensordot(parts, counts.off, 1) for parts in (folds.trains, ~folds.trains))
        kept = apart(~_few(np.vstack(list(training))), counts.apart, request.most)
        ends, rules = np.nonzero(_few(left_out) & kept)
        named = len(request.encoding.schema.classes)
        classes = np.flatnonzero(_few(~folds.trains @ counts.classes[:, :named]))
        rare = Rare(request.rules[rules], request.ends[ends, rules], tuple(classes.tolist()))
        self.rare = rare if len(rules) or len(classes) else None
        kept = np.append(np.ones(layer.first_rule, bool), kept)
        if thin.any() or not kept.all():
            layer = replace(layer, rules=request.rules).keeping(kept)
        self._known = _keys(layer, folds)
        return layer, Z if Z is None else cast(Weights, Z[np.append(True, kept)])

    def _counted(self, rules: Rules, layer: HiddenLayer, folds: Folds) -> tuple[CountRules, RuleCounts]:
        statistics, places = self._run.statistics, rules.conditions[:, 0, 0].astype(np.intp)
        encoding = statistics.encoding
        # A number is centred on its median. In a sparse column, that is what most rows have.
        usual = rules(np.zeros((1, len(layer.weights))))[0]
        sparse = (statistics.sparse & statistics.numbers)[places] & (usual > 0) & (usual < rules.gains)
        ends = np.where(sparse, usual, [0 * usual, rules.gains])
        gaps = np.where(
            statistics.numbers, 0, commonest(encoding) - [item.centre for item in encoding.inputs]
        )
        request = CountRules(encoding, rules, gaps, ends, folds, FEWEST_ROWS, _is_lone(layer))
        return request, self._run.federation.total(request)


def commonest(encoding: Encoding) -> Array:
    """1 for the commonest level of each whole category. Gaps count as it, so the levels add up to 1."""
    marked = np.zeros(len(encoding.inputs))
    for column in whole_categories(encoding):
        shares = [item.mean * ((item.role, item.column) == ("level", column)) for item in encoding.inputs]
        marked[np.argmax(shares)] = 1
    return marked


def apart(kept: Mask, distances: Array, least: int) -> Mask:
    """Less each rule that differs from an earlier one, or from its opposite, in only a few people."""
    close, kept = (distances > 0) & (distances < least), kept.copy()
    close |= close.T
    for at in np.flatnonzero(close.any(axis=1)):
        kept[at + 1 :] &= ~(close[at, at + 1 :] & kept[at])
    return kept


def _few(people: Whole) -> Mask:
    return np.asarray(small(people).any(axis=0))


def _sharpened(rules: Rules, ends: Array, which: Mask) -> Rules:
    """Those ramps as steps, whose sums are counts and hold nobody's value."""
    conditions, (_, starts, stops) = rules.conditions.copy(), rules.conditions[:, 0].T
    middles = (starts + stops) / 2
    points = np.where(ends[0] == ends[1], np.copysign(BESIDE, middles), middles)
    conditions[which, 0, 1:] = points[which, None] + [0, SHARP]
    return Rules(conditions, np.where(which, np.minimum(rules.gains, 1), rules.gains))


def _is_lone(layer: HiddenLayer) -> bool:
    return bool(layer.forest and layer.forest.is_lone)


def _keys(layer: HiddenLayer, folds: Folds) -> set[tuple[Folds, bool, bytes]]:
    assert layer.rules is not None
    return {(folds, _is_lone(layer), each.tobytes()) for each in (np.empty(0), *layer.rules.conditions)}
