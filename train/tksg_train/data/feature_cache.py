"""What a fixed network makes of each image, computed once and kept on disk."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn

from tksg.bundle.preprocessing import Preprocessing, prepare
from tksg.inputs.pictures import read_picture
from tksg_train.loop import Team, chunks

CHUNK, SAVED = 8, 512  # images in one call, and between two writes


def read_pixels(settings: Preprocessing, images: Sequence[Path]) -> Tensor:
    return torch.from_numpy(np.stack([prepare(read_picture(path, settings), settings) for path in images]))


@dataclass(frozen=True)
class Streamed:
    """Each image's pixels, read when they are asked for."""

    images: Sequence[Path]
    settings: Preprocessing

    def __getitem__(self, rows: Sequence[int]) -> Tensor:
        return read_pixels(self.settings, [self.images[row] for row in rows])


@dataclass(frozen=True)
class Cached:
    """A float16 row for each image. The file is read, not mapped, so that memory does not grow with it."""

    file: Path
    shape: tuple[int, ...]

    def __getitem__(self, rows: Sequence[int]) -> Tensor:
        size = math.prod(self.shape)
        found = [np.fromfile(self.file, np.float16, size, offset=2 * size * row) for row in rows]
        return torch.from_numpy(np.stack(found)).view(-1, *self.shape).float()


@torch.no_grad()
def through(network: nn.Module, pixels: Streamed, folder: Path, team: Team) -> Cached | Streamed:
    """The file is named by the weights, the preprocessing and the images, so runs can share a folder."""
    if not (weights := network.state_dict()):
        return pixels
    images, side = pixels.images, pixels.settings.side
    key = hashlib.sha256(save({name: value.contiguous() for name, value in weights.items()}))
    key.update(ascii((pixels.settings, [(path.name, path.stat().st_size) for path in images])).encode())
    network.eval()
    shape = tuple(network(torch.zeros(1, side, side, device=team.device)).shape[1:])
    cached, size = Cached(folder / f"features-{key.hexdigest()[:16]}.f16", shape), 2 * math.prod(shape)
    ready = cached.file.stat().st_size // size if cached.file.exists() else 0
    team.wait()

    def compute(batch: Tensor) -> bytes:
        with team.autocast():
            return bytes(network(batch.to(team.device)).half().cpu().numpy().tobytes())

    for start in team.bar.track(range(ready, len(images), SAVED), description="Features"):
        rows = team.spread(partial(read_pixels, pixels.settings), compute, chunks(images[start : start + SAVED], CHUNK))
        if not team.rank:
            with cached.file.open("ab") as file:
                file.truncate(start * size)
                file.writelines(rows)
    team.wait()
    return cached
