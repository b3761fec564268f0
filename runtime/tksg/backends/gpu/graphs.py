"""The GPU's form of a bundle's graphs: one for TensorRT and ONNX Runtime's CUDA provider alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tksg.backends import Graph
from tksg.backends.convolutions import Constant
from tksg.backends.gpu.half import tensor_types, to_half
from tksg.backends.gpu.precision import Precision, graph_file, sensitive
from tksg.backends.graphs import Int8Linear, bind, linear_layers
from tksg.backends.search import DEAD
from tksg.bundle.manifest import Bundle

HIDDEN = -30000.0  # added to the score of a key that may not be seen; within float16's range


def gpu_graph(bundle: Bundle, graph: Graph, precision: Precision) -> onnx.ModelProto:
    source = onnx.load(bundle.path(graph_file(graph))).graph
    layers = linear_layers(source)
    kept = {product.output[0] for weight, product in layers.items() if sensitive(weight)}
    halves = {product.output[0] for product in layers.values()} - kept  # the nodes that run in float16, by output
    kept |= {node.output[0] for node in source.node if node.op_type == "Add" and node.input[0] in kept}

    def quantised(layer: Int8Linear, constant: Constant) -> list[NodeProto]:
        """TensorRT takes only one symmetric scale for a whole input. That is too coarse for the layers that narrow
        (fc2 and the patch merging), which read Swin's outlier channels, so those stay in float16."""
        product, nodes = f"{layer.target}:product", []
        if layer.target in kept or layer.weight.shape[0] > layer.weight.shape[1]:
            operands = [layer.source, constant(layer.weight * layer.scale)]
            halves.update({product} if layer.target not in kept else ())
        else:
            step = constant(np.array(max(-layer.low, layer.high, 1e-6) / 127, np.float32))
            zero, zeros = constant(np.zeros((), np.int8)), constant(np.zeros(len(layer.scale), np.int8))
            codes, *operands = (f"{layer.target}:{part}" for part in ("codes", "input", "weight"))
            weight = [constant(layer.weight), constant(layer.scale), zeros]
            nodes = [
                helper.make_node("QuantizeLinear", [layer.source, step, zero], [codes]),
                helper.make_node("DequantizeLinear", [codes, step, zero], operands[:1]),
                helper.make_node("DequantizeLinear", weight, operands[1:], axis=1),
            ]
            halves.add(layer.target)
        bias = constant(np.zeros_like(layer.scale) if layer.bias is None else layer.bias)
        return [
            *nodes,
            helper.make_node("MatMul", operands, [product]),
            helper.make_node("Add", [product, bias], [layer.target]),
        ]

    model = bind(bundle, graph_file(graph).removesuffix(".onnx"), quantised if precision == "int8" else None)
    fold_constants(model)
    halves |= {node.output[0] for node in model.graph.node if node.op_type == "Conv"}
    halves |= Rewrite(model).halves
    prune(model.graph)
    to_half(model, halves)
    prune(model.graph)
    if any(node.op_type == "MaxPool" for node in model.graph.node):  # the CUDA provider has no kernel for a later one
        next(opset for opset in model.opset_import if not opset.domain).version = 21
    for number, node in enumerate(model.graph.node):
        node.name = f"{number}:{node.op_type}"
    return model


def fold_constants(model: onnx.ModelProto) -> None:
    """Swin's position biases become tables. Int8 weights stay as they are."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    for node in graph.node:
        if node.op_type not in ("DequantizeLinear", "Resize") and all(name in constants for name in node.input):
            given = {name: numpy_helper.to_array(constants[name]) for name in node.input}
            for name, values in zip(node.output, ReferenceEvaluator(node, opsets).run(None, given), strict=True):
                constants[name] = numpy_helper.from_array(np.asarray(values), name)
                graph.initializer.append(constants[name])
    _replace(graph.node, [node for node in graph.node if node.output[0] not in constants])


def prune(graph: onnx.GraphProto) -> None:
    needed, nodes = {value.name for value in graph.output}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    _replace(graph.node, nodes[::-1])
    _replace(graph.initializer, [tensor for tensor in graph.initializer if tensor.name in needed])


def _replace(field: Any, values: Sequence[object]) -> None:
    del field[:]
    field.extend(values)


class Rewrite:
    """Replaces the operators that are unsafe on a GPU."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.graph = graph = model.graph
        self.types = tensor_types(model)
        self.shapes = {name: [d.dim_value for d in tensor.shape.dim] for name, tensor in self.types.items()}
        self.constants = {tensor.name: tensor for tensor in graph.initializer}
        self.tiled = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Tile"}
        self.masks: dict[str, str] = {}
        self.halves: set[str] = set()
        self.nodes: list[NodeProto] = []
        for node in graph.node:
            if node.op_type == "Attention":
                self.attention(node)
            elif node.op_type == "LogSoftmax":
                self.log_softmax(node)
            elif node.op_type == "MatMul" and node.input[0] in self.constants:
                self.product_from_the_left(node)
            elif node.op_type == "Resize" and node.input[-1] not in self.constants:
                self.resize(node)
            else:
                self.nodes.append(node)
                self.halves.update(node.output if node.op_type == "TensorScatter" else ())
        _replace(graph.node, self.nodes)

    def add(self, operator: str, *inputs: str | NDArray[Any], half: bool = True, **attributes: Any) -> str:
        output = f"rewritten:{len(self.nodes)}"
        names = [value if isinstance(value, str) else f"{output}:{index}" for index, value in enumerate(inputs)]
        for name, value in zip(names, inputs, strict=True):
            if not isinstance(value, str):
                self.graph.initializer.append(numpy_helper.from_array(value, name))
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        self.halves.update([output] if half else ())
        return output

    def reshape(self, x: str, *shape: int) -> str:
        return self.add("Reshape", x, np.array([-1, *shape], np.int64))

    def stand_for(self, node: NodeProto) -> None:
        """The last node that was added writes this node's output."""
        if self.nodes[-1].output[0] in self.halves:
            self.halves.add(node.output[0])
        self.nodes[-1].output[0] = node.output[0]

    def attention(self, node: NodeProto) -> None:
        """As products and a softmax. TensorRT fuses these where the GPU has a kernel and runs them singly elsewhere,
        whereas its Attention operator fails without one."""
        q, k, v = node.input[:3]
        mask: str | NDArray[Any] | None = (node.input[3] or None) if len(node.input) > 3 else None
        scale = next((attribute.f for attribute in node.attribute if attribute.name == "scale"), None)
        if len(self.shapes[q]) == 4:  # the heads are split already, in all but our own Swin
            if isinstance(mask, str) and self.types[mask].elem_type == onnx.TensorProto.BOOL:
                if mask not in self.masks:
                    self.masks[mask] = self.add("Where", mask, np.zeros((), np.float32), np.array(HIDDEN, np.float32))
                mask = self.masks[mask]
            self.products(q, k, v, mask, scale or self.shapes[q][3] ** -0.5)
        else:
            # Swin's shifted windows each have a bias of their own. Counted as further heads, they share one table over
            # all images, which the exported graph repeats for each. TensorRT-RTX's builder runs out of memory on that.
            bias = numpy_helper.to_array(self.constants[self.tiled.get(node.input[3], node.input[3])])
            windows, heads, area, _ = bias.shape
            width = self.shapes[q][2] // heads

            def swap(x: str, first: int, second: int) -> str:
                return self.add("Transpose", self.reshape(x, windows, first, second, width), perm=[0, 1, 3, 2, 4])

            q, k, v = (self.reshape(swap(x, area, heads), windows * heads, area, width) for x in (q, k, v))
            y = self.products(q, k, v, bias.reshape(1, -1, area, area), width**-0.5)
            self.reshape(swap(y, heads, area), area, heads * width)
        self.stand_for(node)

    def products(self, q: str, k: str, v: str, mask: str | NDArray[Any] | None, scale: float) -> str:
        q = self.add("Mul", q, np.array(scale, np.float32))  # first, so that the product has room in float16
        scores = self.add("MatMul", q, self.add("Transpose", k, perm=[0, 1, 3, 2]))
        scores = scores if mask is None else self.add("Add", scores, mask)
        return self.add("MatMul", self.add("Softmax", scores, axis=-1), v)

    def resize(self, node: NodeProto) -> None:
        """By fixed factors. The CUDA provider would work its sizes out on the CPU, and then could not capture it."""
        sizes = next(other for other in self.nodes if other.output[0] == node.input[-1])  # a Concat
        before, after = np.array(self.shapes[node.input[0]][2:]), numpy_helper.to_array(self.constants[sizes.input[-1]])
        factors = np.where(after % before, (after + 1e-3) / before, after // before)  # the sizes are rounded down
        self.add("Resize", node.input[0], "", np.array([1, 1, *factors], np.float32), half=False)
        self.nodes[-1].attribute.extend(node.attribute)
        self.stand_for(node)

    def product_from_the_left(self, node: NodeProto) -> None:
        """Turned round. The CUDA provider would send each row's address from the host, which no CUDA graph may do."""
        matrix = numpy_helper.to_array(self.constants[node.input[0]])
        turned = self.add("Transpose", node.input[1], half=False, perm=[0, 2, 1])
        self.add("Transpose", self.add("MatMul", turned, matrix.T, half=False), half=False, perm=[0, 2, 1])
        self.stand_for(node)

    def log_softmax(self, node: NodeProto) -> None:
        """A GPU's TopK may give any index for a NaN, and the gathers after it would leave their buffers. So a NaN
        becomes an empty beam's score, and the host fails a study that has no beam left."""
        gains = self.add("LogSoftmax", node.input[0], half=False, axis=-1)
        dead = np.array(DEAD, np.float32)
        self.add("Where", self.add("Greater", gains, dead, half=False), gains, dead, half=False)
        self.stand_for(node)
