"""Writes a model as a graph of standard ONNX operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper
from pydantic import BaseModel

from ninesight.common.onnx_file import METADATA_KEY

OPSET = 18
_IR_VERSION = 9
Shapes = Mapping[str, Sequence[int | str]]


class Graph:
    """`graph("Add", name, 1.0)` adds a node and returns its output's name. Numbers and arrays become constants."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __call__(self, operator: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def _add_constant(self, value: Any) -> str:
        return self.set_default(f"constant_{len(self.constants)}", value)

    def set_default(self, name: str, value: Any) -> str:
        """Give the tensor `name` a value. If it is also an input, a caller may then omit that input."""
        array = np.asarray(value)
        self.constants.append(numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), name))
        return name

    def export(self, inputs: Shapes, outputs: Shapes, metadata: BaseModel | None = None) -> bytes:
        """The file's content. Inputs and outputs are float tensors."""
        input_infos, output_infos = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
            for shapes in (inputs, outputs)
        )
        opsets = [helper.make_opsetid("", OPSET)]
        graph = helper.make_graph(self.nodes, "ninesight", input_infos, output_infos, self.constants)
        model = helper.make_model(graph, producer_name="ninesight", opset_imports=opsets, ir_version=_IR_VERSION)
        if metadata is not None:
            helper.set_model_props(model, {METADATA_KEY: metadata.model_dump_json()})
        return bytes(model.SerializeToString())
