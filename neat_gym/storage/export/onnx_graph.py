"""A builder for ONNX graphs whose inputs and outputs have a leading batch axis."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from neat_gym.errors import require_extra

with require_extra("onnx"):
    import onnx

FLOAT = onnx.TensorProto.FLOAT
DOUBLE = onnx.TensorProto.DOUBLE
INT64 = onnx.TensorProto.INT64
BOOL = onnx.TensorProto.BOOL

_OPSET_VERSION = 17
_IR_VERSION = 8

type Tensor = str
"""The name of a value in the graph."""


def get_element_type(dtype: Any) -> int:
    """Return the ONNX element type of the NumPy `dtype`."""
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class GraphBuilder:
    """Collects the nodes, inputs, outputs and constants of one graph."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._constants: list[Any] = []
        self._names = (f"_{index}" for index in itertools.count())

    def add_op(
        self, operator: str, *arguments: Any, name: str | None = None, **attributes: Any
    ) -> Tensor:
        """Add a node, and return its result. An argument that is no `Tensor` becomes a constant."""
        inputs = [
            argument if isinstance(argument, str) else self._add_constant(argument)
            for argument in arguments
        ]
        name = name or next(self._names)
        self._nodes.append(onnx.helper.make_node(operator, inputs, [name], **attributes))
        return name

    def add_input(self, name: str, element_type: int, shape: Sequence[int]) -> Tensor:
        """Declare an input of shape (batch, *shape)."""
        self._inputs.append(
            onnx.helper.make_tensor_value_info(name, element_type, ["batch", *shape])
        )
        return name

    def add_optional_input(self, name: str, default: np.ndarray) -> Tensor:
        """Declare an input of ONNX's optional type. Return its value, or `default` if omitted."""
        helper = onnx.helper
        tensor_type = helper.make_tensor_type_proto(
            get_element_type(default.dtype), [None, *default.shape[1:]]
        )
        self._inputs.append(
            helper.make_value_info(name, helper.make_optional_type_proto(tensor_type))
        )

        def create_branch(operator: str, source: Tensor) -> Any:
            result = next(self._names)
            return helper.make_graph(
                nodes=[helper.make_node(operator, [source], [result])],
                name=result,
                inputs=[],
                outputs=[helper.make_value_info(result, tensor_type)],
            )

        return self.add_op(
            "If",
            self.add_op("OptionalHasElement", name),
            then_branch=create_branch("OptionalGetElement", name),
            else_branch=create_branch("Identity", self._add_constant(default)),
        )

    def add_output(
        self, name: str, value: Tensor, *, element_type: int, shape: Sequence[int]
    ) -> None:
        """Declare `value`, reshaped to (batch, *shape) and cast to `element_type`, as an output."""
        reshaped = self.add_op("Reshape", value, [-1, *shape])
        self.add_op("Cast", reshaped, to=element_type, name=name)
        self._outputs.append(
            onnx.helper.make_tensor_value_info(name, element_type, ["batch", *shape])
        )

    def cast_tensor(self, value: Tensor, element_type: int) -> Tensor:
        """Return `value` converted to `element_type`."""
        return self.add_op("Cast", value, to=element_type)

    def gather_columns(self, value: Tensor, indices: Any) -> Tensor:
        """Return `value[:, indices]`."""
        return self.add_op("Gather", value, np.array(indices, np.int64), axis=1)

    def concatenate_columns(self, *values: Tensor) -> Tensor:
        """Return `values` concatenated along axis 1."""
        return self.add_op("Concat", *values, axis=1)

    def serialize_model(self, model_version: int) -> bytes:
        """Return the contents of the model file."""
        graph = onnx.helper.make_graph(
            nodes=self._nodes,
            name="champion",
            inputs=self._inputs,
            outputs=self._outputs,
            initializer=self._constants,
        )
        model = onnx.helper.make_model(
            graph,
            opset_imports=[onnx.helper.make_opsetid("", _OPSET_VERSION)],
            ir_version=_IR_VERSION,
            producer_name="neat_gym",
            model_version=model_version,
        )
        return model.SerializeToString()

    def _add_constant(self, value: Any) -> Tensor:
        """Add `value` as an initializer. A Python float becomes a float32."""
        array = np.array(value, np.float32 if isinstance(value, float) else None)
        name = next(self._names)
        self._constants.append(onnx.numpy_helper.from_array(array, name))
        return name
