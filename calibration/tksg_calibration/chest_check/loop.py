"""Trains the chest check's network. A run that is killed resumes from its checkpoint.

Masks come first, from the films that have them. Before each later stage the network draws the masks that the new
films lack, and then has to find them again in varied copies. That carries the masks over to bedside films, and lets
any film be cut off by a known depth. Films that join with no masks at all end up with meaningless ones.
"""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tksg.arrays import Floats, sigmoid
from tksg.drafting.anatomy import largest_piece
from tksg.drafting.chest_check.network import Kind, resized, standardised
from tksg_calibration.chest_check.model import ChestNet
from tksg_calibration.chest_check.samples import HELD_SIDE, Film, Sample, sample

BATCH, RATE, SAVE_EVERY = 32, 2e-3, 100
STAGES = (0, 0.06, 0.2, 1)  # shares of the run: films with all masks, then those with any, then all pictures
OWN_TRUST = 0.4  # in the masks that the network drew


class Group(NamedTuple):
    films: Sequence[Film]
    share: float  # of the samples


def train(
    groups: Sequence[Group], checkpoint: Path, steps: int, log: Callable[[str], None], pretrained: bool = True
) -> ChestNet:
    torch.manual_seed(0)
    model = ChestNet(pretrained and not checkpoint.exists()).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(
        [p for p in model.parameters() if p.requires_grad], RATE, weight_decay=0.05, fused=True
    )
    start, teachers = 0, []  # the weights at the end of each stage
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        start, teachers = saved["step"], saved["teachers"]
    bounds, losses = [round(share * steps) for share in STAGES], []
    for step in range(start, steps):
        stage = bisect(bounds, step) - 1
        if step in (start, bounds[stage]):
            teachers += [deepcopy(model.state_dict())] * (stage - len(teachers))
            taught = [
                group
                for group in groups
                if stage == 2 or any(all(f.trust) or (stage and any(f.trust)) for f in group.films)
            ]
            if stage:
                teacher = deepcopy(model)
                teacher.load_state_dict(teachers[stage - 1])
                taught = [Group(with_own_masks(teacher, films), share) for films, share in taught]
            shares = np.array([group.share for group in taught])
        rng = np.random.default_rng(step)
        chosen = (taught[index].films for index in rng.choice(len(taught), BATCH, p=shares / shares.sum()))
        batch = [sample(films[rng.integers(len(films))], rng, faults=0.13 if stage == 2 else 0) for films in chosen]
        done, length = step - bounds[stage], bounds[stage + 1] - bounds[stage]
        optimizer.param_groups[0]["lr"] = RATE * min((done + 1) / 40, 1, 0.01 + 1.4 * (1 - done / length))
        parts = _losses(model.train(), batch)
        optimizer.zero_grad()
        parts.sum().backward()  # type: ignore[no-untyped-call]
        optimizer.step()
        losses.append(parts.detach().numpy())
        if (step + 1) % SAVE_EVERY == 0 or step + 1 == steps:
            partial = checkpoint.with_suffix(".partial")
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "teachers": teachers}
            torch.save(state | {"step": step + 1}, partial)
            partial.replace(checkpoint)
            named = zip(("kind", "mirrored", "AP", "cut", "masks"), np.mean(losses[-SAVE_EVERY:], 0), strict=True)
            log(f"Step {step + 1} of {steps}. Losses: " + ", ".join(f"{name} {loss:.3f}" for name, loss in named))
    return model.eval()


def _run(model: ChestNet, pictures: Sequence[Floats]) -> list[Tensor]:
    pixels = torch.from_numpy(np.stack([standardised(picture) for picture in pictures]))[:, None]
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        return [output.float() for output in model(pixels.contiguous(memory_format=torch.channels_last))]


def _losses(model: ChestNet, batch: Sequence[Sample]) -> Tensor:
    features, masks = _run(model, [one.picture for one in batch])
    traits = model.traits(features)
    kind = functional.cross_entropy(
        model.kinds(features), torch.tensor([one.kind for one in batch]), label_smoothing=0.01
    )

    wanted = torch.tensor([[one.mirrored, one.ap, *one.cut] for one in batch], dtype=torch.float32)
    each = functional.binary_cross_entropy_with_logits(traits, wanted.nan_to_num(), reduction="none") * ~wanted.isnan()
    mirrored, ap, cut = 1.5 * each[:, 0].mean(), 0.7 * each[:, 1].mean(), each[:, 2:].sum(1).mean()

    shapes = torch.from_numpy(np.stack([one.masks for one in batch])).permute(0, 3, 1, 2)
    trust = torch.from_numpy(np.stack([one.trust for one in batch])) * torch.tensor([1, 1, 2])  # the heart is small
    pixels = functional.binary_cross_entropy_with_logits(masks, shapes, reduction="none").mean((2, 3))
    return torch.stack([kind, mirrored, ap, cut, 15 * (pixels * trust).sum() / trust.sum().clamp(min=1)])


@torch.no_grad()
def with_own_masks(model: ChestNet, films: Sequence[Film]) -> list[Film]:
    """Frontal films get the masks that they lack: the mean of those of the film and of its mirror image."""
    model.eval()
    films = list(films)
    wanting = [index for index, film in enumerate(films) if film.kind is Kind.FRONTAL and not all(film.trust)]
    for part in np.array_split(wanting, math.ceil(len(wanting) / BATCH)) if wanting else ():
        pictures = [films[index].picture for index in part]
        mirrors = _run(model, [picture[:, ::-1] for picture in pictures])[1].flip(3)[:, [1, 0, 2]]
        for index, logits in zip(part, (_run(model, pictures)[1] + mirrors).numpy(), strict=True):
            found = np.dstack(
                [sigmoid(resized(np.where(largest_piece(one), one, -np.abs(one)), HELD_SIDE)) for one in logits]
            )
            film, masks = films[index], np.round(255 * found).astype(np.uint8)
            if film.masks is not None:  # lungs alone, which are at times drawn over the heart
                masks[..., :2] = np.minimum(film.masks[..., :2], 255 - masks[..., 2:])
            right, left, heart = (trust or OWN_TRUST for trust in film.trust)
            films[index] = replace(film, masks=masks, trust=(right, left, heart))
    return films
