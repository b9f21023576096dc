"""The limits on the parts of a message. Both ends apply them as they decode it, before they compute anything.

A site's memory grows with a block of rows times the inputs, and with the square of the neurons and outputs.
A few bytes can name any of these, so each has a limit of its own, beside the one on a message's size.
"""

from collections.abc import Sequence

from fedelm.errors import ProtocolError
from fedelm.features.encoding import Encoding, possible_inputs
from fedelm.layers.hidden import HiddenLayer
from fedelm.options import MAX_NEURONS
from fedelm.tables.cells.times import CLOCK_PARTS, DATE_PARTS
from fedelm.tables.expressions import MAX_DERIVED
from fedelm.tables.limits import MAX_CLASSES, MAX_COLUMNS, MAX_LEVELS
from fedelm.tables.names import canonical
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema

MAX_MESSAGE_BYTES = 2**31 - 2**20
"""Just under what gRPC and MPI can carry in one message."""
MAX_TEXT = 4_000
"""The characters in a name, a label or a fault."""
MAX_ALL_LEVELS = 2 * MAX_LEVELS
"""The levels of all categories together. Each is an input."""
MAX_TARGETS = MAX_CLASSES
MAX_CODES = 1_000
"""The values of `--missing`, each of which is tried on every column."""
MAX_EDGES = 256
MAX_COVARIANCE_INPUTS = 512
MAX_LANES = 16
"""The conversations that a site holds at once."""

SMALL, MEDIUM, LARGE = 2**15, 2**22, 2**25
"""Limits in bytes, for the messages that hold no large array."""

CODES = (0, 1, 2)
"""The values by which a number most often stands for a category."""


def check_size(name: str, size: int, limit: int = MAX_MESSAGE_BYTES) -> None:
    at_most(size, limit, f"bytes in a {name} message", "use fewer columns, or lower --neurons")


def check_network(encoding: Encoding, layer: HiddenLayer) -> None:
    check_encoding(encoding)
    at_most(layer.neurons, MAX_NEURONS, "neurons")
    sound(len(layer.weights) == len(encoding.inputs), len(layer.forest or ()) <= 2 * encoding.schema.outputs)


def check_encoding(encoding: Encoding) -> None:
    check_schema(encoding.schema)
    sound(len(encoding.inputs) <= len(possible_inputs(encoding.schema)))


def check_schema(schema: Schema) -> None:
    check_options(schema.options)
    check_texts(schema.targets, MAX_TARGETS, "targets")
    check_texts(schema.classes, MAX_CLASSES, "classes")
    check_texts(schema.negative, MAX_LEVELS, "labels of class 0")
    names = [*schema.targets, *(feature.name for feature in schema.features)]
    check_texts(names, MAX_COLUMNS, "columns")
    levels = [level for feature in schema.features for level in feature.levels]
    at_most(len(levels), MAX_ALL_LEVELS, "levels in all categories", "leave the widest out with --ignore")
    check_texts(levels, MAX_ALL_LEVELS, "levels")
    sound(len(set(map(canonical, names))) == len(names))
    if schema.task == "classification":
        sound(len(schema.targets) == 1 and len(schema.classes) >= 2)
    else:
        sound(len(schema.targets) >= 1 and not schema.classes)
    for feature in schema.features:
        parts = {*DATE_PARTS, *CLOCK_PARTS} if feature.kind == "time" else set()
        sound(len(parts.intersection(feature.parts)) == len(feature.parts))


def check_options(options: ColumnOptions) -> None:
    check_texts(options.target, MAX_TARGETS, "targets")
    check_texts(options.missing, MAX_CODES, "codes for missing cells")
    check_texts(options.positive, MAX_CLASSES, "positive labels")
    check_texts([each.name + each.written for each in options.derive], MAX_DERIVED, "derived columns")
    for names in (
        options.columns,
        options.ignore,
        options.categorical,
        options.group,
        options.accept,
        [options.weight or "", options.time or "", options.duration or ""],
    ):
        check_texts(names, MAX_COLUMNS, "columns")
    if dictionary := options.dictionary:
        check_texts([field.name for field in dictionary.fields], MAX_COLUMNS, "fields in the dictionary")
        check_texts(dictionary.missing, MAX_CODES, "codes for missing cells")
        for field in dictionary.fields:
            check_texts(field.levels, MAX_LEVELS, "levels of a field")
            check_texts(
                [*field.missing, *field.true, *field.false, field.format, field.grouping],
                MAX_CODES,
                "codes of a field",
            )


def check_texts(texts: Sequence[str], limit: int, what: str) -> None:
    at_most(len(texts), limit, what)
    at_most(max(map(len, texts), default=0), MAX_TEXT, f"characters in one of the {what}", "shorten it")


def at_most(count: int, limit: int, what: str, remedy: str = "use fewer") -> None:
    if count > limit:
        raise ProtocolError(f"There are {count:,} {what}, and the limit is {limit:,}: {remedy}.")


def sound(*conditions: bool) -> None:
    if not all(conditions):
        raise ValueError("the parts of a message do not fit together")
