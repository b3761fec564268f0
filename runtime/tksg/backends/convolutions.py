"""A graph's convolutions: each takes in the batch norm after it, and may run in int8."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper

from tksg.arrays import Floats
from tksg.bundle.weights import INPUT_RANGE, OUTPUT_RANGE, SCALE, Weights

Constant = Callable[[NDArray[Any]], str]  # adds an initializer to the graph, and gives its name


@dataclass(frozen=True)
class Convolution:
    node: NodeProto
    norm: NodeProto | None
    target: str  # its output after the norm, and after a ReLU that follows directly

    @property
    def source(self) -> str:
        return str(self.node.input[0])


def convolutions(graph: onnx.GraphProto) -> dict[str, Convolution]:
    """By the name of each one's weight."""
    inputs, readers, found = {value.name for value in graph.input}, defaultdict(list), {}
    for node in (node for node in graph.node if node.op_type != "Shape"):
        for value in node.input:
            readers[value].append(node)

    def following(node: NodeProto, operator: str) -> NodeProto | None:
        first, *others = readers[node.output[0]] or [None]
        return first if first and not others and first.op_type == operator else None

    for node in graph.node:
        if node.op_type == "Conv" and node.input[1] in inputs:
            norm = following(node, "BatchNormalization")
            found[node.input[1]] = Convolution(node, norm, (following(norm or node, "Relu") or norm or node).output[0])
    return found


def uint8_grid(low: float, high: float) -> tuple[Floats, NDArray[np.uint8]]:
    """The step and the zero point of a range."""
    low, high = min(low, 0), max(high, 1e-6)
    step = (high - low) / 255
    return np.array(step, np.float32), np.array(round(-low / step), np.uint8)


def bind_convolutions(graph: onnx.GraphProto, weights: Weights, constant: Constant, int8: bool) -> list[NodeProto]:
    """The graph's nodes. In int8, the tensors on both sides of a convolution are rounded over their calibrated ranges,
    and ONNX Runtime then keeps them in uint8 from one convolution to the next."""
    found, stored = convolutions(graph), weights.stored
    ranges = {
        tensor: uint8_grid(*stored[name + suffix].tolist())
        for name, layer in found.items()
        if int8 and name + INPUT_RANGE in stored
        for tensor, suffix in ((layer.target, OUTPUT_RANGE), (layer.source, INPUT_RANGE))
    }

    def restored(codes: NDArray[Any], scale: Floats, name: str) -> NodeProto:
        operands = [constant(codes), constant(scale.astype(np.float32)), constant(np.zeros(len(codes), codes.dtype))]
        return helper.make_node("DequantizeLinear", operands, [name], axis=0)

    replaced: dict[str, Sequence[NodeProto]] = {}
    for name, layer in found.items():
        gain, bias = _affine(name, layer, weights)
        output, column = (layer.norm or layer.node).output[0], (-1, 1, 1, 1)
        if int8 and name + INPUT_RANGE in stored:
            scale = (stored[name + SCALE] * np.abs(gain)).clip(np.abs(bias) / ranges[layer.source][0] / 2**30 + 1e-12)
            codes = stored[name] * np.sign(gain).astype(np.int8).reshape(column)
            steps, operands = scale * ranges[layer.source][0], [f"{name}:weight", f"{name}:bias"]
            before = [
                restored(codes, scale, operands[0]),
                restored(np.rint(bias / steps).astype(np.int32), steps, operands[1]),
            ]
        else:
            before, operands = [], [constant(weights.floats(name) * gain.reshape(column)), constant(bias)]
        node = helper.make_node("Conv", [layer.source, *operands], [output])
        node.attribute.extend(layer.node.attribute)
        replaced |= {layer.node.output[0]: []} | {output: [*before, node]}

    nodes = []
    for node in (new for old in graph.node for new in replaced.get(old.output[0], [old])):
        nodes.append(node)
        if (tensor := node.output[0]) in ranges:
            node.output[0], grid = f"{tensor}:exact", list(map(constant, ranges[tensor]))
            nodes.append(helper.make_node("QuantizeLinear", [node.output[0], *grid], [f"{tensor}:codes"]))
            nodes.append(helper.make_node("DequantizeLinear", [f"{tensor}:codes", *grid], [tensor]))
    return nodes


def _affine(name: str, layer: Convolution, weights: Weights) -> tuple[Floats, Floats]:
    """For each output channel, the factor and the sum that follow the bare convolution."""
    bias = weights.stored.get(name.removesuffix("weight") + "bias", np.zeros(len(weights.stored[name]), np.float32))
    if not layer.norm:
        return np.ones_like(bias), bias
    gain, shift, mean, variance = map(weights.floats, layer.norm.input[1:])
    epsilon = next((attribute.f for attribute in layer.norm.attribute if attribute.name == "epsilon"), 1e-5)
    gain = gain / np.sqrt(variance + np.float32(epsilon))
    return gain, shift + gain * (bias - mean)
