"""The first phase: the trunk and the topic detector learn the labels and the places, one augmented image at a time."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from tksg.arrays import Floats, sigmoid
from tksg.bundle.preprocessing import Preprocessing, prepare
from tksg.datasets.places import Place
from tksg.findings import FINDINGS, NO_FINDING
from tksg.inputs.pictures import read_picture
from tksg_train.config import TrainConfig
from tksg_train.data.augmentation import Augmentation, regions
from tksg_train.data.feature_cache import read_pixels
from tksg_train.data.labelled import Labelled, mean_auroc
from tksg_train.loop import LAST, Loop, Metrics, Share, Task, Team, Tensors, chunks
from tksg_train.model.losses import place_loss, topic_losses
from tksg_train.model.tksg import Tksg

TUNED = "tuned.safetensors"
CODE_WEIGHT, WEIGHT_DECAY = 0.3, 0.05
STEADY = 0.4  # the share of the run before the rate starts to fall, in a straight line to zero
CHUNK, STANDARDISED = 16, 128  # images


@dataclass(frozen=True)
class Images:
    paths: list[Path]
    studies: list[int]
    places: list[list[Place]]
    targets: Floats  # (images, findings + codes)
    offsets: Floats
    settings: Preprocessing
    sides: tuple[int, ...]  # of the first epochs

    def plain(self, images: list[int]) -> Tensor:
        return read_pixels(self.settings, [self.paths[image] for image in images])

    def __call__(self, share: Share) -> Tensors:
        images, settings, pixels, masks, owners = share.items[share.own], self.settings, [], [], []
        scaled = replace(settings, side=self.sides[share.epoch]) if share.epoch < len(self.sides) else settings
        for row, image in enumerate(images):
            change = Augmentation.draw(settings.picture_side, share.random(image))
            pixels.append(prepare(change.picture(read_picture(self.paths[image], settings)), scaled))
            for place in self.places[image]:
                for mask in filter(np.any, map(change.mask, regions(place))):
                    masks.append(mask)
                    owners.append((row, FINDINGS.index(place.finding), place.box is not None))
        return {
            "pixels": torch.from_numpy(np.stack(pixels)),
            "targets": torch.from_numpy(self.targets[images]),
            "offsets": torch.from_numpy(self.offsets[images]),
            "masks": torch.from_numpy(np.array(masks, np.float32)),
            "owners": torch.tensor(owners, dtype=torch.long),  # each mask's row and finding, and whether it is a box
            "images": torch.tensor(len(share.items)),
        }


class DetectorTask(Task):
    def __init__(self, model: Tksg, data: Labelled, config: TrainConfig, team: Team) -> None:
        super().__init__()
        assert model.topics
        self.config, self.data, self.team = config.tuning, data, team
        self.trunk, self.standardise, self.project = model.trunk, model.standardise, model.project
        self.classifier, self.pool = model.topics.classifier, model.topics.pool
        self.trunk.freeze_for_tuning(self.config.frozen_stages)

        most = 1 + config.model.laterals
        films = [(row, view) for row, study in enumerate(data.examples) for view in range(len(study.images[:most]))]
        studies, views = np.array(films).T
        findings = np.delete(data.soft_topics, FINDINGS.index(NO_FINDING), 1)
        shown = np.where((findings > 0).any(1), 1, self.config.without_finding)
        self.chances = (
            shown[studies] * np.where(views, self.config.second_views, 1) * np.isin(studies, data.rows("train"))
        )
        targets = np.hstack([data.soft_topics, data.code_targets()])
        self.odds, offsets = data.offsets(targets, shown)
        self.images = Images(
            [data.examples[row].images[view] for row, view in films],
            studies.tolist(),
            [[] if view else data.places[row] for row, view in films],
            targets[studies],
            offsets[studies],
            config.preprocessing,
            self.config.first_sides if self.trunk.takes_any_side else (),
        )
        self.codes = nn.Linear(config.model.width, targets.shape[1])  # the findings' own rows stay unused

    @torch.no_grad()
    def initialise(self, fresh: bool) -> None:
        heads = [self.codes, self.classifier] if fresh else [self.codes]
        for head in heads:
            head.weight.zero_()
            head.bias.copy_(torch.from_numpy(self.odds[: len(head.bias)]))
        if fresh and not self.trunk.config.network:  # a backbone ends in batch norms
            sample = np.random.default_rng(0).permutation(np.flatnonzero(self.chances))[:STANDARDISED].tolist()
            features = self.team.spread(
                self.images.plain, lambda pixels: self.trunk(pixels.to(self.team.device)).cpu(), chunks(sample, CHUNK)
            )
            self.standardise.fit(torch.cat(features))

    def learn_from(self, logits: Floats) -> None:
        """Distillation: the teachers' mean logits (images, findings) take the place of a share of each label."""
        labels = self.images.targets[:, : len(FINDINGS)]
        taught = sigmoid(logits + self.images.offsets[:, : len(FINDINGS)])
        labels += self.config.teachers_share * (taught - labels)

    def schedule(self, random: np.random.Generator) -> list[list[int]]:
        drawn = np.flatnonzero(random.random(len(self.chances)) < self.chances)
        return chunks(random.permutation(drawn).tolist(), self.config.batch_size)

    def loader(self) -> Callable[[Share], Tensors]:
        return self.images

    def rates(self, step: int, epochs: float) -> Iterable[float]:
        config = self.config
        share = min(1, (step + 1) / config.warm_up) * min(1, (1 - epochs / config.epochs) / (1 - STEADY))
        return share * config.head_learning_rate, share * config.learning_rate, share * config.learning_rate

    def maps(self, pixels: Tensor) -> Tensor:
        """(images, patches, findings + codes)"""
        x = self.project(self.standardise(self.trunk(pixels)))
        with torch.autocast(x.device.type, enabled=False):
            return torch.cat([self.classifier(x.float()), self.codes(x.float())[..., len(FINDINGS) :]], 2)

    def forward(self, batch: Tensors) -> Tensors:
        maps, count = self.maps(batch["pixels"]), batch["images"] * len(FINDINGS)
        losses = topic_losses(self.pool(maps) + batch["offsets"], batch["targets"]) / count
        misplaced = maps.new_zeros(())
        if len(batch["masks"]):
            rows, findings, boxed = batch["owners"].T
            masks = adaptive_avg_pool2d(batch["masks"], math.isqrt(maps.shape[1])).flatten(1)
            misplaced = place_loss(maps[rows, :, findings], masks / masks.amax(1, keepdim=True), boxed) / count
        return {
            "topic_loss": losses[: len(FINDINGS)].sum(),
            "code_loss": CODE_WEIGHT * losses[len(FINDINGS) :].sum(),
            "place_loss": misplaced,
        }

    @torch.no_grad()
    def logits(self, images: list[int], description: str) -> Floats:
        """(images, findings), with no augmentation."""

        def run(pixels: Tensor) -> Floats:
            with self.team.autocast():
                return self.pool(self.maps(pixels.to(self.team.device)))[:, : len(FINDINGS)].cpu().numpy()

        self.eval()
        return np.concatenate(self.team.spread(self.images.plain, run, chunks(images, CHUNK), description))

    def validate(self) -> Metrics:
        """The mean AUROC of each data set."""
        val, studies = self.data.rows("val"), np.array(self.images.studies)
        images = np.flatnonzero(np.isin(studies, val))
        logits = np.zeros(self.data.topics.shape)
        found = self.logits(images.tolist(), "Validation")
        np.add.at(logits, studies[images], found / np.bincount(studies)[studies[images], None])
        sets = ([row for row in val if self.data.sources[row] == source] for source in sorted({*self.data.sources}))
        return {"aurocs": [mean_auroc(self.data.topics[rows], logits[rows]) for rows in sets]}

    def fit(self, config: TrainConfig, folder: Path, on_epoch: Callable[[Metrics], None]) -> None:
        """Changes the model in place, or loads the result if `folder` has it. The rate falls to zero, so the last
        epoch's weights are the ones kept."""
        if not (folder / TUNED).exists():
            folder.mkdir(exist_ok=True, parents=True)
            trained = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
            new = [name for name in trained if not name.startswith("trunk.") or name.startswith("trunk.lateral.")]
            heads, trunk = [trained.pop(name) for name in new], list(trained.values())
            groups: list[dict[str, Any]] = [
                {"params": heads},
                {"params": [weight for weight in trunk if weight.dim() > 1]},
                {"params": [weight for weight in trunk if weight.dim() == 1], "weight_decay": 0},
            ]
            optimizer = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
            loop = Loop(self, optimizer, self.team, folder, config.seed, config.max_gradient)
            for metrics in loop.epochs(self.config.epochs, config.save_every, "Tuning epoch"):
                on_epoch(metrics)
            self.team.write(folder / TUNED, save({name: w.contiguous() for name, w in self.state_dict().items()}))
            self.team.wait()
            (folder / LAST).unlink(missing_ok=True)
        self.load_state_dict(load_file(folder / TUNED))
        self.requires_grad_(False)
