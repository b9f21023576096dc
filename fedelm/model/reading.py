"""A grown layer's rules in words, in the columns' own units."""

import math

import numpy as np

from fedelm.arrays import Array
from fedelm.features.encoding import Input, label_of
from fedelm.layers.rules import NO_INPUT, SHARP
from fedelm.model.network import Model
from fedelm.tables.schema import Schema


def rules_in_words(model: Model) -> list[tuple[str, Array]]:
    """Each rule, with what it adds to each output where it holds. A column alone adds that much per unit."""
    rules, encoding = model.layer.rules, model.encoding
    if not rules:
        return []
    effects = model.weights[model.layer.first_rule :] * rules.gains[:, None] * encoding.target_spreads
    described = []
    for conditions, effect in zip(rules.conditions, effects, strict=True):
        ramps = [
            (encoding.inputs[int(place)], start, end) for place, start, end in conditions if place != NO_INPUT
        ]
        item, start, end = ramps[0]
        if _is_whole_column(model, conditions):
            ends = " to ".join(_number(item.centre + item.spread * x, item.spread) for x in (start, end))
            name = label_of(encoding.schema, item)[0]
            described.append((f"{name} (per unit, from {ends})", effect / (item.spread * (end - start))))
        else:
            parts = dict.fromkeys(_condition(encoding.schema, *ramp) for ramp in ramps)
            described.append((" and ".join(parts), effect))
    return described


def _is_whole_column(model: Model, conditions: Array) -> bool:
    """Whether it is one ramp that spans its input's warp, which is a line through more than two points."""
    place, start, end = conditions[0]
    assert model.layer.warp is not None
    points = model.layer.warp[int(place), :, 0]
    numeric = model.encoding.inputs[int(place)].role == "number" and len(np.unique(points)) > 2
    return bool(conditions[1, 0] == NO_INPUT and numeric and (start, end) == (points[0], points[-1]))


def _condition(schema: Schema, item: Input, start: float, end: float) -> str:
    name, level = label_of(schema, item)
    if item.role.endswith("missing"):
        return f"{name} is {'missing' if end > start else 'given'}"
    if level is not None:
        return f"{name} {'=' if end > start else '!='} {level}"
    if abs(end - start) < 2 * SHARP:
        edge = _number(item.centre + item.spread * start, item.spread / 1e4)
        return f"{name} {'>' if end > start else '<='} {edge}"
    middle = _number(item.centre + item.spread * (start + end) / 2, item.spread * abs(end - start))
    return f"{name} {'>' if end > start else '<'} {middle}"


def _number(value: float, width: float) -> str:
    """To a tenth of the width, or finer."""
    return f"{round(value, 1 - math.floor(math.log10(width * (1 + 1e-9)))) + 0.0:.12g}"
