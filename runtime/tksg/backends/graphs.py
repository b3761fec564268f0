"""A bundle's graphs name their weights as inputs. Binding gives a graph its weights, in the form a back end wants."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

from tksg.arrays import Floats
from tksg.backends.convolutions import Constant, bind_convolutions
from tksg.bundle.manifest import Bundle
from tksg.bundle.weights import INPUT_RANGE, SCALE, SMOOTHING, Weights


@dataclass(frozen=True)
class Int8Linear:
    """target = source @ (weight * scale) + bias"""

    source: str
    target: str
    weight: NDArray[np.int8]  # (inputs, outputs)
    scale: Floats  # (outputs,)
    bias: Floats | None
    low: float  # the range of `source`
    high: float


Int8Form = Callable[[Int8Linear, Constant], Sequence[NodeProto]]


def linear_layers(graph: onnx.GraphProto) -> dict[str, NodeProto]:
    """Weight's name -> its MatMul. Export writes every linear layer as MatMul(x, Transpose(weight)), then Add(bias)."""
    inputs = {value.name for value in graph.input}
    turned = {n.output[0]: n.input[0] for n in graph.node if n.op_type == "Transpose" and n.input[0] in inputs}
    return {turned[n.input[1]]: n for n in graph.node if n.op_type == "MatMul" and n.input[1] in turned}


def bind(bundle: Bundle, name: str, int8: Int8Form | None = None, int8_convolutions: bool = False) -> onnx.ModelProto:
    """The graph `name` with float32 weights, but for the int8 layers if `int8` gives their nodes."""
    model, weights = onnx.load(bundle.path(f"{name}.onnx"), load_external_data=False), Weights(bundle)
    graph, stored = model.graph, weights.stored
    readers = defaultdict(list)
    for node in graph.node:
        for value in node.input:
            readers[value].append(node)

    def constant(array: NDArray[Any]) -> str:
        graph.initializer.append(numpy_helper.from_array(array, f"constant:{len(graph.initializer)}"))
        return str(graph.initializer[-1].name)

    replaced: dict[str, Sequence[NodeProto]] = {}  # by the first output of the old node
    for weight, product in linear_layers(graph).items():
        replaced[product.input[1]] = []
        if not int8 or weight + INPUT_RANGE not in stored:
            product.input[1] = constant(weights.floats(weight).T)
            continue
        bias = stored.get(weight.removesuffix("weight") + "bias")
        target = (product if bias is None else readers[product.output[0]][0]).output[0]
        low, high = stored[weight + INPUT_RANGE].tolist()
        source, before = product.input[0], []
        if (smoothing := stored.get(weight + SMOOTHING)) is not None:
            before.append(helper.make_node("Mul", [source, constant(smoothing)], [source := f"{target}:smoothed"]))
        layer = Int8Linear(source, target, stored[weight].T, stored[weight + SCALE], bias, low, high)
        replaced |= {product.output[0]: []} | {target: [*before, *int8(layer, constant)]}

    bound = bind_convolutions(graph, weights, constant, int8_convolutions)
    nodes = [new for node in bound for new in replaced.get(node.output[0], [node])]
    if {value.name for value in graph.output} & {"evidence", "logits"} == {"evidence"}:  # format 1
        nodes.append(helper.make_node("ReduceMean", ["evidence", constant(np.array([1]))], ["logits"], keepdims=0))
        shape = "rows", len(bundle.manifest.findings)
        graph.output.append(helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, shape))
    inputs = [value for value in graph.input if value.name not in stored]
    used = {value for node in nodes for value in node.input}
    graph.initializer.extend(numpy_helper.from_array(weights.floats(n), n) for n in weights.names if n in used)
    for field, values in ((graph.node, nodes), (graph.input, inputs)):
        del field[:]
        field.extend(values)
    return model
