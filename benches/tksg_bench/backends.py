"""Every back end that runs here beside eager PyTorch with a KV cache: parity, latency and throughput, in one run.

python -m tksg_bench.backends IMAGES... [--model BUNDLE] [--backend NAME]
"""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer

from tksg.arrays import Floats, sigmoid
from tksg.backends import Backend, Workspace
from tksg.backends.registry import backend_names, load_backend
from tksg.bundle.manifest import Bundle
from tksg.bundle.preprocessing import prepare
from tksg.errors import TksgError
from tksg.inference.machine import describe_machine
from tksg.inference.stages import Answer, Inference, Request
from tksg.inputs.pictures import read_picture
from tksg_bench.speed.films import paired
from tksg_train.checkpoints import load_model
from tksg_train.model.stages import EagerWorkspace

EAGER = "eager"
Study = tuple[Floats, Floats]


class EagerBackend(Backend):
    """The reference: float32, on the GPU if there is one, with all of PyTorch's threads."""

    def __init__(self, bundle: Bundle) -> None:
        on_gpu, self.precision = torch.cuda.is_available(), "float32"
        self.image_rows, self.study_rows = (64, 64) if on_gpu else (4, 8)
        self.space = EagerWorkspace(load_model(bundle).to("cuda" if on_gpu else "cpu"), bundle.manifest.search)
        self.device = f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if on_gpu else 'the CPU'}"

    def workspace(self, rows: int) -> Workspace:
        self.space.buffers = {}
        return self.space


class FromPrepared(Inference):
    def _pixels(self, pictures: Sequence[Floats]) -> Floats:
        return np.stack(pictures)


@dataclass(frozen=True)
class Result:
    same_text: float  # the share of studies whose tokens are the reference's
    drift: float  # the largest difference of a probability from the reference's
    milliseconds: float  # one study at a time, from pictures to words: the median
    throughput: float  # studies a second, in full batches, from prepared pixels


def make_studies(paths: Sequence[Path], count: int, side: int) -> list[Study]:
    return paired([read_picture(path, side) for path in paths[: 2 * count]], count)


def answer(inference: Inference, studies: Sequence[Study]) -> list[Answer]:
    views = inference.encode([picture for study in studies for picture in study])
    return inference.answer([Request(views[start : start + 2]) for start in range(0, len(views), 2)])


def _timed(work: Callable[..., list[Answer]], *arguments: object) -> tuple[list[Answer], float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def compare(bundle: Bundle, backends: Mapping[str, Backend], studies: Sequence[Study]) -> dict[str, Result]:
    """The back ends take turns on each study, so that a busy moment of the machine falls on all alike."""
    runners = {name: Inference(bundle, backend) for name, backend in backends.items()}
    runs: dict[str, list[tuple[list[Answer], float]]] = {name: [] for name in runners}
    for inference in runners.values():
        answer(inference, studies[:1])  # compiles and captures
    for study in studies:
        for name, inference in runners.items():
            time.sleep(0.02)  # PyTorch's threads spin for a while after its turn
            runs[name].append(_timed(answer, inference, [study]))

    settings, results = bundle.manifest.preprocessing, {}
    prepared = [(prepare(first, settings), prepare(second, settings)) for first, second in studies]
    for name, backend in backends.items():
        pairs = [(ours[0], theirs[0]) for (ours, _), (theirs, _) in zip(runs[name], runs[EAGER], strict=True)]
        inference = FromPrepared(bundle, backend)
        batch = list(islice(cycle(prepared), inference.batch_size))
        seconds = min(_timed(answer, inference, batch)[1] for _ in range(3))
        results[name] = Result(
            statistics.mean(ours.hypothesis.tokens == theirs.hypothesis.tokens for ours, theirs in pairs),
            max(np.abs(sigmoid(a.detection.logits) - sigmoid(b.detection.logits)).max(initial=0) for a, b in pairs),
            1000 * statistics.median(elapsed for _, elapsed in runs[name]),
            len(batch) / seconds,
        )
    return results


def main(
    images: Annotated[list[Path], typer.Argument(exists=True, help="Chest films, or folders of them. A few will do.")],
    model: Annotated[Path | None, typer.Option(help="A bundle's folder.")] = None,
    backend: Annotated[list[str] | None, typer.Option(help="Repeat it for several.", show_default="all")] = None,
    studies: Annotated[int, typer.Option(min=1)] = 100,
) -> None:
    """Compare the back ends with eager PyTorch on two-view studies."""
    bundle = Bundle.open(model)
    for fact in describe_machine(bundle).items():
        typer.echo("{:20} {}".format(*fact))
    backends: dict[str, Backend] = {EAGER: EagerBackend(bundle)}
    for name in backend or backend_names():
        try:
            backends[name] = load_backend(bundle, name)[0]
        except TksgError as error:
            typer.echo(f"{name:20} not measured. {error}")
    paths = [file for path in images for file in sorted(path.rglob("*.*") if path.is_dir() else [path])]
    results = compare(bundle, backends, make_studies(paths, studies, bundle.manifest.preprocessing.picture_side))
    typer.echo("\nback end       same text  largest drift  ms a study  speed-up  studies a second")
    for name, found in results.items():
        typer.echo(
            f"{name:13}  {found.same_text:9.1%}  {found.drift:13.4f}  {found.milliseconds:10.1f}  "
            f"{results[EAGER].milliseconds / found.milliseconds:7.2f}x  {found.throughput:16.1f}  "
            f"{backends[name].device} {' '.join(backends[name].remarks)}"
        )


if __name__ == "__main__":
    typer.run(main)
