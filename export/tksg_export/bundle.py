"""From a training run to a float16 bundle."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.numpy import load_file, save

from tksg.arrays import Arrays
from tksg.backends.self_test import answers
from tksg.bundle.manifest import SELF_TEST, TRAINED, WEIGHTS, Bundle, Manifest
from tksg.bundle.retrieval import index_files
from tksg.bundle.tokenizer import Vocabulary
from tksg.datasets.loading import Example
from tksg.datasets.unseen import training_record
from tksg.drafting.chest_check.check import CHEST_CHECK
from tksg.errors import TksgError
from tksg_export.onnx_graphs import export_graphs
from tksg_train.checkpoints import ANCESTRY, REPORTS, Run, best_model
from tksg_train.model.stages import EagerWorkspace
from tksg_train.model.tksg import Tksg


def stored_weights(model: Tksg) -> Arrays:
    """Rounds the model's matrices to float16 in place, so that all that follows sees what the bundle will hold."""
    weights = {}
    for name, tensor in model.state_dict().items():
        stored = tensor.half() if tensor.dim() > 1 else tensor
        if not stored.isfinite().all():
            raise TksgError(f"The checkpoint's {name} does not fit in float16. Its training has diverged.")
        tensor.copy_(stored)
        weights[name] = stored.contiguous().numpy()
    return weights


@torch.no_grad()
def write_bundle(
    folder: Path,
    run: Run,
    source: Path,
    studies: Sequence[Example],
    data: str,
    licence: str,
    advance: Callable[[int, int], None],
) -> Bundle:
    """Of the run in `source`, whose train split `studies` are. The bundle is not calibrated yet."""
    model = best_model(source)
    weights = stored_weights(model)
    manifest = Manifest(
        name=folder.name,
        precision="float16",
        model=_sizes(model),
        preprocessing=run.config.preprocessing,
        findings=run.findings,
        search=run.config.search,
        chain=run.config.chained,
        vocabulary=run.vocabulary,
        concepts=run.concepts,
        salt=run.salt,
        data=data,
        licence=licence,
    )
    files = {TRAINED: training_record(run.salt, studies, load_file(source / ANCESTRY) if run.start else None)}
    files |= {name: (source / name).read_bytes() for name in (CHEST_CHECK,) if (source / name).exists()}
    if model.keywords:
        indexed, encode = [study for study in studies if study.report], Vocabulary(run.vocabulary).encode
        if model.retriever:
            embeddings = model.retriever.embed([encode(study.report) for study in indexed]).numpy()
        else:
            embeddings = load_file(source / REPORTS)["embeddings"]
        files |= index_files(embeddings, [s.id for s in indexed], [s.patient for s in indexed], run.salt)
    return Bundle.write(folder, manifest, files | _model_files(model, weights, manifest, advance))


@torch.no_grad()
def with_model(bundle: Bundle, folder: Path, model: Tksg, advance: Callable[[int, int], None]) -> Bundle:
    """The float bundle with other weights and sizes. What was fitted on top of them is left as it is."""
    weights = stored_weights(model)
    return bundle.amend(folder, _model_files(model, weights, bundle.manifest, advance), model=_sizes(model))


def _sizes(model: Tksg) -> dict[str, Any]:
    sizes = asdict(model.config)
    sizes["trunk"]["pretrained"] = Path(sizes["trunk"]["pretrained"]).name  # never a path of this machine
    return sizes


def self_test_file(model: Tksg, manifest: Manifest) -> dict[str, bytes]:
    return {SELF_TEST: save(answers(EagerWorkspace(model, manifest.search), manifest))}


def _model_files(
    model: Tksg, weights: Arrays, manifest: Manifest, advance: Callable[[int, int], None]
) -> dict[str, bytes]:
    files = {WEIGHTS: save(weights)} | self_test_file(model, manifest)
    for done, (name, graph) in enumerate(export_graphs(model, manifest.search), 1):
        files[name] = graph
        advance(done, 5)
    return files
