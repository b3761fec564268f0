"""The first phase, if asked for: the trunk and the topic detector learn the labels, one varied image at a time."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from tksg.arrays import Floats
from tksg.bundle.preprocessing import Preprocessing, prepare
from tksg.findings import FINDINGS
from tksg.inputs.pictures import read_picture
from tksg_train.config import TrainConfig
from tksg_train.data.feature_cache import read_pixels
from tksg_train.data.labelled import Labelled, mean_auroc
from tksg_train.loop import LAST, Loop, Metrics, Share, Task, Team, Tensors, chunks
from tksg_train.model.tksg import Tksg

TUNED = "tuned.safetensors"
CODE_WEIGHT, HEAD_RATE, WEIGHT_DECAY = 0.3, 3, 0.05  # the second is relative to the trunk's rate
CHUNK, STANDARDISED = 4, 128  # images


def varied(picture: Floats, random: np.random.Generator) -> Floats:
    """A mild turn, zoom, shift and change of contrast. Never a flip, which would swap the sides."""
    side = len(picture)
    matrix = cv2.getRotationMatrix2D((side / 2, side / 2), random.uniform(-7, 7), random.uniform(0.96, 1.16))
    matrix = matrix + np.outer(random.uniform(-0.04, 0.04, 2) * side, (0, 0, 1))
    moved = cv2.warpAffine(picture, matrix, (side, side), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(moved.clip(0, 1) ** math.exp(random.uniform(-0.35, 0.35)), np.float32)


@dataclass(frozen=True)
class Images:
    paths: list[Path]
    studies: list[int]
    targets: Floats  # (studies, 14 + codes)
    offsets: Floats
    settings: Preprocessing

    def plain(self, images: list[int]) -> Tensor:
        return read_pixels(self.settings, [self.paths[image] for image in images])

    def __call__(self, share: Share) -> Tensors:
        images, side = share.items[share.own], self.settings.picture_side
        studies = [self.studies[image] for image in images]
        pictures = (varied(read_picture(self.paths[image], side), share.random(image)) for image in images)
        return {
            "pixels": torch.from_numpy(np.stack([prepare(picture, self.settings) for picture in pictures])),
            "targets": torch.from_numpy(self.targets[studies]),
            "offsets": torch.from_numpy(self.offsets[studies]),
            "images": torch.tensor(len(share.items)),
        }


class Tuning(Task):
    def __init__(self, model: Tksg, data: Labelled, config: TrainConfig, team: Team) -> None:
        super().__init__()
        assert model.topics
        self.config, self.data, self.team = config.tuning, data, team
        self.trunk, self.standardise, self.project = model.trunk, model.standardise, model.project
        self.classifier = model.topics.classifier
        self.trunk.split(self.config.frozen_stages)[0].requires_grad_(False)

        places = [(row, view) for row, example in enumerate(data.examples) for view in range(len(example.images[:2]))]
        studies, views = np.array(places).T
        shown = np.where((data.topics[:, :-1] == 1).any(1), 1, self.config.without_finding)
        self.chances = (
            shown[studies] * np.where(views, self.config.second_views, 1) * np.isin(studies, data.rows("train"))
        )
        targets = np.hstack([data.topics, data.code_targets()])
        self.odds, offsets = data.offsets(targets, shown)
        paths = [data.examples[row].images[view] for row, view in places]
        self.images = Images(paths, studies.tolist(), targets, offsets, Preprocessing(side=model.trunk.side))
        self.codes = nn.Linear(config.model.width, targets.shape[1])  # its first 14 rows stay unused

    @torch.no_grad()
    def initialise(self, fresh: bool) -> None:
        heads = [self.codes, self.classifier] if fresh else [self.codes]
        for head in heads:
            head.weight.zero_()
            head.bias.copy_(torch.from_numpy(self.odds[: len(head.bias)]))
        if fresh:
            sample = np.random.default_rng(0).permutation(np.flatnonzero(self.chances))[:STANDARDISED].tolist()
            features = self.team.spread(
                self.images.plain, lambda pixels: self.trunk(pixels.to(self.team.device)).cpu(), chunks(sample, CHUNK)
            )
            self.standardise.fit(torch.cat(features))

    def schedule(self, random: np.random.Generator) -> list[list[int]]:
        drawn = np.flatnonzero(random.random(len(self.chances)) < self.chances)
        return chunks(random.permutation(drawn).tolist(), self.config.batch_size)

    def loader(self) -> Callable[[Share], Tensors]:
        return self.images

    def rates(self, step: int, epochs: float) -> Iterable[float]:
        share = min(1, (step + 1) / self.config.warm_up) * (1 + math.cos(math.pi * epochs / self.config.epochs)) / 2
        return (factor * share * self.config.learning_rate for factor in (HEAD_RATE, 1, 1))

    def logits(self, pixels: Tensor) -> Tensor:
        x = self.project(self.standardise(self.trunk(pixels))).mean(1)
        return torch.cat([self.classifier(x), self.codes(x)[:, len(FINDINGS) :]], 1)

    def forward(self, batch: Tensors) -> Tensors:
        logits, targets = self.logits(batch["pixels"]) + batch["offsets"], batch["targets"]
        losses = binary_cross_entropy_with_logits(logits, targets.nan_to_num(), targets.isfinite(), reduction="none")
        losses = losses.sum(0) / batch["images"] / len(FINDINGS)
        return {"topic_loss": losses[: len(FINDINGS)].sum(), "code_loss": CODE_WEIGHT * losses[len(FINDINGS) :].sum()}

    def validate(self) -> Metrics:
        """The mean AUROC of each data set."""
        val, studies = self.data.rows("val"), np.array(self.images.studies)
        images = np.flatnonzero(np.isin(studies, val))
        found = self.team.spread(
            self.images.plain,
            lambda pixels: self.logits(pixels.to(self.team.device)).cpu().numpy(),
            chunks(images.tolist(), CHUNK),
            "Validation",
        )
        logits = np.zeros(self.images.targets.shape)
        np.add.at(logits, studies[images], np.concatenate(found) / np.bincount(studies)[studies[images], None])
        sets = ([row for row in val if self.data.sources[row] == source] for source in sorted({*self.data.sources}))
        return {"aurocs": [mean_auroc(self.data.topics[rows], logits[rows]) for rows in sets]}


def tune(
    model: Tksg,
    data: Labelled,
    config: TrainConfig,
    team: Team,
    folder: Path,
    fresh: bool,
    on_epoch: Callable[[Metrics], None],
) -> None:
    """Changes the model in place, or loads the result if `folder` has it. The rate falls to zero, so the last epoch's
    weights are the ones kept. A `fresh` model has no detector yet."""
    task = Tuning(model, data, config, team).to(team.device)
    if not (folder / TUNED).exists():
        folder.mkdir(exist_ok=True)
        trunk = [weight for weight in task.trunk.parameters() if weight.requires_grad]
        heads = [weight for name, weight in task.named_parameters() if not name.startswith("trunk.")]
        groups: list[dict[str, Any]] = [
            {"params": heads},
            {"params": [weight for weight in trunk if weight.dim() > 1]},
            {"params": [weight for weight in trunk if weight.dim() == 1], "weight_decay": 0},
        ]
        optimizer = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
        loop = Loop(task, optimizer, team, folder, config.seed, config.max_gradient)
        if not loop.resumed:
            task.initialise(fresh)
        for metrics in loop.epochs(config.tuning.epochs, config.save_every, "Tuning epoch"):
            on_epoch(metrics)
        team.write(folder / TUNED, save(task.state_dict()))
        team.wait()
        (folder / LAST).unlink(missing_ok=True)
    task.load_state_dict(load_file(folder / TUNED))
    task.requires_grad_(False)
