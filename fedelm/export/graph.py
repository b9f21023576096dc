"""Building an ONNX graph as if by calling functions."""

from collections.abc import Iterator
from importlib.metadata import version
from itertools import count
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

OPSET = 20
"""The first with RegexFullMatch, which matches levels whatever their letter case."""
ROWS = "rows"


class Graph:
    """A value is known by its name. Inputs are named after the user's columns, and all else avoids those."""

    def __init__(self, inputs: dict[str, int]) -> None:
        self._inputs = {
            name: helper.make_tensor_value_info(name, kind, [ROWS]) for name, kind in inputs.items()
        }
        self._names: Iterator[str] = (f"v{n}" for n in count() if f"v{n}" not in inputs)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def __call__(self, operator: str, *operands: str | npt.ArrayLike, **attributes: Any) -> str:
        """Add a node, and return its result. An operand that is not a name becomes a constant."""
        names = [item if isinstance(item, str) else self._constant(item) for item in operands]
        result = next(self._names)
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def output(self, name: str, value: str, kind: int, *width: int) -> None:
        while name in self._inputs:
            name += "_"
        self._nodes.append(helper.make_node("Identity", [value], [name]))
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

    def _constant(self, value: npt.ArrayLike) -> str:
        self._constants.append(numpy_helper.from_array(np.asarray(value), next(self._names)))
        return self._constants[-1].name
