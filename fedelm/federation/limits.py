"""The limits on a message. Both ends apply them as they decode it, before they compute anything.

A site's memory grows with a block of rows times the inputs, and with the square of the neurons and outputs.
A few bytes can name any of these, so each has a limit of its own, beside the one on a message's size.
"""

from collections.abc import Sequence

from fedelm.errors import ProtocolError
from fedelm.federation import messages as m
from fedelm.federation.masking import KEY_BYTES
from fedelm.hidden import HiddenLayer
from fedelm.options import MAX_NEURONS, MAX_SITES, MAX_WINDOW
from fedelm.tables.description import Description
from fedelm.tables.encoding import Encoding, possible_inputs
from fedelm.tables.limits import MAX_CLASSES, MAX_COLUMNS, MAX_LEVELS
from fedelm.tables.names import fold
from fedelm.tables.options import ColumnOptions
from fedelm.tables.schema import Schema
from fedelm.tables.times import CLOCK_PARTS, DATE_PARTS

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
MAX_AXES = 3
MAX_EMPTY_SIZE = 2**20
"""What the other axes of an empty array may multiply to. No bytes back them, yet they can size a reply."""

_MAX_BYTES: dict[type, int] = {
    **dict.fromkeys((m.Hello, m.Greeting, m.Done, m.Fault, m.Poll), 2**15),
    **dict.fromkeys((m.Peers, m.Describe), 2**22),
    **dict.fromkeys((Description, m.SumColumns, m.SumDeviations, m.CountTargets), 2**25),
}


def check_size(kind: type, size: int) -> None:
    limit = _MAX_BYTES.get(kind, MAX_MESSAGE_BYTES)
    _at_most(size, limit, f"bytes in a {kind.__name__} message", "use fewer columns, or lower --neurons")


def check(message: m.Request | m.Reply) -> None:
    match message:
        case m.Greeting():
            _sound(len(message.public_key) == KEY_BYTES)
        case m.Peers(names, keys):
            _check_texts(names, MAX_SITES, "sites")
            _sound(len(set(names)) == len(names) and len(keys) in (0, len(names)))
        case m.Fault(_, text):
            _sound(len(text) <= MAX_TEXT and text.isprintable())
        case m.Describe(columns):
            _check_options(columns)
        case Description(columns):
            _check_texts([column.name for column in columns], MAX_COLUMNS, "columns")
            for column in columns:
                _check_texts(column.levels, MAX_LEVELS, "levels in a column")
        case m.SumColumns(schema):
            _check_schema(schema)
        case m.CountTargets(edges):
            _sound(edges.ndim == 2)
            _at_most(edges.shape[1], MAX_EDGES, "edges in a histogram")
        case m.CountCases(classes):
            _sound(2 <= classes <= MAX_CLASSES)
        case m.SumClasses(encoding, groups):
            _check_encoding(encoding)
            _sound(len(groups) == len(encoding.schema.classes) > 0)
            _sound(all(0 <= group < len(groups) for group in groups))
        case m.Prepare():
            _check_network(message.encoding, message.layer)
            if message.reveal == "moments":
                _at_most(len(message.layer.weights), m.MAX_COVARIANCE_INPUTS, "inputs in a covariance")
        case m.Start() | m.Step() | m.Validate():
            _sound(message.Z.ndim == 3)
        case m.Calibrate():
            _sound(message.Z.ndim == 3 and 1 <= message.targets <= MAX_TARGETS)
            _at_most(message.layer.neurons, MAX_NEURONS, "neurons")
        case m.Score(model) | m.Deliver(model):
            _check_network(model.encoding, model.layer)
        case m.Poll():
            _sound(len(message.stream) == m.STREAM_BYTES and message.number >= 0)
            _sound(1 <= message.sites <= MAX_SITES and message.every >= 1)
        case m.Fold():
            check(message.prepare)
            if message.previous:
                _check_network(message.previous.encoding, message.previous.layer)
            _sound(len(message.stream) == m.STREAM_BYTES and message.ranges.ndim == 2)
            _sound(0 <= message.holdout < 1 and 0 < message.forget <= 1 and 1 <= message.window <= MAX_WINDOW)


def _check_network(encoding: Encoding, layer: HiddenLayer) -> None:
    _check_encoding(encoding)
    _at_most(layer.neurons, MAX_NEURONS, "neurons")
    _sound(len(layer.weights) == len(encoding.inputs))


def _check_encoding(encoding: Encoding) -> None:
    _check_schema(encoding.schema)
    _sound(len(encoding.inputs) <= len(possible_inputs(encoding.schema)))


def _check_schema(schema: Schema) -> None:
    _check_options(schema.options)
    _check_texts(schema.targets, MAX_TARGETS, "targets")
    _check_texts(schema.classes, MAX_CLASSES, "classes")
    names = [*schema.targets, *(feature.name for feature in schema.features)]
    _check_texts(names, MAX_COLUMNS, "columns")
    levels = [level for feature in schema.features for level in feature.levels]
    _at_most(len(levels), MAX_ALL_LEVELS, "levels in all categories", "leave the widest out with --ignore")
    _check_texts(levels, MAX_ALL_LEVELS, "levels")
    _sound(len(set(map(fold, names))) == len(names))
    if schema.task == "classification":
        _sound(len(schema.targets) == 1 and len(schema.classes) >= 2)
    else:
        _sound(len(schema.targets) >= 1 and not schema.classes)
    for feature in schema.features:
        parts = {*DATE_PARTS, *CLOCK_PARTS} if feature.kind == "time" else set()
        _sound(len(parts.intersection(feature.parts)) == len(feature.parts))


def _check_options(options: ColumnOptions) -> None:
    _check_texts(options.target, MAX_TARGETS, "targets")
    _check_texts(options.missing, MAX_CODES, "codes for missing cells")
    _check_texts(options.positive, MAX_CLASSES, "positive labels")
    for names in (options.ignore, options.categorical, options.group, [options.weight or ""]):
        _check_texts(names, MAX_COLUMNS, "columns")


def _check_texts(texts: Sequence[str], limit: int, what: str) -> None:
    _at_most(len(texts), limit, what)
    _at_most(max(map(len, texts), default=0), MAX_TEXT, f"characters in one of the {what}", "shorten it")


def _at_most(count: int, limit: int, what: str, remedy: str = "use fewer") -> None:
    if count > limit:
        raise ProtocolError(f"There are {count:,} {what}, and the limit is {limit:,}: {remedy}.")


def _sound(condition: bool) -> None:
    if not condition:
        raise ValueError("the parts of a message do not fit together")
