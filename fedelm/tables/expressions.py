"""A derived column, as `--derive` gives it: a small typed tree. Its text is parsed, and never run."""

import ast
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice, pairwise

from fedelm.errors import InputError, require
from fedelm.tables.names import canonical

MAX_DERIVED, MAX_NODES, MAX_CHARACTERS = 50, 200, 1000

_BINARY = ("Add", "Sub", "Mult", "Div", "Pow", "And", "Or", "Lt", "LtE", "Gt", "GtE", "Eq", "NotEq")
_FUNCTIONS = {**dict.fromkeys(("abs", "exp", "floor", "log", "missing", "sqrt"), 1), "min": 2, "max": 2}
_OPERANDS = {**dict.fromkeys(_BINARY, 2), **_FUNCTIONS, "if": 3}
"""The operations on numbers, by how many they take. A truth is the number 0 or 1."""
_COLUMNS = ("column", "labels", "dates")
"""The leaves that name a column, by what they read there."""
_PIECES = re.compile(r""""[^"]*"|'[^']*'|`([^`]+)`|\^""")
_FORMS = (
    "Use numbers, columns (`in backticks` if need be), + - * / **, comparisons, and, or, not, A if TEST else "
    f"B, {', '.join(_FUNCTIONS)}, band(X, 18, 65), days(END - START) and years(END - START)."
)


@dataclass(frozen=True)
class Expression:
    kind: str
    operands: tuple["Expression", ...] = ()
    text: str = ""
    """Of a leaf: a column's name, a number, a label or a date."""

    def nodes(self) -> Iterator["Expression"]:
        yield self
        for operand in self.operands:
            yield from operand.nodes()

    @property
    def is_number(self) -> bool:
        """Whether it is well formed, and yields a number."""
        kinds = [operand.kind for operand in self.operands]
        match self.kind:
            case "column":
                return not kinds
            case "number":
                return not kinds and bool(re.fullmatch(r"-?\d+(\.\d+)?(e[+-]\d+)?|nan", self.text))
            case "is":
                return kinds == ["labels", "text"]
            case "missing" if kinds == ["labels"]:
                return True
            case "days" | "years":
                return len(kinds) == 2 and "dates" in kinds and {*kinds} <= {"dates", "text"}
        return len(kinds) == _OPERANDS.get(self.kind) and all(each.is_number for each in self.operands)

    @property
    def bands(self) -> tuple[str, ...]:
        """Their labels, if it is well formed and yields those."""
        edges = [each.text for each in self.operands[1:] if each.kind == "number"]
        if self.kind != "band" or not 0 < len(edges) == len(self.operands) - 1:
            return ()
        numbers = all(each.is_number for each in self.operands)
        if not numbers or edges != sorted({*edges} - {"nan"}, key=float):
            return ()
        between = (f"{low} to under {high}" for low, high in pairwise(edges))
        return (f"under {edges[0]}", *between, f"{edges[-1]} or more")


@dataclass(frozen=True)
class Derived:
    """It takes the place of any column of its name. Its leaves name only a table's own columns."""

    name: str
    expression: Expression
    written: str
    """It is only ever shown."""

    def __post_init__(self) -> None:
        """A site checks each tree that it is sent, as it is decoded."""
        where, nodes = f"--derive {self.name[:40]!r}", list(islice(self.expression.nodes(), MAX_NODES + 1))
        require(len(nodes) <= MAX_NODES, f"{where} is too large: the limit is {MAX_NODES} terms.")
        require(
            self.expression.is_number or self.expression.bands,
            f"{where} has a part that does not fit. Check each function's arguments: a band has rising "
            "edges and comes last, a label only follows `COL ==`, and dates go in days(END - START).",
        )
        require(self.sources, f"{where} uses no column, so it would be the same in every row.")

    @property
    def sources(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.text for each in self.expression.nodes() if each.kind in _COLUMNS))


def read_derived(given: object) -> tuple[Derived, ...]:
    """From `--derive`. An expression may use the columns that earlier ones derived."""
    items, found = list(given) if isinstance(given, list | tuple) else [given], dict[str, Derived]()
    require(len(items) <= MAX_DERIVED, f"--derive takes at most {MAX_DERIVED} columns: use fewer.")
    for item in items:
        derived = item if isinstance(item, Derived) else _read(str(item), found)
        require(canonical(derived.name) not in found, f"--derive names {derived.name!r} twice: rename one.")
        found[canonical(derived.name)] = derived
    return tuple(found.values())


def _read(text: str, earlier: dict[str, Derived]) -> Derived:
    name, _, written = map(str.strip, text.partition("="))
    require(len(text) <= MAX_CHARACTERS, f"--derive {name[:40]!r} has over {MAX_CHARACTERS:,} characters.")
    require(
        re.fullmatch(r"[^<>!]+", name) and written,
        f"--derive cannot read {text!r}: write NAME=EXPRESSION, like 'bmi=weight/height**2'.",
    )
    # Python has no backticks, and its ^ is no power.
    source = _PIECES.sub(lambda m: f"_({m[1]!r})" if m[1] else "**" if m[0] == "^" else m[0], written)
    try:
        tree = _tree(ast.parse(source, mode="eval").body, earlier)
    except (SyntaxError, ValueError, RecursionError, OverflowError):
        raise InputError(f"--derive cannot read {text!r}. {_FORMS}") from None
    return Derived(name.strip("`"), tree, f"{name} = {written}")


def _tree(node: ast.expr, earlier: dict[str, Derived]) -> Expression:
    def of(kind: str, *operands: ast.expr) -> Expression:
        return Expression(kind, tuple(_tree(each, earlier) for each in operands))

    match node:
        case ast.Name(name) | ast.Call(ast.Name("_"), [ast.Constant(str(name))], []):
            known = earlier.get(canonical(name))
            return known.expression if known else Expression("column", text=name)
        case ast.Constant(str(text)):
            return Expression("text", text=text)
        case ast.Constant(int() | float() | None as value):
            number = math.nan if value is None else float(value)
            return Expression("number", text=repr(number).removesuffix(".0"))
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
            return _tree(ast.Constant(-value), earlier)
        case ast.UnaryOp(ast.USub(), operand):
            return of("Sub", ast.Constant(0), operand)
        case ast.UnaryOp(ast.Not(), operand):
            return of("Eq", operand, ast.Constant(0))
        case ast.Compare(left, [ast.In()], [ast.Tuple([_, *_] as items) | ast.List([_, *_] as items)]):
            tested = _tree(left, earlier)
            return _joined("Or", [_compared(tested, "Eq", _tree(item, earlier)) for item in items])
        case ast.Compare(left, signs, others):
            pairs = zip(pairwise(_tree(each, earlier) for each in (left, *others)), signs, strict=True)
            return _joined("And", [_compared(a, type(sign).__name__, b) for (a, b), sign in pairs])
        case ast.BinOp(left, sign, right) if type(sign).__name__ in _BINARY:
            return of(type(sign).__name__, left, right)
        case ast.BoolOp(sign, operands):
            return _joined(type(sign).__name__, [_tree(each, earlier) for each in operands])
        case ast.IfExp(test, then, otherwise):
            return of("if", test, then, otherwise)
        case ast.Call(ast.Name("days" | "years" as unit), [ast.BinOp(end, ast.Sub(), start)], []):
            return Expression(unit, tuple(_reading("dates", _tree(each, earlier)) for each in (end, start)))
        case ast.Call(ast.Name("missing"), [operand], []):
            return Expression("missing", (_reading("labels", _tree(operand, earlier)),))
        case ast.Call(ast.Name(name), operands, []) if name in (*_FUNCTIONS, "band"):
            return of(name, *operands)
    raise ValueError("not an expression")


def _reading(kind: str, leaf: Expression) -> Expression:
    return Expression(kind, text=leaf.text) if leaf.kind == "column" else leaf


def _compared(left: Expression, sign: str, right: Expression) -> Expression:
    if right.kind != "text" or sign not in ("Eq", "NotEq"):
        return Expression(sign, (left, right))
    equal = Expression("is", (_reading("labels", left), right))
    return equal if sign == "Eq" else Expression("Eq", (equal, Expression("number", text="0")))


def _joined(kind: str, parts: list[Expression]) -> Expression:
    return reduce(lambda left, right: Expression(kind, (left, right)), parts)
