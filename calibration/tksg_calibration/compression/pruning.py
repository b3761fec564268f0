"""From a float bundle to one with a smaller trunk."""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tksg.bundle.manifest import Bundle
from tksg.bundle.preprocessing import prepare
from tksg.datasets.loading import Example
from tksg.errors import TksgError
from tksg.inputs.pictures import read_picture
from tksg.workers import Advance
from tksg_calibration.compression.pruning_updates import BATCH, Pruner, outputs
from tksg_export.bundle import with_model
from tksg_train.checkpoints import load_model
from tksg_train.model.swin import Swin

FILMS, TRIAL_FILMS, LEAST_FILMS = 1500, 128, 20  # train films that choose the cuts, and others that judge them
MOST_ERROR = 0.03  # the root mean square change of a finding's logit in one film. int8 adds up to 0.023


def pruned(
    bundle: Bundle,
    folder: Path,
    own: Sequence[Example],
    others: Sequence[Example],
    task: Callable[[str], Advance],
    tell: Callable[[str], None],
) -> Bundle:
    """Cuts as deep as MOST_ERROR allows, by the train studies alone."""
    model, settings, random = load_model(bundle), bundle.manifest.preprocessing, np.random.default_rng(0)
    if not model.topics:
        raise TksgError(f"The bundle {bundle.name} has no topic detector to judge a cut by. Leave out --prune.")
    if not isinstance(model.trunk, Swin):
        raise TksgError(f"Only Swin-T can be pruned, and {bundle.name} has another trunk. Leave out --prune.")
    paths = [path for study in (*own, *others) if study.split == "train" for path in study.images]
    if len(paths) < LEAST_FILMS:
        raise TksgError(f"Pruning needs {LEAST_FILMS} train films, and there are {len(paths)}. Leave out --prune.")
    chosen = random.permutation(len(paths))[: FILMS + TRIAL_FILMS]
    pictures = [read_picture(paths[at], settings) for at in chosen]
    kept_back = min(len(chosen) // 4, TRIAL_FILMS)
    pixels = torch.from_numpy(np.stack([prepare(picture, settings) for picture in pictures]))
    pruner = Pruner(model, pixels[kept_back:], task("Pruning"))

    @torch.no_grad()
    def logits(trunk: Swin) -> Tensor:
        found = torch.cat([outputs(model, trunk, part) for part in torch.split(pixels[:kept_back], BATCH)])
        return found[:, -len(bundle.manifest.findings) :]

    def error(cuts: int) -> float:
        return float((logits(pruner.cut(cuts)) - exact).square().sum(1).mean().sqrt())

    exact, before = logits(model.trunk), _size(model.trunk)
    model.trunk = pruner.cut(bisect(range(1, len(pruner.cuts) + 1), MOST_ERROR, key=error))
    model.config = replace(model.config, trunk=model.trunk.config)
    tell(f"The trunk keeps {_size(model.trunk) / before:.0%} of its weights.")
    return with_model(bundle, folder, model, task("Graphs"))


def _size(trunk: Swin) -> int:
    return sum(weight.numel() for weight in trunk.parameters())
