"""The stages as ONNX graphs that hold no weights."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxscript.optimizer
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import opset18 as op

from tksg.backends.search import start_state
from tksg.bundle.manifest import SearchConfig
from tksg_train.model.stages import Encode, Guide, Score, Stage, Step, Tensors
from tksg_train.model.tksg import Tksg

OPSET, IR_VERSION = 24, 11  # TensorScatter needs opset 24; ONNX Runtime takes IR 13 at most
ROWS, NODES = 2, 5  # torch.export would fix an axis of length 1


def _linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """One form for every linear layer, which `tksg.backends.graphs` finds again."""
    product = op.MatMul(x, op.Transpose(weight, perm=[1, 0]))
    return product if bias is None else op.Add(product, bias)


def _quotient(dividend: Any, divisor: Any) -> Any:
    """Ours are never negative, so integer division will do."""
    return op.Div(dividend, divisor)


TRANSLATIONS: dict[Any, Any] = {torch.ops.aten.linear.default: _linear, torch.ops.aten.floor_divide.default: _quotient}


def export_stage(stage: Stage, inputs: Tensors, free: Mapping[str, Sequence[int]] = {}) -> bytes:
    """The first axis of every input is free, and so are those that `free` gives."""
    shapes = {name: dict.fromkeys((0, *free.get(name, ())), torch.export.Dim.DYNAMIC) for name in inputs}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            stage.eval(),
            (dict(inputs), {}),
            input_names=list(inputs),
            output_names=list(stage({name: value.clone() for name, value in inputs.items()})),
            dynamic_shapes=(shapes,),
            opset_version=OPSET,
            custom_translation_table=TRANSLATIONS,
            optimize=False,  # it would fold the weights into nameless constants
            verbose=False,
        )
    assert program
    model, weights = program.model, stage.state_dict()
    for name, value in list(model.graph.initializers.items()):
        if name in weights:
            del model.graph.initializers[name]
            value.const_value = None
            if value.uses():
                value.name = name.removeprefix("model.")
                model.graph.inputs.append(value)
    onnxscript.optimizer.optimize(model)
    for value in (*model.graph.inputs[: len(inputs)], *model.graph.outputs):
        assert value.shape
        later = "length" if value.is_graph_input() else "next_length"
        value.shape = ir.Shape(["rows", *(d if isinstance(d, int) else later for d in value.shape[1:])])
    ClearMetadataAndDocStringPass()(model)  # stack traces, with the paths of the exporting machine
    model.ir_version = IR_VERSION
    proto = ir.to_proto(model)
    del proto.graph.value_info[:]
    for entry in (*proto.graph.input, *proto.graph.output, *proto.graph.initializer):
        del entry.metadata_props[:]
    return bytes(proto.SerializeToString())


@torch.no_grad()
def export_graphs(model: Tksg, search: SearchConfig) -> Iterator[tuple[str, bytes]]:
    """File names and contents. `step`, whose cache grows, and `score` are for the CPU; `step-fixed` is for a GPU."""
    pixels = {"pixels": torch.zeros(ROWS, model.trunk.side, model.trunk.side)}
    yield "encode.onnx", export_stage(Encode(model), pixels)
    encoded = Encode(model)(pixels)
    views = {"views": encoded["features"].repeat(1, 2, 1)} | ({"retrieved": encoded["query"]} if model.keywords else {})
    yield "guide.onnx", export_stage(Guide(model), views)

    guidance = {
        n: v.contiguous() for n, v in Guide(model)(views).items() if n not in ("evidence", "logits", "keywords")
    }
    allowed = np.ones((ROWS, model.generator.word.num_embeddings), bool)
    state = guidance | {name: torch.from_numpy(array) for name, array in start_state(search, allowed).items()}
    fixed = Step(model, search, fixed=True)
    cache = fixed.empty_cache(ROWS)
    yield "step-fixed.onnx", export_stage(fixed, {**state, **cache})
    begun = {name: rows[:, :, : 2 * search.beams].contiguous() for name, rows in cache.items()}
    yield "step.onnx", export_stage(Step(model, search), state | begun, dict.fromkeys(begun, (2,)))

    tree = {name: torch.zeros(ROWS, NODES, dtype=torch.int32) for name in ("tokens", "depths", "due")}
    tree["visible"] = torch.ones(ROWS, NODES, NODES, dtype=torch.bool)
    free = dict.fromkeys(tree, (1,)) | {"visible": (1, 2)}
    yield "score.onnx", export_stage(Score(model, search), guidance | tree | {"allowed": state["allowed"]}, free)
