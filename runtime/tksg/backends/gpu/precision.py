"""The precisions that a GPU runs in, and what stays in float32 in all of them."""

from typing import Literal

from tksg.backends import NEXT, Graph
from tksg.bundle.manifest import WEIGHTS, Bundle
from tksg.errors import TksgError

Precision = Literal["float16", "int8"]

FORM = 2  # raise it when graphs.py or half.py would write other graphs
INT8_GATE = "gpu_int8_form_1_passed"  # 1 in a manifest's scores once the Q/DQ graphs have passed the gate

# Small layers whose outputs are ranked or held against a threshold, where float16's three digits would make ties.
_SENSITIVE = ("project.", "retriever.", "topics.", "keywords.", "generator.classifier")


def sensitive(layer: str) -> bool:
    """Whether the linear layer with this PyTorch name stays in float32."""
    return layer.startswith(_SENSITIVE)


def half_buffer(name: str) -> bool:
    """The attention's keys and values never leave the device, and are most of what a step reads."""
    return name.removeprefix(NEXT).startswith(("memory_", "cache_"))


def graph_file(graph: Graph) -> str:
    return "step-fixed.onnx" if graph == "step" else f"{graph}.onnx"


def form_key(bundle: Bundle, graph: Graph, precision: Precision) -> tuple[object, ...]:
    """All that a graph's GPU form depends on. Fitting a bundle's thresholds again leaves it as it is."""
    return FORM, bundle.manifest.files[WEIGHTS], bundle.manifest.files[graph_file(graph)], precision


def require_gate(bundle: Bundle) -> None:
    if bundle.manifest.precision != "int8" or bundle.manifest.scores.get(INT8_GATE) != 1:
        raise TksgError(
            f"The bundle {bundle.name} has not passed the accuracy gate for int8 on a GPU. "
            "Use --backend tensorrt, which runs in float16, or make a bundle with `tksg quantize`."
        )
