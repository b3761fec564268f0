"""What each linear layer and convolution of a float bundle is fed, on real studies."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto

from tksg.arrays import Arrays, Floats
from tksg.backends.convolutions import convolutions
from tksg.backends.cpu import CpuBackend, Session
from tksg.backends.graphs import bind, linear_layers
from tksg.bundle.manifest import Bundle
from tksg.datasets.loading import Example
from tksg.drafting.drafter import Drafter
from tksg.workers import Advance
from tksg_calibration.compression.gate import drafted

MOST_ROWS = 256  # of one call that enter the products; an early stage has thousands of like patches


@dataclass
class Inputs:
    """Running statistics of one layer's input rows."""

    producer: NodeProto | None  # the node that feeds this layer and nothing else
    low: Floats
    high: Floats
    total: Floats
    products: Floats  # the sum of x x^T
    counted: int = 0  # the rows in both sums
    rows: int = 0
    norm_mean: str | None = None  # of a convolution: the name of the running mean of the batch norm after it
    spans: list[Floats] = field(default_factory=list)  # of a convolution, for each film: [input, output] x [low, high]

    def add(self, rows: Floats) -> None:
        np.minimum(self.low, rows.min(0), out=self.low)
        np.maximum(self.high, rows.max(0), out=self.high)
        sample = rows[np.random.default_rng(self.rows).permutation(len(rows))[:MOST_ROWS]]
        self.total += sample.sum(0)
        self.products += sample.T @ sample
        self.counted += len(sample)
        self.rows += len(rows)

    @property
    def mean(self) -> Floats:
        return self.total / self.counted

    @property
    def covariance(self) -> Floats:
        return np.asarray(self.products / self.counted - np.outer(self.mean, self.mean))


class ObservedSession(Session):
    def __init__(self, bundle: Bundle, graph: str, seen: dict[str, Inputs]) -> None:
        plain = onnx.load(bundle.path(f"{graph}.onnx")).graph
        self.seen = seen
        self.sources = {weight: node.input[0] for weight, node in linear_layers(plain).items()}
        self.convolutions = convolutions(plain)
        self.sources |= {name: layer.source for name, layer in self.convolutions.items()}
        uses = [value for node in plain.node if node.op_type != "Shape" for value in node.input]
        uses += [value.name for value in plain.output]
        self.producers = {node.output[0]: node for node in plain.node if uses.count(node.output[0]) == 1}
        model = bind(bundle, graph)
        self.results = [value.name for value in model.graph.output]
        watched = {*self.sources.values(), *(layer.target for layer in self.convolutions.values())}
        model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in sorted(watched - {*self.results}))
        super().__init__(model.SerializeToString())
        del self.targets[len(self.results) :]

    def run(self, buffers: Arrays) -> list[NDArray[Any]]:
        values = dict(zip(self.outputs, super().run(buffers), strict=True))
        for weight, source in self.sources.items():
            rows = np.moveaxis(values[source], 1, -1) if weight in self.convolutions else values[source]
            width = rows.shape[-1]
            if weight not in self.seen:
                low, high, total = (np.full(width, start, np.float32) for start in (np.inf, -np.inf, 0))
                products = np.zeros((width, width), np.float32)
                self.seen[weight] = Inputs(self.producers.get(source), low, high, total, products)
            self.seen[weight].add(rows.reshape(-1, width))
        for weight, layer in self.convolutions.items():
            tensors, self.seen[weight].norm_mean = (
                (layer.source, layer.target),
                layer.norm.input[3] if layer.norm else None,
            )
            self.seen[weight].spans.append(np.array([(values[name].min(), values[name].max()) for name in tensors]))
        return [values[name] for name in self.results]


class Observer(CpuBackend):
    def __init__(self, bundle: Bundle) -> None:
        self.seen: dict[str, Inputs] = {}
        super().__init__(bundle)
        self.threads = 1

    def session(self, bundle: Bundle, graph: str, threads: int = 1) -> Session:
        return ObservedSession(bundle, graph, self.seen)


def observe(bundle: Bundle, studies: Sequence[Example], advance: Advance) -> dict[str, Inputs]:
    """By the name of each layer's weight."""
    observer = Observer(bundle)
    drafter = Drafter(bundle, observer)
    drafter.inference.phrases = None  # so that the losing beams are seen too
    drafted(drafter, studies, advance)
    return observer.seen
