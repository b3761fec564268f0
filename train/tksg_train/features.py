"""The frozen part of the trunk, computed once for each image and kept on disk."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from rich.progress import Progress
from torch import nn

from tksg.pixels import Preprocessing, prepare
from tksg.private import replacing
from tksg.reading import read_picture

CHUNK = 8


@torch.no_grad()
def cached_features(
    frozen: nn.Module,
    images: Sequence[Path],
    settings: Preprocessing,
    folder: Path,
    device: torch.device,
    bar: Progress,
) -> NDArray[np.float16]:
    """One row for each image, memory-mapped. A killed run carries on where its last complete chunk ended."""
    file, counter = folder / "features.npy", folder / "features.count"
    ready = int(counter.read_text()) if counter.exists() and file.exists() else 0
    shape = frozen(torch.zeros(1, settings.side, settings.side, device=device)).shape[1:]
    features = np.lib.format.open_memmap(file, "r+" if ready else "w+", np.float16, (len(images), *shape))
    for start in bar.track(range(ready, len(images), CHUNK), description="Features"):
        pixels = [
            prepare(read_picture(path, settings.picture_side), settings) for path in images[start : start + CHUNK]
        ]
        end = start + len(pixels)
        features[start:end] = frozen(torch.from_numpy(np.stack(pixels)).to(device)).half().cpu().numpy()
        if end % (32 * CHUNK) == 0 or end == len(images):
            features.flush()
            with replacing(counter) as count:
                count.write(str(end).encode())
    return features
