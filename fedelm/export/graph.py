"""Building an ONNX graph as if by computing with arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 20
"""The first with RegexFullMatch, which matches levels whatever their letter case."""
ROWS = "rows"


def _operator(name: str) -> Callable[[Any, Any], "Value"]:
    return lambda left, right: left.graph(name, left, right)


@dataclass(frozen=True)
class Value:
    graph: "Graph"
    name: str

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("Add", "Sub", "Mul", "Div"))
    __matmul__, __gt__, at_least, at_most = map(_operator, ("MatMul", "Greater", "Max", "Min"))

    def __call__(self, operator: str, *operands: object, **attributes: Any) -> "Value":
        return self.graph(operator, self, *operands, **attributes)

    def cast(self, kind: int = onnx.TensorProto.DOUBLE) -> "Value":
        return self("Cast", to=kind)

    def where(self, condition: "Value", other: object = np.nan) -> "Value":
        """The other value where the condition holds."""
        return condition("Where", other, self)


class Graph:
    """Inputs are named after the user's columns, and all else avoids those."""

    def __init__(self, inputs: dict[str, int]) -> None:
        self._inputs = {
            name: helper.make_tensor_value_info(name, kind, [ROWS]) for name, kind in inputs.items()
        }
        self._names: Iterator[str] = (f"v{n}" for n in count() if f"v{n}" not in inputs)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def __call__(self, operator: str, *operands: object, **attributes: Any) -> Value:
        """Add a node, and return its result. An operand that is no `Value` becomes a constant."""
        names = [item.name if isinstance(item, Value) else self._constant(item) for item in operands]
        self._nodes.append(helper.make_node(operator, names, [result := next(self._names)], **attributes))
        return Value(self, result)

    def output(self, name: str, value: Value, kind: int, *width: int) -> None:
        while name in self._inputs:
            name += "_"
        self._nodes.append(helper.make_node("Identity", [value.name], [name]))
        self._outputs.append(helper.make_tensor_value_info(name, kind, [ROWS, *width]))

    def finished(self, metadata: dict[str, str]) -> onnx.ModelProto:
        inputs = list(self._inputs.values())
        model = helper.make_model_gen_version(
            helper.make_graph(self._nodes, "fedelm", inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            producer_name="fedelm",
            producer_version=version("fedelm"),
        )
        helper.set_model_props(model, metadata)
        return model

    def _constant(self, value: object) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self._constants[-1].name
