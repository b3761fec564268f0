"""The CPU's form of a bundle's graphs."""

from pathlib import Path

import onnx
from onnx import NodeProto, helper

from tksg.backends.convolutions import Constant, uint8_grid
from tksg.backends.graphs import Int8Linear, bind
from tksg.bundle.manifest import Bundle

CONTRIB = "com.microsoft"


def at_own_scale(layer: Int8Linear, constant: Constant) -> list[NodeProto]:
    """Inputs become uint8 over their own range, so no film is clipped. The graph must run on one row at a time."""
    bias = [] if layer.bias is None else ["", constant(layer.bias)]
    operands = [layer.source, constant(layer.weight), constant(layer.scale), *bias]
    return [helper.make_node("DynamicQuantizeMatMul", operands, [layer.target], domain=CONTRIB)]


def at_fixed_scale(layer: Int8Linear, constant: Constant) -> list[NodeProto]:
    """Inputs become uint8 over their calibrated range, so a row's result cannot depend on the rows beside it."""
    scale, zero = map(constant, uint8_grid(layer.low, layer.high))
    codes, bias = f"{layer.target}:codes", [] if layer.bias is None else ["", constant(layer.bias)]
    operands = [codes, constant(layer.weight), scale, constant(layer.scale), zero, *bias]
    return [
        helper.make_node("QuantizeLinear", [layer.source, scale, zero], [codes]),
        helper.make_node("MatMulIntegerToFloat", operands, [layer.target], domain=CONTRIB),
    ]


def write_graph(bundle: Bundle, name: str, path: Path, int8: bool) -> None:
    form = at_fixed_scale if name in ("step", "score") else at_own_scale
    model = bind(bundle, name, form if int8 else None, int8_convolutions=int8)
    for node in model.graph.node:
        if int8 and node.op_type == "Gelu":  # 40% quicker, and within 0.0005, far below a step of int8
            del node.attribute[:]
            node.attribute.append(helper.make_attribute("approximate", "tanh"))
    model.opset_import.append(helper.make_opsetid(CONTRIB, 1))
    onnx.save(model, path, "protobuf")
