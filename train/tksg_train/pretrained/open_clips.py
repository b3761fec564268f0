"""Folders in open_clip's layout: BiomedCLIP, CLIP and their like.

The towers are built one by one. open_clip's own loader asks the hub for BiomedCLIP's text configuration even when the
weights are local.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import open_clip
from huggingface_hub import snapshot_download
from open_clip.hf_model import HFTextEncoder
from open_clip.model import _build_text_tower, _build_vision_tower, convert_to_custom_text_state_dict
from open_clip.pretrained import download_pretrained_from_hf
from torch import Tensor, nn

CONFIG = "open_clip_config.json"


def download(name: str) -> Path:
    """A hub repository's folder in the cache, with one copy of the weights."""
    download_pretrained_from_hf(name)
    return Path(snapshot_download(name, allow_patterns=["*.json", "*.txt", "*.model"]))


def image_config(folder: Path) -> dict[str, Any]:
    settings = json.loads((folder / CONFIG).read_bytes())
    model, preprocessing = settings["model_cfg"], settings.get("preprocess_cfg", {})
    side = model["vision_cfg"].get("image_size", open_clip.CLIPVisionCfg.image_size)
    if len(sides := set(side) if isinstance(side, list) else {side}) > 1:
        raise ValueError("its images are not square")
    return {
        "layout": "open_clip",
        "embedding": model["embed_dim"],
        "side": sides.pop(),
        "mean": list(preprocessing.get("mean", open_clip.OPENAI_DATASET_MEAN)),
        "deviation": list(preprocessing.get("std", open_clip.OPENAI_DATASET_STD)),
        "vision": model["vision_cfg"] | {"timm_model_pretrained": False},
        "quick_gelu": model.get("quick_gelu", False),
    }


def image_network(config: Mapping[str, Any]) -> nn.Module:
    """(images, 3, side, side) -> (images, embedding)"""
    network: nn.Module = _build_vision_tower(config["embedding"], config["vision"], config["quick_gelu"])
    return network


class OpenClipText(nn.Module):
    """Texts -> (texts, embedding)"""

    def __init__(self, weights: Mapping[str, Tensor], folder: Path) -> None:
        from tksg_train.pretrained.berts import below, bert_config

        super().__init__()
        model = json.loads((folder / CONFIG).read_bytes())["model_cfg"]
        text, own = model["text_cfg"], below(convert_to_custom_text_state_dict(weights), "text.")
        if "hf_model_name" in text:
            bert, pooler, projection = below(own, "transformer."), text.get("hf_pooler_type"), text.get("hf_proj_type")
            defaults = open_clip.CLIPTextCfg
            self.network = HFTextEncoder(
                "",
                model["embed_dim"],
                bert_config(bert),
                pooler_type=pooler or defaults.hf_pooler_type,
                proj_type=projection or defaults.hf_proj_type,
            )
        else:
            self.network = _build_text_tower(model["embed_dim"], text, model.get("quick_gelu", False))
        self.network.load_state_dict(own)
        present = {path.name for path in folder.iterdir()}
        if text.get("hf_tokenizer_name") and not (
            "tokenizer_config.json" in present and present & {"tokenizer.json", "vocab.txt"}
        ):  # transformers would make a tokenizer that knows no word
            raise ValueError("it lacks tokenizer_config.json, with tokenizer.json or vocab.txt")
        self.tokenizer = open_clip.get_tokenizer(f"local-dir:{folder}")

    def forward(self, texts: Sequence[str]) -> Tensor:
        tokens = self.tokenizer(texts).to(next(self.parameters()).device)
        if isinstance(self.network, HFTextEncoder):  # BERT masks its padding, which is most of the 256 places
            tokens = tokens[:, (tokens != self.network.config.pad_token_id).any(0)]
        embeddings: Tensor = self.network(tokens)
        return embeddings
