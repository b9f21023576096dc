"""The encoding in ONNX: from raw columns to X, as `tables.parsing` and `tables.encoding` compute it."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np
from onnx import TensorProto

from fedelm.errors import require
from fedelm.export.graph import Graph
from fedelm.features.encoding import Encoding, Input
from fedelm.tables.cells.times import CYCLES, DAY, YEAR
from fedelm.tables.cells.words import SPACE, given, missing_words
from fedelm.tables.derived import evaluated
from fedelm.tables.dictionary import Field
from fedelm.tables.expressions import Expression
from fedelm.tables.names import find_column
from fedelm.tables.schema import Feature, Schema

_DECIMAL = re.compile(r"(-?)(\d+)(?:\.(\d+))?")
_TRUTHS = {"0": "false", "1": "true"}


def raw_columns(schema: Schema) -> dict[str, int]:
    """The graph's inputs, with their types. A derived column is computed from them."""
    options, found = schema.options, dict[str, int]()
    derived = [each for feature in schema.features if (each := options.derived(feature.name))]
    reading, nodes = ("column", "dates", "is"), (node for each in derived for node in each.expression.nodes())
    wanted = [(x.name, x.kind == "category") for x in schema.features if not options.derived(x.name)]
    wanted += [((*x.operands, x)[0].text, x.kind == "is") for x in nodes if x.kind in reading]
    tested = [name for each in derived for name in each.sources]
    for name, text in wanted:
        kind = TensorProto.STRING if text else TensorProto.DOUBLE
        require(
            found.setdefault(find_column(name, found) or name, kind) == kind,
            f"An ONNX input has one type, and the model reads {name!r} both as labels and as numbers.",
        )
    # Any column can be given as text, if the model only asks whether it is missing.
    return found | {name: TensorProto.STRING for name in tested if not find_column(name, found)}


def _column(graph: Graph, feature: Feature, schema: Schema) -> str:
    """The value that holds the feature's cells: text for a category, and otherwise doubles."""
    if not (derived := schema.options.derived(feature.name)):
        return feature.name

    types = raw_columns(schema)

    def read(node: Expression) -> str:
        name = str(find_column((*node.operands, node)[0].text, types))
        field = replace(schema.options, derive=()).field(name)
        if types[name] == TensorProto.DOUBLE:
            numbers = _without_codes(graph, name, field)
            return _indicator(graph, graph("IsNaN", numbers)) if node.kind == "missing" else numbers
        absent = _is_among(graph, name, missing_words(field), field)
        if node.kind == "missing":
            return _indicator(graph, absent)
        equal = _is_among(graph, name, [node.operands[1].text], field)
        return graph("Where", absent, math.nan, _indicator(graph, equal))

    values = evaluated(derived.expression, graph, read)
    if bands := derived.expression.bands:
        places = graph("Where", graph("IsNaN", values), float(len(bands)), values)
        return graph("Gather", np.array([*bands, ""], object), graph("Cast", places, to=TensorProto.INT64))
    return graph("Cast", values, to=TensorProto.STRING) if feature.kind == "category" else str(values)


def features(graph: Graph, encoding: Encoding) -> str:
    """X: rows x inputs."""
    schema = encoding.schema
    cells = {item.name: _column(graph, item, schema) for item in schema.features}
    numbers = [
        value
        for item in schema.features
        for value in _numbers(graph, item, cells[item.name], schema.options.field(item.name))
    ]
    fields = [schema.options.field(item.name) for item in schema.categories]
    absent = [
        _is_among(graph, cells[item.name], missing_words(field), field)
        for item, field in zip(schema.categories, fields, strict=True)
    ]

    @cache
    def has_level(column: int, level: int) -> str:
        """One pattern for all named levels can be too large to compile, so "other" is what they leave."""
        feature = schema.categories[column]
        if level < len(feature.levels):
            return _indicator(
                graph, _is_among(graph, cells[feature.name], [feature.levels[level]], fields[column])
            )
        named = (has_level(column, each) for each in range(level))
        return graph("Sub", 1.0, graph("Max", _indicator(graph, absent[column]), *named))

    def raw(item: Input) -> str:
        match item.role:
            case "number" if (limit := item.limit) is not None:
                return graph(
                    "Where", graph("Greater", numbers[item.column], limit), limit, numbers[item.column]
                )
            case "number":
                return numbers[item.column]
            case "number missing":
                return _indicator(graph, graph("IsNaN", numbers[item.column]))
            case "level":
                return graph("Where", absent[item.column], math.nan, has_level(item.column, item.level))
            case "code":
                codes = (graph("Mul", has_level(item.column, at), at + 1.0) for at in range(item.level))
                return graph("Where", absent[item.column], 0.0, graph("Max", *codes))
            case "level missing":
                return _indicator(graph, absent[item.column])

    def known(item: Input) -> str:
        if item.of_numbers or item.column not in encoding.closed:
            return raw(item)
        other = has_level(item.column, len(schema.categories[item.column].levels))
        return graph("Where", graph("Greater", other, 0.5), math.nan, raw(item))

    X = graph("Concat", *(graph("Unsqueeze", known(item), [1]) for item in encoding.inputs), axis=1)
    means, centres, spreads = np.array([(item.mean, item.centre, item.spread) for item in encoding.inputs]).T
    return graph("Div", graph("Sub", graph("Where", graph("IsNaN", X), means, X), centres), spreads)


def _numbers(graph: Graph, feature: Feature, cells: str, field: Field) -> Iterator[str]:
    """The feature's columns of `Rows.numbers`."""
    if feature.kind == "number":
        yield _without_codes(graph, cells, field)
    for part in feature.parts:
        yield _calendar(graph, cells, part)


def _without_codes(graph: Graph, cells: str, field: Field) -> str:
    """The graph takes a boolean as 0 or 1, whatever codes a file has for it."""
    codes = () if field.true or field.false else field.missing
    coded = [graph("Equal", cells, code) for code in given(codes).numbers if not math.isnan(code)]
    return reduce(lambda values, found: graph("Where", found, math.nan, values), coded, cells)


def _calendar(graph: Graph, seconds: str, part: str) -> str:
    if part == "year":
        return graph("Add", graph("Div", seconds, YEAR), 1970.0)
    cycle, wave = part.split()
    if cycle != "hour":
        seconds = graph("Mul", graph("Floor", graph("Div", seconds, DAY)), DAY)
    angle = graph("Mul", seconds, 2 * math.pi / CYCLES[cycle])
    return graph("Sin", angle) if wave == "sine" else cosine(graph, angle)


def cosine(graph: Graph, angle: str) -> str:
    """Through the sine, which more runtimes have in double precision."""
    return graph("Sin", graph("Add", angle, math.pi / 2))


def _is_among(graph: Graph, column: str, labels: Sequence[str], field: Field) -> str:
    words = given(tuple(labels), field)
    # RE2 folds case letter by letter, and so would not match "İ" with its lower-case form.
    texts = [*words.texts.to_pylist(), *words.lower.to_pylist(), *words.keys.to_pylist()]
    texts = words.texts.to_pylist() if words.cased else texts
    spellings = dict.fromkeys(pattern for text in texts for pattern in _spellings(text, words.literal))
    flags = "" if words.cased else "(?i)"
    return graph("RegexFullMatch", column, pattern=f"{flags}{SPACE}*(?:{'|'.join(spellings)}){SPACE}*")


def _spellings(text: str, literal: bool) -> Iterator[str]:
    """RE2 patterns for a label, with any spacing and either form of accents, and for `1.0` beside `1`."""
    for spelled in unicodedata.normalize("NFC", text), unicodedata.normalize("NFD", text):
        yield f"{SPACE}+".join("".join(map(_literal, word)) for word in spelled.split(" "))
    if literal:
        return
    if number := _DECIMAL.fullmatch(text):
        sign, whole, fraction = number.groups()
        before = f"0*{whole.lstrip('0')}" if fraction else f"0*{whole}"
        yield (sign or r"\+?") + before + (rf"\.{fraction}0*" if fraction else r"(?:\.0*)?")
    if text in _TRUTHS:
        yield _TRUTHS[text]


def _literal(letter: str) -> str:
    return letter if letter.isalnum() else f"\\x{{{ord(letter):x}}}"


def _indicator(graph: Graph, truth: str) -> str:
    return graph("Cast", truth, to=TensorProto.DOUBLE)
