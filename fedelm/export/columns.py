"""The encoding in ONNX: from raw columns to X, as `tables.columns` and `features.encoding` compute it."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, reduce

import numpy as np
from onnx import TensorProto

from fedelm.errors import require
from fedelm.export.graph import Graph, Value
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


def _column(graph: Graph, feature: Feature, schema: Schema) -> Value:
    """The feature's cells: text for a category, and otherwise doubles."""
    if not (derived := schema.options.derived(feature.name)):
        return Value(graph, feature.name)

    types = raw_columns(schema)

    def read(node: Expression) -> Value:
        name = str(find_column((*node.operands, node)[0].text, types))
        cells, field = Value(graph, name), replace(schema.options, derive=()).field(name)
        if types[name] == TensorProto.DOUBLE:
            numbers = _without_codes(cells, field)
            return numbers("IsNaN").cast() if node.kind == "missing" else numbers
        absent = _is_among(cells, missing_words(field), field)
        if node.kind == "missing":
            return absent.cast()
        return _is_among(cells, [node.operands[1].text], field).cast().where(absent)

    values: Value = evaluated(derived.expression, graph, read)
    if bands := derived.expression.bands:
        places = values.where(values("IsNaN"), float(len(bands))).cast(TensorProto.INT64)
        return graph("Gather", np.array([*bands, ""], object), places)
    return values.cast(TensorProto.STRING) if feature.kind == "category" else values


def features(graph: Graph, encoding: Encoding) -> Value:
    """X: rows x inputs."""
    schema, numbers = encoding.schema, list[Value]()
    categories: list[tuple[Value, Field, tuple[str, ...], Value]] = []
    for feature in schema.features:
        cells, field = _column(graph, feature, schema), schema.options.field(feature.name)
        if feature.kind == "category":
            categories.append((cells, field, feature.levels, _is_among(cells, missing_words(field), field)))
        numbers += [_without_codes(cells, field)] if feature.kind == "number" else []
        numbers += (_calendar(cells, part) for part in feature.parts)

    @cache
    def has_level(column: int, level: int) -> Value:
        """One pattern for all named levels can be too large to compile, so "other" is what they leave."""
        cells, field, levels, absent = categories[column]
        if level < len(levels):
            return _is_among(cells, [levels[level]], field).cast()
        return graph("Sub", 1.0, absent.cast()("Max", *(has_level(column, each) for each in range(level))))

    def raw(item: Input) -> Value:
        if item.of_numbers:
            value = numbers[item.column]
            if item.role == "number missing":
                return value("IsNaN").cast()
            return value if item.limit is None else value.where(value > item.limit, item.limit)
        *_, levels, absent = categories[column := item.column]
        if item.role == "code":
            codes = (has_level(column, at) * (at + 1.0) for at in range(item.level))
            value = graph("Max", *codes).where(absent, 0.0)
        else:
            value = has_level(column, item.level).where(absent) if item.role == "level" else absent.cast()
        return value.where(has_level(column, len(levels)) > 0.5) if column in encoding.closed else value

    X = graph("Concat", *(raw(item)("Unsqueeze", [1]) for item in encoding.inputs), axis=1)
    means, centres, spreads = np.array([(item.mean, item.centre, item.spread) for item in encoding.inputs]).T
    standardised: Value = (X.where(X("IsNaN"), means) - centres) / spreads
    return standardised


def _without_codes(cells: Value, field: Field) -> Value:
    """The graph takes a boolean as 0 or 1, whatever codes a file has for it."""
    codes = given(() if field.true or field.false else field.missing).numbers
    return reduce(Value.where, (cells("Equal", code) for code in codes if not math.isnan(code)), cells)


def _calendar(seconds: Value, part: str) -> Value:
    if part == "year":
        return seconds / YEAR + 1970.0
    cycle, wave = part.split()
    angle = (seconds if cycle == "hour" else (seconds / DAY)("Floor") * DAY) * (2 * math.pi / CYCLES[cycle])
    return angle("Sin") if wave == "sine" else cosine(angle)


def cosine(angle: Value) -> Value:
    """Through the sine, which more runtimes have in double precision."""
    return (angle + math.pi / 2)("Sin")


def _is_among(cells: Value, labels: Sequence[str], field: Field) -> Value:
    words = given(tuple(labels), field)
    # RE2 folds case letter by letter, and so would not match "İ" with its lower-case form.
    texts = [*words.texts.to_pylist(), *words.lower.to_pylist(), *words.keys.to_pylist()]
    texts = words.texts.to_pylist() if words.cased else texts
    spellings = dict.fromkeys(pattern for text in texts for pattern in _spellings(text, words.literal))
    flags = "" if words.cased else "(?i)"
    return cells("RegexFullMatch", pattern=f"{flags}{SPACE}*(?:{'|'.join(spellings)}){SPACE}*")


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
