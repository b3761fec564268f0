"""Mixed precision for an ONNX graph. TensorRT's networks are strongly typed, so every cast is written out."""

from collections.abc import Collection

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from tksg.backends.gpu.precision import half_buffer

HALF, FULL = TensorProto.FLOAT16, TensorProto.FLOAT
_ALWAYS_FULL = {
    "LayerNormalization",
    "BatchNormalization",
    "LogSoftmax",
    "ReduceMean",
    "Resize",
    "QuantizeLinear",
    "DequantizeLinear",
}


def tensor_types(model: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """Every tensor's type and shape. Large weights stand as inputs meanwhile, which saves copying them."""
    graph = model.graph
    small = [tensor for tensor in graph.initializer if np.prod(tensor.dims) <= 8]
    weights = [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer]
    outline = helper.make_graph(graph.node, graph.name, [*graph.input, *weights], graph.output, small)
    known = onnx.shape_inference.infer_shapes(helper.make_model(outline, opset_imports=model.opset_import), True, True)
    return {v.name: v.type.tensor_type for v in (*known.graph.input, *known.graph.value_info, *known.graph.output)}


def to_half(model: onnx.ModelProto, halves: Collection[str]) -> None:
    """Run the nodes that write `halves` in float16, and those after them until a norm, a mean or a residual sum.

    Swin's residual stream has channels in the hundreds beside others near zero, so it stays in float32.
    """
    graph = model.graph
    floats = {name for name, tensor in tensor_types(model).items() if tensor.elem_type == FULL}
    constants = {tensor.name: tensor for tensor in graph.initializer}
    for value in (*graph.input, *graph.output):
        if half_buffer(value.name):
            value.type.tensor_type.elem_type = HALF
    kinds = {value.name: value.type.tensor_type.elem_type for value in graph.input}
    promised = {value.name: value.type.tensor_type.elem_type for value in graph.output}
    nodes: list[NodeProto] = []

    def cast(name: str, kind: int) -> str:
        if kinds.get(name, FULL) == kind:
            return name
        other = f"{name}:{'half' if kind == HALF else 'full'}"
        if other not in kinds:
            kinds[other] = kind
            if name in constants:
                values = numpy_helper.to_array(constants[name]).astype(np.float16)
                graph.initializer.append(numpy_helper.from_array(values, other))
            else:
                nodes.append(helper.make_node("Cast", [name], [other], to=kind))
        return other

    for node in graph.node:
        given = [kinds[name] for name in node.input if name in floats and name not in constants]
        stays_half = set(given) == {HALF} and node.op_type not in _ALWAYS_FULL and len(given) == 1
        kind = HALF if stays_half or node.output[0] in halves else FULL
        node.input[:] = [cast(name, kind) if name in floats else name for name in node.input]
        nodes.append(node)
        for index, name in enumerate(node.output):
            kinds[name] = FULL if node.op_type == "Cast" else kind
            if name in floats and promised.get(name, kinds[name]) != kinds[name]:
                node.output[index], kinds[name] = f"{name}:unconverted", promised[name]
                nodes.append(helper.make_node("Cast", [node.output[index]], [name], to=promised[name]))
    del graph.node[:]
    graph.node.extend(nodes)
