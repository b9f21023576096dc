"""Computing derived columns. The one evaluator speaks in ONNX's operators, so it also builds their graph."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from fedelm.arrays import Array
from fedelm.errors import InputError
from fedelm.tables.cells.column import Cells, time_of
from fedelm.tables.cells.times import DAY
from fedelm.tables.cells.words import keys_of
from fedelm.tables.doubts import Doubt
from fedelm.tables.expressions import Derived, Expression
from fedelm.tables.names import find_column, suggest
from fedelm.tables.options import ColumnOptions
from fedelm.tables.table import Chunk, Table

_TESTS = {"Lt": "Less", "Gt": "Greater", "Eq": "Equal", "GtE": "Less", "LtE": "Greater", "NotEq": "Equal"}
_UNITS = {"days": float(DAY), "years": 365.25 * DAY}
_NUMPY = {"Sub": "subtract", "Mul": "multiply", "Div": "divide", "Pow": "power", "Min": "fmin", "Max": "fmax"}
_NUMPY["Or"] = "logical_or"
"""The operators that NumPy calls otherwise."""
FEWEST_CODED = 30


def evaluated(node: Expression, call: Callable[..., Any], read: Callable[[Expression], Any]) -> Any:
    """Doubles, with NaN for a gap. A band is its place.

    `call` applies an operator. `read` gives a column's numbers or seconds, and the truths of its labels.
    """
    kind = node.kind
    if kind == "number":
        return float(node.text)
    if kind == "text":
        if not (time := time_of(node.text)):
            raise InputError(f"--derive needs a date like '2024-06-30', and {node.text!r} is none.")
        return float(time.seconds[0])
    if not node.operands or node.operands[0].kind == "labels":
        return read(node)
    values = [evaluated(each, call, read) for each in node.operands]
    first, last = values[0], values[-1]

    def truth(test: str, *operands: Any, holds: float = 1.0) -> Any:
        return call("Where", call(test, *operands), holds, 1 - holds)

    def known(result: Any, *operands: Any) -> Any:
        gaps = [call("IsInf", result), *(call("IsNaN", each) for each in operands or values)]
        return call("Where", reduce(partial(call, "Or"), gaps), math.nan, result)

    match kind:
        case "missing":
            return truth("IsNaN", first)
        case "if":
            return known(call("Where", call("Equal", first, 0.0), last, values[1]), first)
        case "And":  # One false side settles it though the other is missing, as a true one does `or`.
            return call("Where", call("Or", *(call("Equal", each, 0.0) for each in values)), 0.0, known(1.0))
        case "Or":
            true = (call("Greater", call("Abs", each), 0.0) for each in values)
            return call("Where", call("Or", *true), 1.0, known(0.0))
        case "days" | "years":
            return call("Div", call("Sub", first, last), _UNITS[kind])
        case "band":
            passed = (truth("Less", first, edge, holds=0.0) for edge in values[1:])
            return known(reduce(partial(call, "Add"), passed), first)
    if kind in _TESTS:
        return known(truth(_TESTS[kind], first, last, holds=float(kind in ("Lt", "Gt", "Eq"))))
    return known(call(kind.title().replace("Mult", "Mul"), *values))


def with_derived(columns: Sequence[str], options: ColumnOptions) -> tuple[str, ...]:
    """The names by which a table's columns can be read."""
    return (*(name for name in columns if not options.derived(name)), *(each.name for each in options.derive))


def cells_of(chunk: Chunk, name: str, options: ColumnOptions, labelled: bool | None = None) -> Cells:
    """A derived column is computed only now, so an excluded row or an unused expression can raise nothing."""
    if derived := options.derived(name):
        values, bands = _computed(derived, chunk, replace(options, derive=())), derived.expression.bands
        column = pa.array(values, from_pandas=True)
        column = pa.array(bands).take(column.cast(pa.int64())) if bands else column
        table = replace(chunk.table, recodes={}, value_labels={})
        chunk = replace(chunk, batch=pa.record_batch({name: column}), table=table)
    return Cells(chunk, name, options.field(name), labelled)


def _computed(derived: Derived, chunk: Chunk, options: ColumnOptions) -> Array:
    table, undefined = chunk.table, np.zeros(len(chunk.batch), bool)

    def call(operator: str, *operands: Any) -> Any:
        result = getattr(np, _NUMPY.get(operator, operator.lower()))(*operands)
        if operator != "Where":
            undefined[:] |= reduce(np.logical_and, map(np.isfinite, operands), ~np.isfinite(result))
        return result

    def read(node: Expression) -> Array:
        leaf = node.operands[0] if node.operands else node
        if not (name := find_column(leaf.text, table.columns)):
            raise InputError(
                f"{table.name} has no column {leaf.text!r}, from which {derived.name!r} is derived.",
                detail=suggest(leaf.text, table.columns),  # The site's rules may hide those names.
            )
        cells = Cells(chunk, name, options.field(name), node.kind == "is" or None)
        if node.kind == "missing":
            return np.where(cells.present, 0.0, 1.0)
        if node.kind == "is":
            _check_labels(derived, leaf, cells, table)
            return cells.spread(cells.among((node.operands[1].text,)))
        if node.kind == "dates":
            times = cells.sure_moments()
            cells.refuse(np.isnan(times.seconds) & cells.present, "a date")
            return np.asarray(times.seconds)
        if cells.plain is None and not np.isnan(cells.times().seconds).all():
            raise table.error(f"column {name!r} holds dates, so --derive needs days(END - START).")
        return cells.numbers()

    with np.errstate(all="ignore"):
        values = np.asarray(evaluated(derived.expression, call, read))
    if (wrong := undefined & np.isnan(values)).any():
        place = chunk.fault(int(wrong.argmax()), chunk.batch.schema.names[0], "")
        table.account.doubts[f"expression of {derived.name}"] = Doubt(
            derived.name,
            f"{table.name}, column {derived.name!r}: some rows have no result, as when dividing by 0, and "
            "would count as missing. Correct them, name the cause with --missing, or write A if TEST else B.",
            f"One such is data row {place.row + 1:,}.",
        )
    return values


def _check_labels(derived: Derived, column: Expression, cells: Cells, table: Table) -> None:
    """`sex == 'F'` is false all through a table that writes female and male."""
    tests = (node.operands for node in derived.expression.nodes() if node.kind == "is")
    named = tuple(label.text for leaf, label in tests if leaf == column)
    topic, account = f"labels of {column.text} in {derived.name}", table.account
    seen = account.labels.setdefault(topic, set())
    seen.update(key for key, _, rows in cells.labels() if rows and len(seen) < 3)
    if len(seen) != 2 or seen & {*keys_of(named, cells.field)}:
        account.doubts.pop(topic, None)
    elif cells.present.sum() >= FEWEST_CODED:
        problem = f"column {column.text!r} has two labels, and {derived.name!r} tests for neither"
        remedy = "Match them with --recode, or name each spelling: COL in ('F', 'female')."
        account.doubts[topic] = Doubt(derived.name, f"{table.name}: {problem}. {remedy}")
