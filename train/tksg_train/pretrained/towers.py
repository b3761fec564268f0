"""The paper's retrievers: BiomedCLIP, CLIP and MedCLIP, each an image tower and a text tower."""

import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import normalize

from tksg.errors import TksgError, needs_extra
from tksg_train.pretrained import medclip

HUB = {
    "biomedclip": "microsoft/BiomedCLIP-PubMedBERT_256-vit_base_patch16_224",
    "clip": "timm/vit_base_patch32_clip_224.openai",  # OpenAI's ViT-B/32, where open_clip keeps it
}
CHECKPOINTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.bin", "pytorch_model.bin")
LAYOUTS = (
    "A folder of BiomedCLIP or CLIP holds open_clip_config.json, open_clip_pytorch_model.bin or "
    "open_clip_model.safetensors, and the tokenizer's files if there are any. A folder of MedCLIP holds MedCLIP-ViT's "
    "pytorch_model.bin, and the vocab.txt of emilyalsentzer/Bio_ClinicalBERT."
)
BATCH = 32


class Tower(nn.Module):
    """Prepared pixels (images, side, side), of any side -> (images, embedding), of unit length. Never trained."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, config: Mapping[str, Any], network: nn.Module) -> None:
        super().__init__()
        self.side, self.network = config["side"], network.requires_grad_(False)
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(config[name]).view(-1, 1, 1), persistent=False)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        low, high = pixels.amin((1, 2), keepdim=True), pixels.amax((1, 2), keepdim=True)
        grey = (pixels - low) / (high - low).clamp(min=1e-4)
        if (side := int(pixels.shape[1])) != self.side:  # Pillow's bicubic filter as a matrix, which any back end runs
            taps = Image.fromarray(np.eye(side, dtype=np.float32)).resize((self.side, side), Image.Resampling.BICUBIC)
            matrix = torch.from_numpy(np.array(taps)).to(grey)
            grey = ((grey @ matrix).mT @ matrix).mT.clamp(0, 1)
        return normalize(self.network((grey[:, None] - self.mean) / self.deviation))


@dataclass(frozen=True)
class Clip:
    config: dict[str, Any]  # all that `build_tower` needs
    image: Tower
    text: nn.Module

    @torch.no_grad()
    def embed_reports(self, texts: Sequence[str], device: torch.device | str = "cpu") -> Tensor:
        """(texts, embedding), of unit length and on the CPU, computed on `device`. Long texts lose their ends."""
        distinct = sorted(dict.fromkeys(texts), key=len)  # like lengths together, for less padding
        embeddings = torch.empty(len(distinct), self.config["embedding"])
        self.text.to(device)
        for start in range(0, len(distinct), BATCH):
            embeddings[start : start + BATCH] = normalize(self.text(distinct[start : start + BATCH]))
        self.text.cpu()
        rows = {text: row for row, text in enumerate(distinct)}
        return embeddings[[rows[text] for text in texts]]


def build_tower(config: Mapping[str, Any]) -> Tower:
    """The image tower of a `Clip.config`, without its weights."""
    if config["layout"] == "medclip":
        return Tower(config, medclip.MedclipImage(config))
    with needs_extra("clip"):
        from tksg_train.pretrained.open_clips import image_network
    return Tower(config, image_network(config))


def load_clip(name_or_folder: str) -> Clip:
    """`biomedclip`, `clip`, a hub name in open_clip's layout, or a folder, for which no network is needed."""
    with needs_extra("clip"):
        from tksg_train.pretrained import open_clips
        from tksg_train.pretrained.berts import below

    folder = Path(name_or_folder).expanduser()
    if not folder.is_dir():
        folder = _download(name_or_folder)
    if not (checkpoint := next(filter(Path.is_file, map(folder.joinpath, CHECKPOINTS)), None)):
        raise TksgError(f"{folder} holds no checkpoint of a retriever. {LAYOUTS}")
    try:
        safe = checkpoint.suffix == ".safetensors"
        weights = load_file(checkpoint) if safe else torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, RuntimeError, OSError, SafetensorError) as error:
        raise TksgError(
            f"{checkpoint} is damaged, or holds more than weights. Copy it again from its source."
        ) from error
    try:
        text: nn.Module
        if "text_model.projection_head.weight" in weights:
            (config, own), text = medclip.image_tower(weights), medclip.MedclipText(weights, folder)
        else:
            config, own = open_clips.image_config(folder), below(weights, "visual.")
            text = open_clips.OpenClipText(weights, folder)
        image = build_tower(config)
        image.network.load_state_dict(own)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        raise TksgError(f"{folder} cannot be loaded as a retriever: {cause}. {LAYOUTS}") from error
    return Clip(config, image, text.eval())


def _download(name: str) -> Path:
    from tksg_train.pretrained.open_clips import download

    if name.lower() == "medclip":
        raise TksgError(
            f"MedCLIP is on no model hub. Get its weights from its authors, and name their folder. {LAYOUTS}"
        )
    repository = HUB.get(name.lower(), name.removeprefix("hf-hub:"))
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", repository) or Path(name).is_file():
        raise TksgError(f"The retriever {name} is not a folder. Name one, or {', '.join(HUB)}, or a hub's owner/model.")
    try:
        return download(repository)
    except (OSError, ValueError) as error:
        raise TksgError(
            f"{repository} is not a folder here, and could not be fetched from the Hugging Face hub. Run "
            f"`hf download {repository} --local-dir FOLDER` on a connected machine, and name a copy of that folder."
        ) from error
